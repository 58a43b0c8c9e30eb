use super::*;

/// Records 1 to 6, in a backup that each case restores, and the head after them.
fn trail() -> (Vec<u8>, String) {
    let site = Site::new();
    let mut server = Wire::start(&site, ALICE);
    for title in ["a", "b", "c", "d", "e", "f"] {
        server.call("subject.create", json!({"title": title})).ok();
    }
    assert!(server.close().success());
    let head = head(&site);
    (site.back_up(), head)
}

fn altered(backup: &[u8], sql: &str) -> Site {
    let site = Site::new();
    site.restore(backup).sql(sql);
    site
}

#[track_caller]
fn assert_names(site: &Site, flags: &str, seq: i64, kind: &str) {
    let error = site.line(OPERATOR, &format!("audit verify {flags}")).err("conflict");
    let first = &error["details"]["faults"][0];
    assert_eq!((&first["seq"], &first["kind"]), (&json!(seq), &json!(kind)), "{error}");
    assert!(error["message"].as_str().unwrap().contains(&format!("record {seq}")), "{error}");
}

#[test]
fn verify_names_the_record_that_was_changed_removed_added_or_moved() {
    let (backup, _) = trail();
    let copy = |seq: &str| {
        format!(
            "INSERT INTO audit SELECT {seq}, time, record, requests, issued, writer FROM audit WHERE seq = 2"
        )
    };
    let exchange = |table: &str, column: &str, of: &str| {
        format!(
            "CREATE TEMP TABLE was AS SELECT {column} AS value FROM {table} WHERE {of} IN (2, 5);
             UPDATE {table} SET {column} = -{column} WHERE {of} IN (2, 5);
             UPDATE {table} SET {column} = {column} + (SELECT sum(value) FROM was) WHERE {column} < 0"
        )
    };
    let cases = [
        ("UPDATE audit SET record = replace(record, 'alice', 'bobby') WHERE seq IN (3, 5)".to_owned(), 3, "changed"),
        ("UPDATE audit SET record = 'not JSON' WHERE seq = 3".to_owned(), 3, "changed"),
        ("UPDATE audit SET time = time - 1 WHERE seq = 3".to_owned(), 3, "changed"),
        ("UPDATE audit SET requests = '[]' WHERE seq = 3".to_owned(), 3, "changed"),
        ("UPDATE audit SET requests = NULL WHERE seq = 3".to_owned(), 3, "changed"),
        ("DELETE FROM audit_index WHERE seq = 3".to_owned(), 3, "changed"),
        ("DELETE FROM audit_times".to_owned(), 1, "changed"),
        ("DELETE FROM audit_chain WHERE seq = 3".to_owned(), 3, "changed"),
        ("DELETE FROM audit WHERE seq = 1".to_owned(), 1, "removed"),
        ("DELETE FROM audit WHERE seq >= 6".to_owned(), 6, "removed"),
        ("DELETE FROM audit WHERE seq IN (3, 4); DELETE FROM audit_chain WHERE seq IN (3, 4)".to_owned(), 3, "removed"),
        (copy("0"), 0, "added"),
        (copy("9"), 9, "added"),
        (copy("500"), 500, "added"),
        (exchange("audit", "seq", "seq"), 2, "moved"),
        (exchange("audit_chain", "position", "seq"), 2, "moved"),
        (
            "CREATE TEMP TABLE was AS SELECT * FROM audit;
             UPDATE audit SET record = (SELECT record FROM was WHERE was.seq = 7 - audit.seq) WHERE seq IN (2, 5)"
                .to_owned(),
            2,
            "moved",
        ),
    ];
    assert_eq!(altered(&backup, "").line(OPERATOR, "audit verify").ok()["records"], 8);
    for (sql, seq, kind) in cases {
        println!("{sql}");
        assert_names(&altered(&backup, &sql), "", seq, kind);
    }

    // Later calls neither hide a fault nor add one.
    let site = altered(&backup, &copy("9"));
    site.task(ALICE, "later");
    let output = site.command(OPERATOR, &["audit", "verify"]).output().unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "The audit trail was altered:\n  audit record 9 was added\n"
    );
}

#[test]
fn a_kept_head_shows_a_trail_that_was_cut_short_or_rebuilt() {
    let (backup, head) = trail();
    let with_head = format!("--head {head}");
    altered(&backup, "")
        .line(OPERATOR, &format!("audit verify {}", with_head.replace(&head, &head.to_uppercase())))
        .ok();

    let cut = "DELETE FROM audit WHERE seq > 3; DELETE FROM audit_chain WHERE seq > 3";
    let site = altered(&backup, cut);
    assert_names(&site, &with_head, 4, "cut_short");
    for _ in 0..4 {
        site.line(OPERATOR, "audit verify").ok();
    }
    assert_names(&site, &with_head, 6, "rebuilt");

    // The gateway itself seals again whatever has lost its links.
    let rebuilt = "UPDATE audit SET record = replace(record, 'alice', 'bobby') WHERE seq = 3; DELETE FROM audit_chain WHERE seq >= 3";
    let site = altered(&backup, rebuilt);
    site.line(OPERATOR, "audit verify").ok();
    assert_names(&site, &with_head, 6, "rebuilt");
    site.line(OPERATOR, "audit verify --head 7").fails("invalid_input", "audit head");
}

#[test]
fn a_pruned_trail_verifies_and_says_what_was_erased() {
    let site = Site::new();
    for who in [ALICE, BOB, ALICE, BOB, CAROL] {
        site.task(who, "t");
    }
    let head = head(&site);
    for flags in ["--user alice --requests-only", "--user bob", "--user alice"] {
        assert_eq!(
            site.line(OPERATOR, &format!("audit prune --before 2999-01-01 {flags}")).ok()["pruned"],
            2
        );
        site.line(OPERATOR, &format!("audit verify --head {head}")).ok();
    }
    let erasures = site.line(OPERATOR, "audit verify").ok()["erasures"].take();
    assert_eq!(each(&erasures, "erased"), ["requests", "records", "records"]);
    assert_eq!(each(&erasures, "by"), each(&site.audit("audit.prune").into(), "seq"));
    assert!(site.text(OPERATOR, &["audit", "verify"]).contains("record 9 pruned 2 records"));
    let kept = "SELECT count(*) FROM audit_chain WHERE seq <= 4 AND coalesce(record_salt, requests_salt) IS NOT NULL";
    assert_eq!(site.number(kept), 0);
    assert_eq!(site.number("SELECT min(seq) FROM audit_index"), 5);

    // A deletion cannot pass for part of a prune.
    site.sql(
            "DELETE FROM audit WHERE seq = 5;
             UPDATE audit_chain SET record_salt = NULL, erased_by = (SELECT erased_by FROM audit_chain WHERE seq = 4) WHERE seq = 5",
        );
    assert_names(&site, "", 5, "removed");
    site.sql("UPDATE audit_chain SET note = replace(note, '[4,4]', '[4,5]')");
    site.line(OPERATOR, "audit verify").fails("conflict", "of the audit chain was changed");
}

#[test]
fn records_are_sealed_by_a_running_server_and_by_a_command_as_it_ends() {
    let site = Site::new();
    let sealed = || site.number("SELECT count(seq) FROM audit_chain");
    site.task(ALICE, "t");
    assert_eq!(sealed(), 1);
    let mut server = Wire::start(&site, ALICE);
    for count in [2, 3] {
        server.call("subject.list", json!({})).ok();
        eventually("the seal", || (sealed() == count).then_some(()));
    }
    server.call("subject.list", json!({})).ok();
    assert!(server.close().success());
    assert_eq!(sealed(), 4);
}

#[test]
fn a_record_that_was_removed_before_its_seal_is_named_too() {
    let site = Site::new();
    site.task(ALICE, "t");
    multiply(&site, 3);
    site.sql("DELETE FROM audit WHERE seq = 3");
    assert_names(&site, "", 3, "removed");
}

#[test]
fn a_changed_history_of_the_rules_is_found() {
    let (backup, _) = trail();
    for sql in [
        "UPDATE rule_texts SET text = substr(text, 2)",
        "UPDATE rule_sets SET record = replace(record, 'built-in', 'other')",
        "UPDATE rule_periods SET since = since + 1",
        "INSERT INTO rule_periods SELECT position + 1000, scope, 0, hash FROM rule_periods",
    ] {
        altered(&backup, sql).line(OPERATOR, "audit verify").fails("conflict", "the history of the rule");
    }
}
