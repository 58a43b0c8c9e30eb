//! PostgreSQL for tests: a schema for each site, and a whole server for a test that must stop it.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::{eventually, repository};

pub const PASSWORD: &str = "test-password-6d1f";

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

/// What the tests' SQL uses of SQLite's.
const AS_IN_SQLITE: &str = "
    CREATE FUNCTION pg_temp.json_set(record TEXT, path TEXT, value TEXT) RETURNS TEXT
    RETURN jsonb_set(record::JSONB, ARRAY[substr(path, 3)], to_jsonb(value))::TEXT";

#[derive(Clone)]
pub struct Schema {
    pub name: String,
    pub url: String,
}

pub struct Connection(
    #[expect(clippy::disallowed_types, reason = "tests damage the real store")] tokio_postgres::Client,
);

pub struct Postgres {
    pub port: u16,
    pub folder: tempfile::TempDir,
    server: Option<Child>,
}

impl Schema {
    /// A new, empty one in the database at this URL.
    pub fn create(database: &str) -> Self {
        let name = format!("site_{}", uuid::Uuid::now_v7().simple());
        Connection::open(database).unwrap().run(&format!("CREATE SCHEMA {name}"));
        Self { url: format!("{database}?options=-csearch_path%3D{name}"), name }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(&self.url).unwrap()
    }

    pub fn dump(&self) -> Vec<u8> {
        let dumped = Command::new("pg_dump").args(["--schema", &self.name, &self.url]).output().unwrap();
        assert!(dumped.status.success(), "{dumped:?}");
        String::from_utf8(dumped.stdout).unwrap().replace(&self.name, "<schema>").into_bytes()
    }

    pub fn restore(&self, dump: &[u8]) {
        let script = tempfile::NamedTempFile::new().unwrap();
        let sql = format!("DROP SCHEMA <schema> CASCADE;\n{}", String::from_utf8_lossy(dump));
        std::fs::write(&script, sql.replace("<schema>", &self.name)).unwrap();
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file"])
            .arg(script.path());
        let restored = psql.arg(&self.url).output().unwrap();
        assert!(restored.status.success(), "{restored:?}");
    }
}

impl Connection {
    fn open(url: &str) -> Result<Self, tokio_postgres::Error> {
        let url = url.to_owned();
        let connect = async move {
            let (client, socket) = tokio_postgres::connect(&url, NoTls).await?;
            tokio::spawn(socket);
            Ok(Self(client))
        };
        pollster::block_on(RUNTIME.spawn(connect)).unwrap()
    }

    /// Gives the first column of the first row.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Option<String> {
        let sql = match sql.contains("json_set(") {
            true => format!("{AS_IN_SQLITE}; {}", sql.replace("json_set(", "pg_temp.json_set(")),
            false => sql.to_owned(),
        };
        let answers =
            pollster::block_on(self.0.simple_query(&sql)).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        answers.iter().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => Some(row.get(0).map(str::to_owned)),
            _ => None,
        })?
    }
}

impl Postgres {
    pub fn start() -> Self {
        let mut postgres = Self::stopped();
        postgres.resume(&[]);
        postgres
    }

    pub fn stopped() -> Self {
        let folder =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
        Self { port: free_port(), folder, server: None }
    }

    pub fn url(&self) -> String {
        format!("postgres://animus:{PASSWORD}@127.0.0.1:{}/animus", self.port)
    }

    /// After a kill it refuses to start until the last of its old processes is gone.
    pub fn resume(&mut self, options: &[&str]) {
        eventually("PostgreSQL to start", || {
            if self.server.as_mut().is_none_or(|server| server.try_wait().unwrap().is_some()) {
                let mut script = Command::new(repository("tests/postgres.sh"));
                script.arg(self.folder.path()).arg(self.port.to_string()).args(options).stderr(Stdio::null());
                self.server = Some(script.spawn().unwrap());
            }
            Connection::open(&self.url()).ok().map(drop)
        });
    }

    /// The server and each of its processes, with no chance to tidy up.
    pub fn kill(&mut self) {
        let mut server = self.server.take().unwrap();
        kill_process(Pid::from_child(&server), Signal::STOP).unwrap();
        let children =
            Command::new("ps").args(["-o", "pid=", "--ppid", &server.id().to_string()]).output().unwrap();
        for child in String::from_utf8(children.stdout).unwrap().split_whitespace() {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL);
        }
        server.kill().unwrap();
        server.wait().unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            let _ = kill_process(Pid::from_child(server), Signal::QUIT);
            let _ = server.wait();
        }
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
