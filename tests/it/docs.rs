//! Runs what the docs show.
//!
//! Each page is played in a new project. A block fenced as `console` is a shell session: its `$`
//! lines are run and the rest is their output, in which `…` stands for any text. A block whose
//! fence ends in `title="path"` is first written to that path, where `~` is an empty home folder.
//! Blocks inside an HTML comment are played too, so a page can hide what only the test needs.
//!
//! A command must exit with 0, unless its output has `error:` at the start of a line or a failed
//! JSON envelope. Then it must fail, with the exit code of that error.

mod links;
mod settings;

use std::ops::RangeInclusive;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A line that only the ignored test, with its outside programs, may play the rest of a page past.
const NEEDS_PROGRAMS: &str = "<!-- needs outside programs -->";
const END: &str = "<<<end of command>>>";

/// Each page's path in the repository, and its text.
fn pages() -> Vec<(String, String)> {
    let docs = walkdir::WalkDir::new(repository("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    let pages: Vec<_> = docs
        .chain(["README.md", "CHANGELOG.md"].map(repository))
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| {
            let name = path.strip_prefix(repository("")).unwrap().display().to_string();
            (name, std::fs::read_to_string(path).unwrap())
        })
        .collect();
    assert!(pages.len() > 10, "only {} pages were found", pages.len());
    pages
}

/// Each fenced block's info string and text.
pub fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn shell(site: &Site, script: &str) -> String {
    let database = script.contains("$EMPTY_DATABASE").then(Postgres::start);
    let [own, examples] =
        [binary(), example("subject-backend")].map(|path| path.parent().unwrap().to_owned());
    let folders = [own, examples, repository("tests/node/node_modules/.bin")];
    let path = std::env::join_paths(
        folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let home = tempfile::tempdir().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("exec 2>&1\n{script}")])
        .env("PATH", path)
        .envs(database.as_ref().map(|database| ("EMPTY_DATABASE", database.url())))
        .env("CHECKOUT", repository(""))
        .env("HOME", home.path())
        .env_remove("XDG_DATA_HOME")
        .current_dir(site.root());
    String::from_utf8(bash.stdin(std::process::Stdio::null()).output().unwrap().stdout).unwrap()
}

/// How many commands it ran, or the first that did not do what the page says.
fn play(page: &str) -> Result<usize, String> {
    let (mut script, mut steps) = (String::new(), Vec::new());
    for (info, text) in blocks(page) {
        if let Some((_, path)) = info.split_once(" title=") {
            let path = path.replace('~', "$HOME");
            script += &format!(
                "mkdir -p \"$(dirname {path})\"; cat > {path} <<'END_OF_FILE'\n{text}\nEND_OF_FILE\n"
            );
        } else if info == "console" {
            for step in format!("\n{text}").split("\n$ ").skip(1) {
                let joined = step.replace("\\\n", "");
                let (command, expected) = joined.split_once('\n').unwrap_or((&joined, ""));
                // The last `exit` keeps `$?` for the page's next command.
                script += &format!(
                    "{command}\nCODES=\"$? ${{PIPESTATUS[*]}}\"; echo \"{END}$CODES{END}\"; (exit ${{CODES%% *}})\n"
                );
                steps.push((command.to_owned(), expected.to_owned()));
            }
        }
    }
    let prompts = page.lines().filter(|line| line.trim_start().starts_with("$ ")).count();
    if prompts != steps.len() {
        return Err(format!("{prompts} lines start with `$`, but {} are in `console` blocks", steps.len()));
    }
    let output = shell(&Site::on_sqlite(), &script);
    let parts: Vec<_> = output.split(END).collect();
    if parts.len() != 2 * steps.len() + 1 {
        return Err(format!("the shell ended early:\n{output}"));
    }
    for ((command, expected), part) in steps.iter().zip(parts.chunks(2)) {
        let printed = part[0];
        let codes: Vec<u8> = part[1].split(' ').map(|code| code.parse().unwrap()).collect();
        let exited_as_shown = match failure_codes(expected) {
            // In a pipeline, the command that fails need not be the last.
            Some(failure) => codes.iter().any(|code| failure.contains(code)) || command.contains("$?"),
            None => codes[0] == 0 && !printed.contains("error:"),
        };
        let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        if !exited_as_shown || !fits(&squeeze(expected), &squeeze(printed)) {
            let code = codes[0];
            return Err(format!(
                "$ {command}\nexited with {code} and printed:{printed}\nexpected:\n{expected}"
            ));
        }
    }
    Ok(steps.len())
}

/// The exit codes that go with the failure that this output shows, if it shows one.
fn failure_codes(output: &str) -> Option<RangeInclusive<u8>> {
    const ANY: RangeInclusive<u8> = 2..=6;
    if output.contains(r#""animus.cli.v1","ok":false"#) {
        let stated = output.split_once(r#""exit_code":"#).and_then(|(_, rest)| rest.get(..1)?.parse().ok());
        return Some(stated.map_or(ANY, |code| code..=code));
    }
    let error = output.lines().rfind(|line| line.starts_with("error:"))?;
    Some(if error.contains(" is denied") {
        6..=6
    } else if error.contains(" not found: ") {
        3..=3
    } else {
        ANY
    })
}

/// Plays each page, and gives the number of commands that ran.
fn play_all<'a>(pages: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
    let (mut commands, mut failures) = (0, Vec::new());
    for (name, page) in pages {
        match play(page) {
            Ok(count) => commands += count,
            Err(failure) => failures.push(format!("{name}\n{failure}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    commands
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('…') else { return pattern == text };
    let Some(text) = text.strip_prefix(head.trim_end()) else { return false };
    (0..=text.len()).filter_map(|start| text.get(start..)).any(|tail| fits(rest.trim_start(), tail))
}

#[test]
fn the_commands_in_the_docs_print_what_the_docs_say() {
    let pages = pages();
    let plain = pages.iter().map(|(name, page)| (&**name, page.split(NEEDS_PROGRAMS).next().unwrap()));
    let commands = play_all(plain);
    assert!(commands >= 40, "only {commands} commands were found");
}

#[test]
#[ignore = "needs cvc5, curl, PostgreSQL, nginx, Node.js and `npm ci` in tests/node"]
fn the_commands_that_need_outside_programs_print_what_the_docs_say() {
    let pages = pages();
    let marked = pages.iter().filter(|(_, page)| page.contains(NEEDS_PROGRAMS));
    let commands = play_all(marked.map(|(name, page)| (&**name, &**page)));
    assert!(commands >= 20, "only {commands} commands were found");
}

#[test]
fn a_page_whose_command_prints_or_exits_otherwise_fails() {
    let session = |lines: &str| play(&format!("# Page\n\n```console\n{lines}\n```\n"));
    assert_eq!(session("$ echo one two\none …\n$ echo error: no; (exit 4)\nerror: no\n$ echo $?\n4"), Ok(3));
    for (lines, complaint) in [
        ("$ echo one\ntwo", "printed:one"),
        ("$ false", "exited with 1"),
        ("$ no-such-program\n…", "exited with 127"),
        ("$ echo error: no\nerror: no", "exited with 0"),
        ("$ echo error: it is denied; (exit 2)\nerror: it is denied", "exited with 2"),
        ("$ exit\n$ true", "ended early"),
    ] {
        let failure = session(lines).unwrap_err();
        assert!(failure.contains(complaint), "{failure}");
    }
    assert!(play("# Page\n\n```consol\n$ false\n```\n").unwrap_err().contains("`console` blocks"));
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
fn the_documented_client_entry_starts_a_server() {
    let page = std::fs::read_to_string(repository("docs/guides/many-users.md")).unwrap();
    let entry: Value =
        serde_json::from_str(blocks(&page).find(|(_, text)| text.contains("/path/to/project")).unwrap().1)
            .unwrap();
    let site = Site::on_sqlite();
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
    let page = std::fs::read_to_string(repository("docs/contributing/threats.md")).unwrap();
    let last_cells =
        page.lines().filter(|line| line.starts_with('|')).filter_map(|row| row.rsplit('|').nth(1));
    let named: Vec<_> = last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(named.len() > 10);
    for test in named {
        assert!(code.contains(&format!("fn {test}(")), "there is no test named {test}");
    }
}
