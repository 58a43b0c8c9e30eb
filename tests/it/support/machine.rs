//! A project on a simulated machine: with or without bubblewrap, on an old kernel, as either user.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Outcome, Site, Who, binary};

/// Set in a test's own namespaces, to the id of the user who started it.
const STARTED_BY: &str = "ANIMUS_TEST_STARTED_BY";
const NOBODY: &str = "65534";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Bubblewrap {
    Working,
    Absent,
    Failing,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Landlock {
    Newest,
    /// The kernel is made to report this version, so it is asked for nothing newer.
    Version(u8),
    Absent,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

#[derive(Debug, Clone, Copy)]
pub struct Kind(pub Bubblewrap, pub Landlock, pub User);

/// Each way of enforcing, on the newest and the oldest kernel that it accepts, as each user.
pub fn every_kind() -> impl Iterator<Item = Kind> {
    let ways = [
        (Bubblewrap::Working, Landlock::Newest),
        (Bubblewrap::Working, Landlock::Absent),
        (Bubblewrap::Absent, Landlock::Newest),
        (Bubblewrap::Absent, Landlock::Version(3)),
    ];
    ways.into_iter()
        .flat_map(|(bwrap, landlock)| [User::Root, User::Ordinary].map(|user| Kind(bwrap, landlock, user)))
}

/// Runs the calling test again as root of a new network namespace, and `test` only there.
pub fn in_own_network(test: impl FnOnce()) {
    if std::env::var_os(STARTED_BY).is_some() {
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        return test();
    }
    let (user, home) = (rustix::process::geteuid(), tempfile::tempdir().unwrap());
    let mut again = Command::new("unshare");
    again.arg("--net").args((!user.is_root()).then_some("--map-root-user"));
    again.arg(std::env::current_exe().unwrap()).args(["--include-ignored", "--exact"]);
    again.arg(std::thread::current().name().unwrap());
    let output = again.env(STARTED_BY, user.as_raw().to_string()).env("HOME", home.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
}

/// A home folder that holds a copy of the binary in `bin`, and the project in `project`.
pub struct Machine {
    pub home: Site,
    pub kind: Kind,
}

impl Machine {
    pub fn new(kind: Kind) -> Self {
        let home = Site::on_sqlite();
        home.write("bin/.keep", "").write("project/.animus/gate.yaml", "");
        std::fs::copy(binary(), home.path("bin/animus")).unwrap();
        Self { home, kind }
    }

    pub fn path(&self, in_project: &str) -> PathBuf {
        self.home.path("project").join(in_project)
    }

    pub fn write(&self, in_project: &str, content: impl AsRef<[u8]>) -> &Self {
        self.home.write(&format!("project/{in_project}"), content);
        self
    }

    /// Runs the program in the project, as the machine's user, who is first given the home folder.
    pub fn command(&self, program: &str) -> Command {
        let Kind(bubblewrap, landlock, user) = self.kind;
        let mut command = Command::new("unshare");
        let cover = match bubblewrap {
            Bubblewrap::Working => "",
            Bubblewrap::Absent => "mount --bind /dev/null /usr/bin/bwrap &&",
            Bubblewrap::Failing => "mount --bind /bin/false /usr/bin/bwrap &&",
        };
        command.args(["--mount", "sh", "-c", &format!(r#"{cover} exec "$@""#), "sh"]);
        let reported = match landlock {
            Landlock::Newest => None,
            Landlock::Version(version) => Some(format!("retval={version}:when=1")),
            Landlock::Absent => Some("error=ENOSYS".to_owned()),
        };
        if let Some(reported) = reported {
            // As the program's grandchild, so that the program keeps the id of this process.
            command.args([
                "strace",
                "-DDD",
                "-f",
                "-qq",
                "-o",
                "/dev/null",
                "-e",
                "trace=landlock_create_ruleset",
            ]);
            command.args(["-e", &format!("inject=landlock_create_ruleset:{reported}")]);
        }
        if user == User::Ordinary && std::env::var(STARTED_BY).unwrap() == "0" {
            let mut chown = Command::new("chown");
            chown.args(["-hR", &format!("{NOBODY}:{NOBODY}")]).arg(self.home.root()).output().unwrap();
            command.args(["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]);
        } else if user == User::Ordinary {
            command.args(["unshare", "--map-user", NOBODY, "--map-group", NOBODY]);
        }
        command.args(["sh", "-c", r#"GATEWAY=$$ exec "$@""#, "sh", program]);
        let path = format!("{}:/usr/bin:/bin", self.home.path("bin").display());
        command.env_clear().env("PATH", path).env("HOME", self.home.root());
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    pub fn run(&self, who: Who, words: &[&str]) -> Outcome {
        Outcome::of(self.command("animus").args(who).args(words).arg("--json").output().unwrap())
    }
}
