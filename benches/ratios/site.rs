//! A temporary project, its records, and the binary on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Result;
use crate::measure::timed;
use crate::session::Session;

pub const BINARY: &str = env!("CARGO_BIN_EXE_animus");
const CALLER: &str = r#"{"user_id":"user-0","tenant_id":"tenant-0"}"#;
/// The subjects that a new site's caller has.
pub const SUBJECTS: usize = 100;

pub struct Site(tempfile::TempDir);

/// The binary that is measured. `ANIMUS_BIN` names another than the one built with the benchmark.
pub fn binary() -> PathBuf {
    std::env::var_os("ANIMUS_BIN").map_or(BINARY.into(), PathBuf::from)
}

/// A file that `npm ci` puts in benches/node_modules.
pub fn installed(path: &str) -> Result<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/node_modules").join(path);
    path.exists().then_some(path).ok_or("run benches/run.sh, which installs the outside programs".into())
}

/// The time from starting a process to its exit. It must succeed, and print `expected`.
pub fn run(command: &mut Command, expected: &str) -> Result<Duration> {
    let (time, output) = timed(|| Ok(command.output()?))?;
    if !output.status.success() || !String::from_utf8_lossy(&output.stdout).contains(expected) {
        return Err(format!("expected {expected} from {command:?}, and got {output:?}").into());
    }
    Ok(time)
}

impl Site {
    /// On the build folder's disk: the temporary folder may be in memory.
    pub fn new() -> Result<Self> {
        let site = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
        let subject = |n: usize| {
            let labels = [&["backend"][..], &["frontend", "bug"], &["secret"], &[], &["backend", "secret"]];
            let (status, labels) = (["ready", "in-progress", "done"][n % 3], labels[n % 5]);
            json!({"title": format!("Task {n}"), "body": "What is to be done, and why. ".repeat(4),
                "status": status, "priority": format!("p{}", n % 4), "labels": labels})
        };
        let items: Vec<Value> = (0..SUBJECTS).map(subject).collect();
        let batch = json!({"items": items}).to_string();
        run(&mut site.as_caller(&["call", "animus.subject.batch-create", "--args", &batch]), "TASK-100")?;
        Ok(site)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, relative: &str, text: &str) -> Result<()> {
        let path = self.root().join(relative);
        std::fs::create_dir_all(path.parent().ok_or("no folder")?)?;
        Ok(std::fs::write(path, text)?)
    }

    pub fn as_operator(&self, words: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.arg("--json").arg("--project-root").arg(self.root()).args(words);
        command
    }

    pub fn as_caller(&self, words: &[&str]) -> Command {
        self.as_operator(&[&["--require-actor", "--actor-json", CALLER], words].concat())
    }

    pub fn portal_get(&self) -> Result<Duration> {
        run(&mut self.as_caller(&["subject", "get", "--kind", "task", "--id", "TASK-001"]), "Task 0")
    }

    pub fn serve(&self) -> Result<Session> {
        Session::start(self.as_caller(&["mcp", "serve"]))
    }

    /// Copies the caller's subjects until `accounts` accounts each have them `times` over. The
    /// accounts' rows are interleaved in the file, as they would be after real use.
    #[expect(clippy::disallowed_types, reason = "a million calls would take minutes")]
    pub fn multiply(&self, accounts: u32, times: u32) -> Result<()> {
        let store = rusqlite::Connection::open(self.root().join(".animus/state/animus.db"))?;
        store.execute_batch(&format!(
            "PRAGMA cache_size = -1000000;
             BEGIN;
             CREATE TEMP TABLE first AS SELECT * FROM subjects;
             DELETE FROM subjects;
             WITH RECURSIVE account(a) AS (SELECT 0 UNION ALL SELECT a + 1 FROM account WHERE a + 1 < {accounts}),
                            copy(c) AS (SELECT 0 UNION ALL SELECT c + 1 FROM copy WHERE c + 1 < {times})
             INSERT INTO subjects (owner, kind, number, status, priority, labels, record)
             SELECT format('tenant-%d/user-%d', a / 10, a), kind, number + c * {SUBJECTS}, status, priority, labels,
                    json_set(record, '$.id', format('task:TASK-%03d', number + c * {SUBJECTS}),
                             '$.owner.user_id', 'user-' || a, '$.owner.tenant_id', 'tenant-' || (a / 10))
             FROM copy CROSS JOIN first CROSS JOIN account;
             REPLACE INTO subject_numbers SELECT owner, kind, max(number) FROM subjects GROUP BY owner, kind;
             COMMIT;"
        ))?;
        Ok(())
    }
}

impl Session {
    /// Each of the subjects in turn.
    pub fn get(&mut self) -> Result<Duration> {
        let id = format!("task:TASK-{:03}", self.last_id % SUBJECTS + 1);
        self.call("animus.subject.get", json!({"kind": "task", "id": id}), &id)
    }

    pub fn first_page(&mut self, total: usize) -> Result<Duration> {
        self.call("animus.subject.list", json!({"kind": "task"}), &format!("\"total\":{total}}}"))
    }
}
