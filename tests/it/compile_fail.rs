//! A skipped check does not compile. The proofs are private to the crate, so the attempts in
//! `tests/fixtures/must_not_compile` are compiled as a module of it.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

#[test]
#[ignore = "compiles the crate again"]
fn going_round_the_judge_or_the_ledger_or_committing_from_a_read_is_a_compile_error() {
    fails_as_marked("uses", &["uses.rs", "in_the_gate.rs"]);
}

#[test]
#[ignore = "compiles the crate again"]
fn writing_a_proof_out_is_a_compile_error() {
    fails_as_marked("literals", &["literals.rs"]);
}

/// With this `must_not_compile`, the crate's errors must be just those that the files' lines are marked with.
fn fails_as_marked(name: &str, files: &[&str]) {
    let mut marked = BTreeSet::new();
    for file in files {
        let text = std::fs::read_to_string(repository("tests/fixtures/must_not_compile").join(file)).unwrap();
        for (number, line) in (1..).zip(text.lines()) {
            let codes = line.rfind("// E0").map_or("", |at| &line[at + 3..]);
            marked.extend(codes.split_whitespace().map(|code| format!("{file}:{number}: {code}")));
        }
    }
    assert!(!marked.is_empty());

    // In the profile of these tests, whose dependencies are built already.
    let is_release = std::env::current_exe().unwrap().parent().unwrap().ends_with("release/deps");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository("")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo.args(["rustc", "--locked", "--lib"]).args(is_release.then_some("--release"));
    cargo.args(["--message-format", "json", "--", "--cfg", &format!("must_not_compile=\"{name}\"")]);
    // Some build scripts run again if they see the variables that Cargo sets for a test.
    let of_this_test = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for variable in std::env::vars().map(|(name, _)| name).filter(of_this_test) {
        cargo.env_remove(variable);
    }
    let output = cargo.output().unwrap();

    let mut found = BTreeSet::new();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let message = &serde_json::from_str::<Value>(line).unwrap()["message"];
        let mut spans = message["spans"].as_array().into_iter().flatten();
        if let Some(span) = spans.find(|span| span["is_primary"] == true && message["level"] == "error") {
            println!("{}", message["rendered"].as_str().unwrap());
            let (file, number) = place(span);
            found.insert(format!(
                "{file}:{number}: {}",
                message["code"]["code"].as_str().unwrap_or("no code")
            ));
        }
    }
    let missing: Vec<_> = marked.difference(&found).collect();
    let unmarked: Vec<_> = found.difference(&marked).collect();
    assert!(
        missing.is_empty() && unmarked.is_empty(),
        "{}\nexpected, and not found: {missing:#?}\nfound, and not expected: {unmarked:#?}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// The file's name and the line. An error within a macro is put where the macro is used.
fn place(span: &Value) -> (&str, &Value) {
    match &span["expansion"]["span"] {
        Value::Null => (span["file_name"].as_str().unwrap().rsplit('/').next().unwrap(), &span["line_start"]),
        used_at => place(used_at),
    }
}
