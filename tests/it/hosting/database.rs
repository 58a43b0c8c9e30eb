//! Reaching PostgreSQL, moving to it, and what replicas must share beside it.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use super::*;
use crate::upstream::PERMIT_UPSTREAMS;
use crate::upstream::mock::Mock;

fn on(site: &Site, url: &str, line: &str) -> Outcome {
    let mut command = site.command(OPERATOR, &Vec::from_iter(line.split(' ').chain(["--json"])));
    Outcome::of(command.env("ANIMUS_DATABASE_URL", url).output().unwrap())
}

/// Another host: the same store, and a folder of its own.
fn elsewhere(site: &Site) -> Site {
    let mut other = Site::on_sqlite();
    other.schema = site.schema.clone();
    other
}

#[test]
fn a_bad_url_is_an_error_that_shows_no_password_and_never_means_sqlite() {
    let site = Site::on_sqlite();
    let is_down = format!("postgres://app:{PASSWORD}@127.0.0.1:{}/db", free_port());
    for (url, code, cause) in [
        (String::new(), "invalid_input", "ANIMUS_DATABASE_URL"),
        (format!("mysql://app:{PASSWORD}@127.0.0.1/db"), "invalid_input", "postgres://"),
        (format!("postgres://app:{PASSWORD}@x@127.0.0.1/db"), "invalid_input", "%40"),
        (format!("postgres://app:{PASSWORD}/db"), "invalid_input", "cannot be read"),
        (format!("{is_down}?sslmode=maybe"), "invalid_input", "sslmode"),
        (is_down.clone(), "unavailable", "the store cannot be used"),
    ] {
        let outcome = on(&site, &url, "subject list");
        assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
        outcome.fails(code, cause);
    }
    site.line(OPERATOR, "subject list --database-url-file absent").fails("unavailable", "absent");
    assert!(!site.path(".animus/state/animus.db").exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_that_start_together_make_one_store_and_then_refuse_sqlite() {
    let postgres = Postgres::start();
    let mut site = Site::on_postgres(&postgres.url());
    assert_eq!(site.query("SELECT rolsuper FROM pg_roles WHERE rolname = current_user").unwrap(), "f");
    race(8, |_| site.task(ALICE, "t"));
    on(&site, &postgres.url().replace(PASSWORD, "wrong"), "subject list")
        .fails("unavailable", "user or password");

    let schema = site.schema.take().unwrap();
    site.line(ALICE, "subject list").fails("unavailable", "does not run on SQLite");
    site.write("url", format!("\u{feff}{}\r\n", schema.url));
    assert_eq!(site.line(ALICE, "subject list --database-url-file url").ok()["result"]["total"], 8);

    schema.connect().run("UPDATE store_format SET number = number + 1");
    site.line(ALICE, "subject list --database-url-file url").fails("unavailable", "use a newer one");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn migrating_copies_the_whole_chain_into_an_empty_database_and_leaves_no_writer_behind() {
    let postgres = Postgres::start();
    let (site, target) = (Site::on_sqlite(), Site::on_postgres(&postgres.url()));
    let url = &target.schema.as_ref().unwrap().url;
    site.call(ALICE, "subject.create", json!({"title": "t", "body": "a \0 and 😀"})).ok();
    let head = site.text(OPERATOR, &["audit", "head"]);
    let mut server = Wire::start(&site, ALICE);
    server.call("subject.list", json!({})).ok();

    let occupied = Site::on_postgres(&postgres.url());
    occupied.task(BOB, "another project's");
    site.run(OPERATOR, &["store", "migrate", "--to", &occupied.schema.as_ref().unwrap().url])
        .fails("conflict", "already holds");
    site.write("url", url);
    let mut migrate = site.command(OPERATOR, &["store", "migrate", "--to", "-", "--json"]);
    let copied =
        Outcome::of(migrate.stdin(std::fs::File::open(site.path("url")).unwrap()).output().unwrap()).ok();
    assert_eq!(copied["tables"]["subjects"], 1);

    server.call("subject.create", json!({"title": "too late"})).fails("unavailable", "PostgreSQL");
    assert_eq!(target.line(ALICE, "subject get TASK-001").ok()["result"]["description"], "a \0 and 😀");
    assert_eq!(target.run(OPERATOR, &["audit", "verify", "--head", head.trim()]).ok()["intact"], true);
    assert_eq!(each(&target.audit("store.migrate").into(), "outcome"), ["conflict", "ok"]);
    assert!(!String::from_utf8(target.back_up()).unwrap().contains(PASSWORD));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_without_the_shared_volume_refuses_the_calls_that_need_it() {
    let (postgres, mock) = (Postgres::start(), Mock::new([]));
    let first = Site::on_postgres(&postgres.url());
    let second = elsewhere(&first);
    let upstreams = json!({"own": mock.entry(json!({})), "all": mock.entry(json!({"shared": true}))});
    for site in [&first, &second] {
        site.write(".animus/gate.yaml", json!({"upstreams": upstreams}).to_string()).policy(PERMIT_UPSTREAMS);
        site.scripts("nested", &[&format!("list: {} --json subject list > listed", binary().display())]);
        site.line(OPERATOR, "upstream pin").ok();
    }
    first.task(ALICE, "in PostgreSQL");
    first.call(ALICE, "own.look", json!({})).ok();
    first.until(&first.start(ALICE, "nested"), "completed");
    assert!(first.read("listed").contains("in PostgreSQL"), "a phase reaches its runner's store");

    second.call(ALICE, "all.look", json!({})).ok();
    second.call(ALICE, "own.look", json!({})).fails("unavailable", "does not share it");
    second
        .line(ALICE, "workflow run --title t --workflow-ref nested")
        .fails("unavailable", "does not share it");
    assert_eq!(mock.calls().len(), 2);

    std::fs::remove_dir_all(second.path(".animus/state")).unwrap();
    std::os::unix::fs::symlink(first.path(".animus/state"), second.path(".animus/state")).unwrap();
    second.call(ALICE, "own.look", json!({})).ok();
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn tls_is_used_and_checked_as_the_url_says() {
    let (mut postgres, site) = (Postgres::start(), Site::on_sqlite());
    let url =
        |host: &str, settings: &str| format!("{}?{settings}", postgres.url().replace("127.0.0.1", host));
    let [trusted, other] =
        ["trusted", "other"].map(|name| format!("sslrootcert={}", site.path(name).display()));
    let cases = [
        (url("127.0.0.1", "sslmode=require"), None),
        (url("127.0.0.1", &format!("sslmode=verify-ca&{trusted}")), None),
        (url("localhost", &format!("sslmode=verify-full&{trusted}")), None),
        (url("127.0.0.1", &format!("sslmode=verify-full&{trusted}")), Some("not valid for name")),
        (url("localhost", &format!("sslmode=verify-ca&{other}")), Some("certificate")),
        (url("localhost", "sslmode=verify-full"), Some("certificate")),
    ];
    on(&site, &cases[0].0, "subject list").fails("unavailable", "TLS");

    let data = postgres.folder.path().join("data");
    let script = r#"
        new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "$@"; }
        new -subj /CN=trusted -keyout trusted.key -out trusted && new -subj /CN=other -keyout other.key -out other &&
        new -subj /CN=localhost -CA trusted -CAkey trusted.key -keyout "$0/server.key" -out "$0/server.crt" \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false"#;
    let made =
        Command::new("bash").args(["-c", script]).arg(&data).current_dir(site.root()).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    std::os::unix::fs::chown(data.join("server.key"), Some(data.metadata().unwrap().uid()), None).unwrap();
    std::fs::set_permissions(data.join("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
    postgres.kill();
    postgres.resume(&["-c", "ssl=on"]);

    for (url, refusal) in cases {
        match refusal {
            None => drop(on(&site, &url, "subject list").ok()),
            Some(cause) => on(&site, &url, "subject list").fails("unavailable", cause),
        }
    }
}
