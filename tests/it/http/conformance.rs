//! The official MCP conformance suite, through a fixture upstream.

use std::process::Command;

use serde_json::json;

use super::issuer::Key;
use super::served::{Served, configured};
use crate::support::*;

/// The scenarios of what MCP has deprecated, which the gateway does not offer.
const LEFT_OUT: [&str; 3] = ["logging-set-level", "tools-call-with-logging", "tools-call-sampling"];

fn node(script: &str, words: &[&str]) -> String {
    let folder = Site::new();
    let mut node = Command::new("node");
    node.arg(repository("tests/node").join(script)).args(words).current_dir(folder.root());
    let output = node.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
#[ignore = "needs Node.js 22 and `npm ci` in tests/node"]
fn the_conformance_suite_passes_but_for_sampling_and_logging() {
    let key = Key::new("first");
    let site = configured(&key, json!({}));
    let script = repository("tests/node/conformance-upstream.mjs");
    let fixture = json!({"command": "node", "args": [script], "pass_env": ["PATH"], "shared": true, "prefix": "",
               "serve": ["tools", "resources", "prompts"], "elicitation": true});
    let settings = format!("{}upstreams: {}\n", site.read(".animus/gate.yaml"), json!({"fixture": fixture}));
    site.write(".animus/gate.yaml", settings)
        .policy(r#"permit(principal, action in Action::"fixture", resource);"#);
    site.line(OPERATOR, "upstream pin").ok();
    let served = Served::on(site, key);
    let token = served.token("alice");

    let listed = node("node_modules/.bin/conformance", &["list", "--server"]);
    let scenarios = listed.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split(' ').next());
    let (skipped, run): (Vec<_>, Vec<_>) = scenarios.partition(|scenario| LEFT_OUT.contains(scenario));
    assert_eq!((run.len(), skipped.len()), (29, 3), "{listed}");
    let docs = std::fs::read_to_string(repository("docs/contributing/specifications.md")).unwrap();
    assert!(LEFT_OUT.iter().all(|scenario| docs.contains(scenario)));

    let said = node("conformance.mjs", &[&[&*served.base, &token], &run[..]].concat());
    // Each scenario ends with a line such as `Passed: 2/2, 0 failed, 0 warnings`.
    let passed = |line: &str| {
        let (passed, rest) = line.split_once("Passed: ")?.1.split_once('/')?;
        assert!(rest.starts_with(&format!("{passed}, 0 failed")), "{said}");
        passed.parse::<usize>().ok()
    };
    let passed: Vec<_> = said.lines().filter_map(passed).collect();
    assert_eq!(passed.len(), run.len(), "{said}");
    // All of this one's checks are of a server that ends its streams early, which is optional.
    let checked_nothing = run.iter().zip(&passed).filter(|(_, passed)| **passed == 0).map(|(name, _)| *name);
    assert_eq!(checked_nothing.collect::<Vec<_>>(), ["server-sse-polling"], "{said}");
    assert_eq!(served.site.audit("test_simple_text")[0]["user_id"], "alice");
}
