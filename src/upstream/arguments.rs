//! A client's arguments as the upstream is to get them, and as policies are to see them.

use serde_json::{Value, json};

use super::instance::UpstreamInstance;
use super::paths::Base;
use crate::base::error::Result;
use crate::base::json::Object;
use crate::gate::UpstreamRequest;
use crate::model::catalog::{Catalog, ResourceUri, UpstreamTool};
use crate::model::config::upstream::Paths;
use crate::model::records::access::PathFacts;

pub fn request(
    catalog: &Catalog,
    tool: &UpstreamTool,
    instance: &UpstreamInstance,
    arguments: Object,
) -> Result<UpstreamRequest> {
    tool.check_guards(catalog)?;
    let mut arguments = tool.check(arguments)?;
    if tool.offer.has_uri() {
        return located(tool, instance, ResourceUri::of(&arguments)?);
    }
    if !tool.offer.is_pinned() {
        return Ok(UpstreamRequest { input: arguments.clone(), arguments, paths: Vec::new() });
    }
    tool.add_sent_defaults(&mut arguments)?;
    let paths = match &tool.upstream.paths {
        Some(declared @ Paths { base: Some(base), .. }) => {
            resolve_paths(tool, &Base::new(instance, declared, base)?, &mut arguments)?
        }
        // The server may read a null as the default.
        Some(_) => {
            let mut assumed = without_nulls(&arguments);
            tool.add_sent_defaults(&mut assumed)?;
            tool.remote_paths(&assumed)?
        }
        None => Vec::new(),
    };
    Ok(UpstreamRequest { input: tool.input(&arguments)?, arguments, paths })
}

/// A file's URI is held to the base folder, as a path argument is.
fn located(
    tool: &UpstreamTool,
    instance: &UpstreamInstance,
    mut uri: ResourceUri,
) -> Result<UpstreamRequest> {
    let mut path = uri.path();
    if let (Some(from_root), Some(declared @ Paths { base: Some(base), .. })) = (&path, &tool.upstream.paths)
    {
        let (whole, within) =
            Base::new(instance, declared, base)?.locate(&format!("/{}", from_root.relative))?;
        (uri, path) = (uri.with_file(&whole)?, Some(within));
    }
    Ok(UpstreamRequest {
        arguments: json!({"uri": uri.sent()}),
        input: uri.input().into(),
        paths: path.into_iter().collect(),
    })
}

/// A null is sent as it is. The server may read it as the default, so that path is decided too.
fn resolve_paths(tool: &UpstreamTool, base: &Base<'_>, arguments: &mut Value) -> Result<Vec<PathFacts>> {
    let mut assumed = without_nulls(arguments);
    let has_nulls = assumed != *arguments;
    let mut paths = base.resolve_arguments(arguments)?;
    if has_nulls {
        tool.add_sent_defaults(&mut assumed)?;
        let mut more = base.resolve_arguments(&mut assumed)?;
        more.retain(|path| !paths.contains(path));
        paths.extend(more);
    }
    Ok(paths)
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(_, member)| !member.is_null())
            .map(|(name, member)| (name.clone(), without_nulls(member)))
            .collect(),
        _ => value.clone(),
    }
}
