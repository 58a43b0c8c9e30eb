//! A client's arguments as the upstream is to get them, and as policies are to see them.

use super::instance::UpstreamInstance;
use super::paths::Base;
use crate::catalog::{Catalog, UpstreamTool};
use crate::error::Result;
use crate::gate::UpstreamRequest;
use crate::json::Object;

pub fn request(
    catalog: &Catalog,
    tool: &UpstreamTool,
    instance: &UpstreamInstance,
    arguments: Object,
) -> Result<UpstreamRequest> {
    tool.check_guards(catalog)?;
    let mut arguments = tool.check(arguments)?;
    let mut paths = Vec::new();
    if let Some(declared) = &tool.upstream.paths {
        paths = Base::new(instance, declared)?.resolve_arguments(&mut arguments)?;
    }
    Ok(UpstreamRequest { input: arguments.clone(), arguments, paths })
}
