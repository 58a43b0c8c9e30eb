use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs git, and makes two release builds"]
fn the_installed_binary_runs_outside_the_checkout() {
    let checkout = repository("");
    let url = format!("file://{}", checkout.display());
    for source in [["--path", checkout.to_str().unwrap()], ["--git", &url]] {
        let (prefix, site) = (Site::new(), Site::new());
        let mut install = Command::new(env!("CARGO"));
        // Sharing the checkout's build folder saves compiling the dependencies twice more.
        install
            .args(["install", "--locked", "--quiet", "--root"])
            .arg(prefix.root())
            .arg("--target-dir")
            .arg(repository("target"));
        assert!(install.args(source).arg("animus-gate").status().unwrap().success());

        let run = |who: Who, words: &str| {
            let mut command = Command::new(prefix.path("bin/animus"));
            Outcome::of(
                command
                    .env_clear()
                    .current_dir(site.root())
                    .arg("--json")
                    .args(who)
                    .args(words.split(' '))
                    .output()
                    .unwrap(),
            )
        };
        run(OPERATOR, "init").ok();
        run(ALICE, "subject create --title installed").ok();
        run(BOB, "subject get TASK-001").err("not_found");
        run(ALICE, "queue list").denied_by("gap-queue");
    }
}
