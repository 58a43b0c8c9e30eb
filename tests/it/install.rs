use std::process::Command;

use crate::support::*;

/// `.ci/run` makes the binary under test with `cargo package` and `cargo install`.
#[test]
#[ignore = "needs ANIMUS_BIN to name an installed binary"]
fn the_installed_binary_runs_outside_the_checkout() {
    let installed = std::env::var_os("ANIMUS_BIN").expect("ANIMUS_BIN is not set");
    let site = Site::on_sqlite();
    let run = |who: Who, words: &str| {
        let mut command = Command::new(&installed);
        command.env_clear().current_dir(site.root()).arg("--json").args(who).args(words.split(' '));
        Outcome::of(command.output().unwrap())
    };
    run(OPERATOR, "init").ok();
    run(ALICE, "subject create --title installed").ok();
    run(BOB, "subject get TASK-001").err("not_found");
    run(ALICE, "queue list").denied_by("gap-queue");
}
