//! Programs that embed the gateway go on building and working.

use std::process::Command;

use serde_json::json;

use crate::support::*;
use crate::upstream::mock::Mock;

#[test]
fn a_program_written_against_the_released_api_runs_from_sync_and_async_code() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let output = Command::new(example("rust-host"))
        .arg("host")
        .arg(site.root())
        .envs(site.environment())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    // Each way of calling leaves one subject, and one call of the upstream.
    let ways = [
        "plain thread",
        "current-thread runtime",
        "multi-thread runtime",
        "blocking task",
        "awaited on a current-thread runtime",
        "awaited on a multi-thread runtime",
        "awaited without tokio",
    ];
    assert_eq!(each(&site.line(ALICE, "subject list").ok()["result"]["subjects"], "title"), ways);
    assert_eq!(mock.calls().len(), ways.len());
    assert_eq!(each(&site.audit("mock.look").into(), "outcome"), ways.map(|_| "ok"));
    mock.until_running(0);
}

#[test]
fn a_program_can_run_the_command_line_as_its_own() {
    let site = Site::new();
    let mut command = Command::new(example("rust-host"));
    command.current_dir(site.root()).args(ALICE).args(["--json", "queue", "list"]);
    Outcome::of(command.output().unwrap()).denied_by("gap-queue");
}
