//! What the fuzz targets check. Each function panics if the property fails for its input, and says
//! whether the input got far enough to be checked. A test runs them on the inputs in fuzz/seeds.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::cli;
use crate::base::json;
use crate::model::catalog;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::identity::{Actor, IdentityFlags, PIN_VARIABLE, Surface};
use crate::model::records::plan::McpServer;
use crate::ops::runner::contract::Binding;
use crate::policy::input::{Hashes, expression};

/// An actor that is accepted has one meaning, and its partition's key gives back its exact ids.
pub fn actor(text: &str) -> bool {
    let Ok(actor) = Actor::from_json(text) else { return false };
    assert_eq!(Actor::from_json(&json::text(&actor).unwrap()).unwrap(), actor);
    let (account, given) = (actor.account(), serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(given["user_id"], account.user_id());
    assert_eq!(given["tenant_id"].as_str(), account.tenant_id());
    for id in account.tenant_id().into_iter().chain([account.user_id()]) {
        assert!(!id.trim().is_empty() && !id.contains(char::is_control));
    }
    let key = account.key();
    let parts: Vec<_> = key.split('/').map(|part| percent_decode_str(part).decode_utf8().unwrap()).collect();
    assert_eq!(parts, [account.tenant_id().unwrap_or_default(), account.user_id()]);
    true
}

/// Whatever an agent's MCP entry says, the server that it starts has the workflow's pin, and flags
/// that repeat its identity. Each line is an argument, or with `$` before it a variable.
pub fn runtime_contract(text: &str) -> bool {
    let mut entry = McpServer { command: "animus".to_owned(), args: Vec::new(), env: Default::default() };
    for line in text.lines() {
        match line.strip_prefix('$').and_then(|variable| variable.split_once('=')) {
            Some((name, value)) => drop(entry.env.insert(name.to_owned(), value.to_owned())),
            None => entry.args.push(line.to_owned()),
        }
    }
    let servers = [("animus".parse().unwrap(), entry)].into();
    [Actor::new("--alice", Some("a=b"), &["x"]).ok(), None].into_iter().all(|actor| {
        let (agent_id, workflow_id) = ("writer".parse().ok(), "w".parse().ok());
        let flags = IdentityFlags { actor, agent_id, workflow_id, ..IdentityFlags::default() };
        let caller = flags.caller(Surface::Mcp, None).unwrap();
        let (project_root, program) = (Path::new("/project"), Path::new("/bin/animus"));
        let config =
            Binding { caller: &caller, project_root, program, pin: "/pin" }.assemble(&servers).unwrap();
        let bound = config.servers.values().next().unwrap();

        assert_eq!(bound.env[PIN_VARIABLE], "/pin");
        let Some(read) = cli::served_identity(&bound.args) else { return false };
        assert_eq!(read.caller(Surface::Mcp, None).unwrap(), caller, "{:?}", bound.args);
        true
    })
}

/// Any JSON Schema (the first line) maps to a type that Cedar accepts. Arguments that it lets
/// through (the other lines) gain nothing and lose only nulls, and policies see them with that type.
pub fn schema_mapper(text: &str) -> bool {
    let mut values = text.lines().map(json::parse);
    let Some(Ok(schema)) = values.next() else { return false };
    let catalog = catalog::with_one_tool(&schema).unwrap();
    let (cedar, _) = cedar_policy::Schema::from_cedarschema_str(&catalog.cedar_schema()).unwrap();
    let action = catalog.actions().next().unwrap();
    assert!(cedar.actions().any(|declared| *declared.id().unescaped() == *action.name));

    let tool = catalog.upstream_tool(action).unwrap();
    let check = |arguments: &Value| tool.check(json::object(arguments.clone(), "")?);
    let checked: Vec<_> = values.flatten().filter_map(|given| Some((check(&given).ok()?, given))).collect();
    for (sent, given) in &checked {
        assert!(lacks_only_nulls(sent, given), "{given} became {sent}");
        assert_eq!(check(sent).unwrap(), *sent);
        // Defaults can be too large to show.
        let Ok(input) = tool.input(sent) else { continue };
        let input = expression(&action.input_type, &input, Hashes::Literal).unwrap();
        assert!(input.is_some() || matches!(*action.input_type, CedarType::Opaque(_)));
    }
    !checked.is_empty()
}

/// Whether `sent` is `given`, apart from members that were null.
pub fn lacks_only_nulls(sent: &Value, given: &Value) -> bool {
    match (sent, given) {
        (Value::Array(sent), Value::Array(given)) => {
            sent.len() == given.len()
                && sent.iter().zip(given).all(|(sent, given)| lacks_only_nulls(sent, given))
        }
        (Value::Object(sent), Value::Object(given)) => {
            sent.keys().all(|name| given.contains_key(name))
                && given
                    .iter()
                    .all(|(name, given)| lacks_only_nulls(sent.get(name).unwrap_or(&Value::Null), given))
        }
        _ => sent == given,
    }
}

#[test]
fn each_seed_reaches_its_targets_checks_and_passes_them() {
    let targets = [
        ("actor", actor as fn(&str) -> bool),
        ("runtime_contract", runtime_contract),
        ("schema_mapper", schema_mapper),
    ];
    for (name, target) in targets {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
        for seed in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            assert!(target(&std::fs::read_to_string(&seed).unwrap()), "{seed:?}");
        }
    }
}
