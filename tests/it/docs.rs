//! Runs what the docs show.
//!
//! Each page is played in a new project. A block fenced as `console` is a shell session: its `$`
//! lines are run and the rest is their output, in which `…` stands for any text. A block whose
//! fence ends in `title="path"` is first written to that path.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A line that only the ignored test, with its outside programs, may play the rest of a page past.
const NEEDS_PROGRAMS: &str = "<!-- needs outside programs -->";
const END: &str = "<<<end of command>>>";

fn pages() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain([repository("README.md")])
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.display().to_string(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's info string and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn shell(site: &Site, script: &str) -> String {
    let [own, examples] =
        [binary(), example("subject-backend")].map(|path| path.parent().unwrap().to_owned());
    let folders = [own, examples, repository("tests/node/node_modules/.bin")];
    let path = std::env::join_paths(
        folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("exec 2>&1\n{script}")])
        .env("PATH", path)
        .env("CHECKOUT", repository(""))
        .current_dir(site.root());
    String::from_utf8(bash.stdin(std::process::Stdio::null()).output().unwrap().stdout).unwrap()
}

fn play(name: &str, page: &str) {
    let (mut script, mut steps) = (String::new(), Vec::new());
    for (info, text) in blocks(page) {
        if let Some((_, path)) = info.split_once(" title=") {
            script += &format!(
                "mkdir -p \"$(dirname {path})\"; cat > {path} <<'END_OF_FILE'\n{text}\nEND_OF_FILE\n"
            );
        } else if info == "console" {
            for step in format!("\n{text}").split("\n$ ").skip(1) {
                let joined = step.replace("\\\n", "");
                let (command, expected) = joined.split_once('\n').unwrap_or((&joined, ""));
                script += &format!("{command}\necho '{END}'\n");
                steps.push((command.to_owned(), expected.to_owned()));
            }
        }
    }
    let output = shell(&Site::new(), &script);
    assert_eq!(output.matches(END).count(), steps.len(), "{name}: {output}");
    for ((command, expected), printed) in steps.iter().zip(output.split(END)) {
        let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let failed = printed.contains("error:") && !expected.contains("error:");
        assert!(
            !failed && fits(&squeeze(expected), &squeeze(printed)),
            "{name}\n$ {command}\nprinted:{printed}\nexpected:\n{expected}"
        );
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(head.trim_end()) else { return false };
    (0..=text.len()).filter_map(|start| text.get(start..)).any(|tail| fits(rest.trim_start(), tail))
}

#[test]
fn the_commands_in_the_docs_print_what_the_docs_say() {
    for (name, page) in pages() {
        play(&name, page.split(NEEDS_PROGRAMS).next().unwrap());
    }
}

#[test]
#[ignore = "needs cvc5, curl, Node.js and `npm ci` in tests/node"]
fn the_commands_that_need_outside_programs_print_what_the_docs_say() {
    for (name, page) in pages().iter().filter(|(_, page)| page.contains(NEEDS_PROGRAMS)) {
        play(name, page);
    }
}

#[test]
fn the_tour_runs() {
    let output = Command::new(repository("examples/tour.sh")).env("ANIMUS_BIN", binary()).output().unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{shown}");
    for sight in [
        "task:TASK-001",
        "subject not found",
        "denied by `gap-queue`",
        "no such record is within the caller's reach",
        "waiting for approval",
        "completed",
    ] {
        assert!(shown.contains(sight), "no `{sight}` in {shown}");
    }
}

#[test]
fn the_readmes_client_entry_starts_a_server() {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let entry: Value =
        serde_json::from_str(blocks(&readme).find(|(_, text)| text.contains("mcpServers")).unwrap().1)
            .unwrap();
    let site = Site::new();
    let words =
        entry["mcpServers"]["animus"]["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut command = Command::new(binary());
    command.args(words.map(|word| word.replace("/path/to/project", site.root().to_str().unwrap())));
    Wire::on(command, json!({})).request(1, "tools/call", json!({"name": "animus.subject.list"}));
    assert_eq!(site.audit("subject.list")[0]["identity"]["chain"], json!(["assistant"]));
}

#[test]
fn each_test_that_the_threat_model_names_exists() {
    let sources = ["src", "tests/it"]
        .into_iter()
        .flat_map(|folder| walkdir::WalkDir::new(repository(folder)))
        .flatten();
    let code: String = sources.filter_map(|entry| std::fs::read_to_string(entry.path()).ok()).collect();
    let page = std::fs::read_to_string(repository("docs/security.md")).unwrap();
    let last_cells =
        page.lines().filter(|line| line.starts_with('|')).filter_map(|row| row.rsplit('|').nth(1));
    let named: Vec<_> = last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(named.len() > 10);
    for test in named {
        assert!(code.contains(&format!("fn {test}(")), "there is no test named {test}");
    }
}
