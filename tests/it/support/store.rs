//! A site's store, whichever kind it is, as a test looks at it or damages it.

use std::any::Any;

use animus_gate::Gate;
use rusqlite::types::Value;

use super::{OPERATOR, Outcome, Site, repository};

const FILE: &str = ".animus/state/animus.db";

impl Site {
    /// The first if the store is SQLite, and the second if it is PostgreSQL.
    pub fn by_store<T>(&self, sqlite: T, postgres: T) -> T {
        if self.schema.is_some() { postgres } else { sqlite }
    }

    pub fn gate(&self) -> Gate {
        match &self.schema {
            Some(schema) => Gate::open_on_postgres(self.root(), &schema.url).unwrap(),
            None => Gate::open(self.root()).unwrap(),
        }
    }

    #[expect(clippy::disallowed_types, reason = "tests look at, and damage, the real file")]
    pub fn database(&self) -> rusqlite::Connection {
        assert!(self.schema.is_none(), "this test needs `Site::on_sqlite`");
        rusqlite::Connection::open(self.path(FILE)).unwrap()
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        match &self.schema {
            Some(schema) => drop(schema.connect().run(statements)),
            None => {
                self.database().execute_batch(&format!("PRAGMA secure_delete = ON; {statements}")).unwrap()
            }
        }
    }

    /// The one value that a query gives, unless it is null.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Option<String> {
        if let Some(schema) = &self.schema {
            return schema.connect().run(sql);
        }
        match self.database().query_row(sql, [], |row| row.get(0)).unwrap() {
            Value::Null => None,
            Value::Integer(number) => Some(number.to_string()),
            Value::Text(text) => Some(text),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.query(sql).unwrap().parse().unwrap()
    }

    /// No call can be put on record until the result is dropped.
    pub fn lock_store(&self) -> Box<dyn Any> {
        let Some(schema) = &self.schema else {
            let database = self.database();
            database.execute_batch("BEGIN IMMEDIATE").unwrap();
            return Box::new(database);
        };
        let connection = schema.connect();
        connection.run("BEGIN; LOCK TABLE audit IN EXCLUSIVE MODE");
        Box::new(connection)
    }

    /// Makes each insert into the table fail, until [`Self::mend`].
    pub fn break_inserts(&self, table: &str) {
        self.sql(&self.by_store(
            format!("CREATE TRIGGER broken BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'no'); END"),
            format!("ALTER TABLE {table} ADD CONSTRAINT broken CHECK (FALSE) NOT VALID"),
        ));
    }

    /// The same for each update.
    pub fn break_updates(&self, table: &str) {
        self.sql(&self.by_store(
            format!("CREATE TRIGGER broken BEFORE UPDATE ON {table} BEGIN SELECT RAISE(ABORT, 'no'); END"),
            format!("ALTER TABLE {table} ADD CONSTRAINT broken CHECK (FALSE) NOT VALID"),
        ));
    }

    pub fn mend(&self, table: &str) {
        self.sql(&self.by_store(
            "DROP TRIGGER broken".to_owned(),
            format!("ALTER TABLE {table} DROP CONSTRAINT broken"),
        ));
    }

    /// By `backup`, or else by the program that it names.
    pub fn back_up(&self) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("copy.db");
        let outcome = self.run(OPERATOR, &["backup", file.to_str().unwrap()]);
        let Some(schema) = &self.schema else {
            outcome.ok();
            return std::fs::read(file).unwrap();
        };
        outcome.fails("conflict", "pg_dump");
        schema.dump()
    }

    /// Takes on the SQLite store of a released format, after these changes to it.
    #[expect(clippy::disallowed_types, reason = "the file is changed before it is opened")]
    pub fn adopt_store(&self, format: u32, changes: &str) -> &Self {
        self.write(
            FILE,
            std::fs::read(repository(&format!("tests/fixtures/store-{format}/animus.db"))).unwrap(),
        );
        rusqlite::Connection::open(self.path(FILE)).unwrap().execute_batch(changes).unwrap();
        if let Some(schema) = &self.schema {
            let mut migrate = self.command(OPERATOR, &["store", "migrate", "--json", "--to", &schema.url]);
            Outcome::of(migrate.env_remove("ANIMUS_DATABASE_URL").output().unwrap()).ok();
        }
        self
    }

    /// For a site that has no store yet.
    pub fn restore(&self, backup: &[u8]) -> &Self {
        match &self.schema {
            Some(schema) => schema.restore(backup),
            None => return self.write(FILE, backup),
        }
        self
    }
}
