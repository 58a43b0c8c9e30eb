use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs git, and builds the crate twice"]
fn the_installed_binary_runs_outside_the_checkout() {
    let (checkout, target) = (repository(""), repository("target"));
    let url = format!("file://{}", checkout.display());
    let from_path = ["--path", checkout.to_str().unwrap(), "--target-dir", target.to_str().unwrap()];
    // In the checkout's build folder, Cargo would take the checkout's binary for the commit's.
    let build = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let from_git = ["--git", &url, "--debug", "--target-dir", build.path().to_str().unwrap()];
    for source in [&from_path[..], &from_git[..]] {
        let (prefix, site) = (Site::new(), Site::new());
        let mut install = Command::new(env!("CARGO"));
        install.args(["install", "--locked", "--quiet", "--root"]).arg(prefix.root());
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
