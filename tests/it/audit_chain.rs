//! The audit trail as a hash chain.

mod export;
pub mod follow;
mod history;
mod verify;

use serde_json::{Value, json};

use crate::isolation::Case;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("audit.follow", |_, _| json!({"once": true})),
        Case::new("audit.head", |_, _| json!({})),
        Case::new("audit.verify", |_, _| json!({})),
        Case::new("policy.history", |_, _| json!({})),
    ]
}

/// An upstream with one tool, `say`. It answers once the project has no file named `hold`, and
/// describes the tool by the file `description`.
const UPSTREAM: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+|\"[^\"]*\") ]] || continue
  id=${BASH_REMATCH[1]}
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"say","description":"'$(cat description)'","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]}' ;;
    *'"tools/call"'*) while [ -e hold ]; do sleep 0.05; done; answer='"result":{"content":[]}' ;;
    *) answer='"error":{"code":-32601,"message":"no such method"}' ;;
  esac
  echo '{"jsonrpc":"2.0","id":'$id,$answer'}'
done
"#;

/// Makes it the site's upstream `echo`, with `settings` beside those that it needs.
pub fn configure_upstream(site: &Site, settings: Value) {
    let mut echo = json!({"command": "bash", "args": ["upstream.sh"], "pass_env": ["PATH"], "shared": true});
    echo.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    site.write(".animus/gate.yaml", json!({"upstreams": {"echo": echo}}).to_string());
}

/// A site in which `echo.say` is pinned and permitted.
pub fn site_with_upstream() -> Site {
    let site = Site::new();
    configure_upstream(&site, json!({}));
    site.write("upstream.sh", UPSTREAM).write("description", "Says it.");
    site.policy(r#"@id("echo") permit(principal, action in Action::"echo", resource);"#);
    site.line(OPERATOR, "upstream pin").ok();
    site
}

/// Starts a call of `echo.say` that does not end until `hold` is removed, and waits for its record.
pub fn slow_call(site: &Site, who: Who) -> Wire {
    let before = site.audit("echo.say").len();
    site.write("hold", "");
    let mut server = Wire::start(site, who);
    server.send(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo.say"}}));
    eventually("the call's record", || (site.audit("echo.say").len() > before).then_some(()));
    server
}

/// Adds copies of the first record, as if a process had written them and died before sealing them.
/// Copy `n` is by `user-<n % 7>` of `tenant-<n % 3>`, `n` seconds after the start of 2020.
pub fn multiply(site: &Site, copies: u32) {
    let time = site.by_store(
        "strftime('%Y-%m-%dT%H:%M:%fZ', 1577836800 + n, 'unixepoch')",
        r#"to_char(to_timestamp(1577836800 + n) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')"#,
    );
    site.sql(&format!(
        "WITH RECURSIVE copies(n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM copies WHERE n < {copies})
         INSERT INTO audit (seq, issued, time, record, requests)
         SELECT last + n, last + n, (1577836800 + n) * 1000,
                json_set(json_set(json_set(record, '$.user_id', 'user-' || (n % 7)),
                         '$.tenant_id', 'tenant-' || (n % 3)), '$.time', {time}),
                requests
         FROM copies, (SELECT max(seq) AS last FROM audit) AS newest,
              (SELECT record, requests FROM audit ORDER BY seq LIMIT 1) AS oldest"
    ));
}

pub fn head(site: &Site) -> String {
    site.text(OPERATOR, &["audit", "head"]).trim().to_owned()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn seqs(records: &[Value]) -> Vec<i64> {
    records.iter().map(|record| record["seq"].as_i64().unwrap()).collect()
}
