//! Managed databases, connection poolers, frozen replicas and read-only containers.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::http::issuer::Key;
use crate::http::served::{Served, configure};
use crate::people::webhooks::SECRET;

fn list(site: &Site, url: &str) -> Outcome {
    Outcome::of(
        site.command(ALICE, &["subject", "list", "--json"]).env("ANIMUS_DATABASE_URL", url).output().unwrap(),
    )
}

fn shell(folder: &std::path::Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
#[ignore = "needs PostgreSQL and openssl"]
fn a_self_signed_or_version_1_certificate_and_libpqs_settings_work_as_in_psql() {
    const KEY: &str = "-newkey rsa:2048 -nodes -subj /CN=localhost";
    let self_signed = format!("openssl req -x509 {KEY} -keyout s.key -out s.crt; cp s.crt root.crt");
    let version_1 = format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=root -keyout root.key -out root.crt
         openssl req -new -x509v1 {KEY} -keyout s.key -CA root.crt -CAkey root.key -out s.crt ||
         openssl req -new {KEY} -keyout s.key | openssl x509 -req -CA root.crt -CAkey root.key -out s.crt"
    );
    for (script, newest) in [(self_signed, "TLSv1.3"), (version_1, "TLSv1.2")] {
        let mut postgres = Postgres::stopped();
        let folder = postgres.folder.path().to_owned();
        shell(
            &folder,
            &format!(
                "{script}; openssl req -x509 {KEY} -keyout o.key -out other.crt; chown postgres s.key || true"
            ),
        );
        let at = folder.display();
        let settings = [
            "ssl=on".to_owned(),
            format!("ssl_cert_file={at}/s.crt"),
            format!("ssl_key_file={at}/s.key"),
            format!("ssl_max_protocol_version={newest}"),
        ];
        postgres.resume(&Vec::from_iter(settings.iter().flat_map(|setting| ["-c", setting])));
        let (site, by_address) = (Site::on_sqlite(), postgres.url());
        let by_name = by_address.replace("127.0.0.1", "localhost");
        list(&site, &format!("{by_address}?sslmode=require&gssencmode=disable&keepalives_count=5")).ok();
        list(&site, &format!("{by_name}?sslmode=verify-full&sslrootcert={at}/root.crt")).ok();
        list(&site, &format!("{by_address}?sslmode=verify-full&sslrootcert={at}/root.crt"))
            .err("unavailable");
        list(&site, &format!("{by_name}?sslmode=verify-ca&sslrootcert={at}/other.crt")).err("unavailable");
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn it_works_behind_pgbouncer_or_in_transaction_mode_says_why_not_and_changes_nothing() {
    let (postgres, port) = (Postgres::start(), free_port());
    let (folder, direct) = (postgres.folder.path(), postgres.port);
    let database = format!("host=127.0.0.1 port={direct} dbname=animus user=animus password={PASSWORD}");
    let settings = format!(
        "[databases]\nown = {database} pool_mode=session\nshared = {database} pool_mode=transaction\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\nunix_socket_dir =\n"
    );
    std::fs::write(folder.join("pooler.ini"), settings).unwrap();
    let user = if rustix::process::geteuid().is_root() { &["--user=postgres"][..] } else { &[] };
    let _pooler =
        Program::start(Command::new("pgbouncer").arg("--quiet").args(user).arg(folder.join("pooler.ini")));
    let (site, url) = (Site::on_sqlite(), |pool| format!("postgres://animus@127.0.0.1:{port}/{pool}"));
    eventually("PgBouncer", || list(&site, &url("own")).0.ok());
    for _ in 0..3 {
        list(&site, &url("own")).ok();
        list(&site, &url("shared")).fails("unavailable", "transaction mode");
    }
    let seen = Command::new("psql").args(["-XAtc", "SHOW enable_seqscan", &url("shared")]).output().unwrap();
    assert_eq!(seen.stdout, b"on\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn calls_that_wait_for_one_tenants_lock_hold_up_no_other_tenant() {
    let postgres = Postgres::start();
    let (site, key) = (Site::on_postgres(&postgres.url()), Key::new("first"));
    configure(&site, &key, json!({}));
    let served = Served::on(site, key);
    let create = |token: &str| served.outcome(token, "animus.subject.create", json!({"title": "t"}));
    let (stuck, other) = (served.token("alice"), served.key.token(json!({"org": "globex"})));
    create(&stuck).ok();
    // As a frozen replica does, this keeps a row that each of the tenant's writes needs.
    let frozen = served.site.schema.as_ref().unwrap().connect();
    frozen.run("BEGIN; UPDATE subject_numbers SET last = last");
    std::thread::scope(|scope| {
        let waiting = Vec::from_iter((0..30).map(|_| scope.spawn(|| create(&stuck))));
        eventually("them to wait", || {
            (served.site.number("SELECT count(*) FROM pg_locks WHERE NOT granted") >= 8).then_some(())
        });
        create(&other).ok();
        assert!(waiting.iter().all(|call| !call.is_finished()));
        frozen.run("ROLLBACK");
        waiting.into_iter().for_each(|call| drop(call.join().unwrap().ok()));
    });
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn two_replicas_run_on_a_read_only_folder_that_is_swapped_with_secrets_in_files() {
    let postgres = Postgres::start();
    let (site, key) = (Site::on_postgres(&postgres.url()), Key::new("first"));
    configure(&site, &key, json!({}));
    std::fs::set_permissions(site.root(), PermissionsExt::from_mode(0o755)).unwrap();
    let mut settings: serde_json::Value = serde_saphyr::from_str(&site.read(".animus/gate.yaml")).unwrap();
    settings["webhooks"] = json!([{"url": "http://127.0.0.1/unused", "secret": "${HOOK}"}]);
    let deny = r#"@id("closed") forbid (principal, action == Action::"animus.subject.list", resource);"#;
    for (version, policy) in [("..1", ""), ("..2", deny)] {
        site.write(&format!(".animus/{version}/gate.yaml"), settings.to_string())
            .write(&format!(".animus/{version}/policies/site.cedar"), policy);
    }
    std::fs::remove_file(site.path(".animus/gate.yaml")).unwrap();
    for (link, target) in [
        ("..data", "..1"),
        ("gate.yaml", "..data/gate.yaml"),
        ("policies", "..data/policies"),
        ("..next", "..2"),
    ] {
        symlink(target, site.path(".animus").join(link)).unwrap();
    }
    site.write("url", format!("{}\n", site.database_url().unwrap()))
        .write("hook", SECRET)
        .write("key", "a".repeat(64));
    let root = site.root().to_str().unwrap().to_owned();
    let container = [
        "env",
        "-u",
        "ANIMUS_DATABASE_URL",
        "-u",
        "ANIMUS_SECRET_KEY",
        "ANIMUS_DATABASE_URL_FILE=url",
        "ANIMUS_SECRET_KEY_FILE=key",
        "HOOK_FILE=hook",
        "bwrap",
        "--die-with-parent",
        "--unshare-user",
        "--uid",
        "4321",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--chdir",
        &root,
    ];
    let (site, key) = (Arc::new(site), Arc::new(key));
    let replicas = [(); 2].map(|()| {
        Served::launch(&container, Arc::clone(&site), Arc::clone(&key), &["--http", "localhost:0"])
    });
    let list = |replica: &Served| replica.outcome(&replica.token("alice"), "animus.subject.list", json!({}));
    replicas.iter().for_each(|replica| drop(list(replica).ok()));
    assert!(!site.path(".animus/state").exists());

    std::fs::rename(site.path(".animus/..next"), site.path(".animus/..data")).unwrap();
    let expected = site.line(OPERATOR, "policy hash").ok()["rule_set_hash"].take();
    for replica in &replicas {
        eventually("the new rules", || (replica.health().json()["rule_set_hash"] == expected).then_some(()));
        list(replica).denied_by("closed");
    }
    assert!(!site.read("server.log").contains("HOOK"));
    site.sql("INSERT INTO credentials VALUES ('id', 'operator', 'notes', 'another key', '', 0)");
    eventually("a wrong key to show", || (replicas[0].health().status == 503).then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stopped_replica_that_holds_one_tenants_lock_holds_up_no_other_tenant() {
    use rustix::process::{Pid, Signal, kill_process};
    let postgres = Postgres::start();
    let (site, key) = (Site::on_postgres(&postgres.url()), Key::new("first"));
    configure(&site, &key, json!({}));
    let healthy = Served::on(site, key);
    let (stopped, stuck, other) =
        (healthy.replica(), healthy.token("alice"), healthy.key.token(json!({"org": "globex"})));
    let create =
        |served: &Served, token: &str| served.outcome(token, "animus.subject.create", json!({"title": "t"}));
    let signal = |signal| kill_process(Pid::from_raw(stopped.pid() as i32).unwrap(), signal).unwrap();
    let waiting = |count| {
        eventually("them to wait", || {
            (healthy.site.number("SELECT count(*) FROM pg_locks WHERE NOT granted") >= count).then_some(())
        })
    };
    create(&healthy, &stuck).ok();
    // This keeps the replica's call in its transaction until the replica is stopped.
    let delay = healthy.site.schema.as_ref().unwrap().connect();
    delay.run("BEGIN; UPDATE subject_numbers SET last = last");
    std::thread::scope(|scope| {
        scope.spawn(|| create(&stopped, &stuck));
        waiting(1);
        signal(Signal::STOP);
        delay.run("ROLLBACK");
        let calls = Vec::from_iter((0..30).map(|_| scope.spawn(|| create(&healthy, &stuck))));
        waiting(1);
        let (answer, were_waiting) = (create(&healthy, &other), calls.iter().all(|call| !call.is_finished()));
        signal(Signal::CONT);
        assert!(answer.0.is_ok() && were_waiting);
        calls.into_iter().for_each(|call| drop(call.join().unwrap().ok()));
    });
}
