use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{OPERATOR, Schema, Who, binary};

const SECRET_KEY: &str = "a2V5IGZvciB0ZXN0cywgMzIgYnl0ZXMgaW4gYWxsISE=";

pub struct Site {
    folder: tempfile::TempDir,
    /// Where its store is, unless that is SQLite.
    pub schema: Option<Schema>,
    /// What its commands get beside the store's settings.
    pub variables: Vec<(&'static str, &'static str)>,
}

/// A call's `data` or `result`, or its `error`.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Outcome(pub Result<Value, Value>);

impl Site {
    /// Its store is SQLite, or is in the database that `ANIMUS_TEST_POSTGRES` names.
    pub fn new() -> Self {
        std::env::var("ANIMUS_TEST_POSTGRES")
            .map_or_else(|_| Self::on_sqlite(), |url| Self::on_postgres(&url))
    }

    pub fn on_sqlite() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), schema: None, variables: Vec::new() }
    }

    pub fn on_postgres(url: &str) -> Self {
        Self { schema: Some(Schema::create(url)), ..Self::on_sqlite() }
    }

    pub fn database_url(&self) -> Option<&str> {
        self.schema.as_ref().map(|schema| &*schema.url)
    }

    /// The variables that a host sets for it. On PostgreSQL there is no key file.
    pub fn environment(&self) -> Vec<(&str, &str)> {
        let on_postgres = |url| vec![("ANIMUS_DATABASE_URL", url), ("ANIMUS_SECRET_KEY", SECRET_KEY)];
        [self.database_url().map(on_postgres).unwrap_or_default(), self.variables.clone()].concat()
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    /// Writes a file in one step, so that a running server never reads half of it.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut draft = tempfile::NamedTempFile::new_in(self.root()).unwrap();
        draft.write_all(content.as_ref()).unwrap();
        draft.persist(path).unwrap();
        self.age_files();
        self
    }

    /// Makes the policies and settings look long finished, so that no call waits for them to be still.
    pub fn age_files(&self) {
        let old = SystemTime::now() - Duration::from_secs(3600);
        let named = [".animus", ".animus/gate.yaml", ".animus/upstreams.lock"].map(|name| self.path(name));
        let policies = walkdir::WalkDir::new(self.path(".animus/policies")).into_iter().flatten();
        let policies = policies.filter(|entry| !entry.path_is_symlink()).map(walkdir::DirEntry::into_path);
        for path in policies.chain(named).filter(|path| path.is_file() || path.is_dir()) {
            // Another thread of the test may be replacing it.
            let _ = std::fs::File::open(path).and_then(|file| match file.metadata()?.modified()? > old {
                true => file.set_modified(old),
                false => Ok(()),
            });
        }
    }

    pub fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// Sets the site's one policy file.
    pub fn policy(&self, text: &str) -> &Self {
        self.write(".animus/policies/site.cedar", text)
    }

    /// The binary with this project and caller, and no `--json`.
    pub fn command(&self, who: Who, words: &[&str]) -> Command {
        self.age_files();
        self.command_without_ageing(who, words)
    }

    pub fn command_without_ageing(&self, who: Who, words: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command
            .env_remove("ANIMUS_PIN")
            .env_remove("ANIMUS_DATABASE_URL")
            .env_remove("ANIMUS_SECRET_KEY")
            .envs(self.environment())
            .current_dir(self.root())
            .stdin(Stdio::null());
        command.arg("--project-root").arg(self.root()).args(who).args(words);
        command
    }

    pub fn run(&self, who: Who, words: &[&str]) -> Outcome {
        Outcome::of(self.command(who, words).arg("--json").output().unwrap())
    }

    /// As `run`, for a command line whose words hold no spaces.
    pub fn line(&self, who: Who, line: &str) -> Outcome {
        self.run(who, &line.split_whitespace().collect::<Vec<_>>())
    }

    /// What a person sees for a command that succeeds.
    #[track_caller]
    pub fn text(&self, who: Who, words: &[&str]) -> String {
        let output = self.command(who, words).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// `animus call`. The `animus.` prefix is implied for a built-in tool.
    pub fn call(&self, who: Who, tool: &str, arguments: Value) -> Outcome {
        self.call_raw(who, tool, arguments.to_string())
    }

    pub fn call_raw(&self, who: Who, tool: &str, arguments: impl AsRef<[u8]>) -> Outcome {
        let mut command =
            self.command(who, &["call", &super::client::full_name(tool), "--args", "-", "--json"]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A call that is refused early does not read all of its input.
        let _ = child.stdin.take().unwrap().write_all(arguments.as_ref());
        Outcome::of(child.wait_with_output().unwrap())
    }

    /// Creates a task and gives its id.
    #[track_caller]
    pub fn task(&self, who: Who, title: &str) -> String {
        self.call(who, "subject.create", json!({"title": title})).ok()["result"]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The audit records of one action, oldest first.
    pub fn audit(&self, tool: &str) -> Vec<Value> {
        let listed = self
            .call(OPERATOR, "audit.list", json!({"action": super::client::full_name(tool), "limit": 0}))
            .ok();
        listed["records"].as_array().unwrap().clone()
    }
}

impl Outcome {
    /// Checks the envelope: one line, on the right stream, and nothing on the other.
    #[track_caller]
    pub fn of(output: Output) -> Self {
        let succeeded = output.status.success();
        let (used, other) =
            if succeeded { (&output.stdout, &output.stderr) } else { (&output.stderr, &output.stdout) };
        assert!(other.is_empty() && used.iter().filter(|byte| **byte == b'\n').count() == 1, "{output:?}");
        let mut envelope: Value = serde_json::from_slice(used).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!((&envelope["schema"], &envelope["ok"]), (&json!("animus.cli.v1"), &json!(succeeded)));
        if succeeded {
            return Self(Ok(envelope["data"].take()));
        }
        assert_eq!(envelope["error"]["exit_code"], json!(output.status.code()));
        Self(Err(envelope["error"].take()))
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.0.unwrap_or_else(|error| panic!("the call failed: {error}"))
    }

    #[track_caller]
    pub fn err(self, code: &str) -> Value {
        let error = self.0.expect_err(code);
        let codes = ["internal", "invalid_input", "not_found", "conflict", "unavailable", "forbidden"];
        assert_eq!(error["code"], code, "{error}");
        assert_eq!(error["exit_code"], codes.iter().position(|known| *known == code).unwrap() + 1);
        error
    }

    /// Fails with this code, and a message that holds this text.
    #[track_caller]
    pub fn fails(self, code: &str, text: &str) {
        let error = self.err(code);
        assert!(error["message"].as_str().unwrap().contains(text), "expected `{text}` in {error}");
    }

    /// Is `forbidden`, with this policy among those that decided.
    #[track_caller]
    pub fn denied_by(self, policy: &str) -> Value {
        let error = self.err("forbidden");
        assert!(
            super::each(&error["details"]["policies"], "id").iter().any(|id| id == policy),
            "expected `{policy}` in {error}"
        );
        error
    }
}

impl Site {
    /// A copy of a project in `examples`.
    pub fn of_example(name: &str) -> Self {
        let (site, folder) = (Self::new(), super::repository(&format!("examples/{name}")));
        for file in walkdir::WalkDir::new(&folder).into_iter().flatten().filter(|it| it.file_type().is_file())
        {
            site.write(
                file.path().strip_prefix(&folder).unwrap().to_str().unwrap(),
                std::fs::read(file.path()).unwrap(),
            );
        }
        site
    }
}
