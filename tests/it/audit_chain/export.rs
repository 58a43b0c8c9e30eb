use super::*;

/// Several pages of a list, and more than one block of the index by time.
const COPIES: i64 = 1300;

/// Record 1 and its copies, of which copy `n` is record `n + 1`.
fn long_trail() -> Site {
    let site = Site::new();
    site.task(ALICE, "t");
    multiply(&site, COPIES as u32);
    site
}

fn listed(site: &Site, flags: &str) -> Vec<i64> {
    let data = site.line(OPERATOR, &format!("audit list {flags}")).ok();
    let records = data["records"].as_array().unwrap();
    assert_eq!(data["count"], records.len());
    seqs(records)
}

fn copies(wanted: impl Fn(&i64) -> bool) -> Vec<i64> {
    (1..=COPIES).filter(wanted).map(|copy| copy + 1).collect()
}

#[test]
fn a_long_list_is_whole_in_every_format() {
    let site = long_trail();
    let all = copies(|_| true);
    let words = ["audit", "list", "--until", "2021-01-01", "--limit", "0"];
    assert_eq!(listed(&site, &words[2..].join(" ")), all);
    assert_eq!(seqs(&json_lines(&site.text(&["--jsonl"], &words))), all);
    assert_eq!(site.text(OPERATOR, &words).matches("animus.subject.create").count(), all.len());
    let mut server = Wire::start(&site, OPERATOR);
    let whole = server.call("audit.list", json!({"until": "2021-01-01", "limit": 0})).ok();
    assert_eq!(seqs(whole["records"].as_array().unwrap()), all);

    assert_eq!(listed(&site, "--until 2021-01-01 --limit 501"), all[all.len() - 501..]);
    assert_eq!(listed(&site, "--after 1 --limit 1000"), all[..1000]);

    // A tool call gets a page at a time, and the command all of them.
    let (mut followed, mut arguments) = (Vec::new(), json!({}));
    while followed.len() <= all.len() {
        let page = server.call("animus.audit.follow", arguments).ok();
        followed.extend(seqs(page["records"].as_array().unwrap()));
        assert_eq!(page["more"], followed.len() <= all.len());
        arguments = json!({"cursor": page["cursor"]});
    }
    assert_eq!(followed[1..=all.len()], all);
    let once = site.line(OPERATOR, "audit follow --once").ok();
    assert_eq!(seqs(once["records"].as_array().unwrap())[1..=all.len()], all);
}

#[test]
fn the_indexes_find_the_same_records_before_and_after_they_are_sealed() {
    let hour = "--since 2020-01-01T00:16:40Z --until 2020-01-01T00:17:30Z";
    let cases = [
        ("--user user-3".to_owned(), copies(|n| n % 7 == 3)),
        ("--tenant tenant-1".to_owned(), copies(|n| n % 3 == 1)),
        (hour.to_owned(), copies(|n| (1000..1050).contains(n))),
        (
            format!("--tenant tenant-1 --user user-3 {hour}"),
            copies(|n| n % 21 == 10 && (1000..1050).contains(n)),
        ),
        ("--user nobody".to_owned(), Vec::new()),
    ];
    let site = long_trail();
    for (filter, expected) in cases {
        // Each command seals the whole trail as it ends.
        site.sql("DELETE FROM audit_chain WHERE seq > 1020; DELETE FROM audit_index WHERE seq > 1020");
        assert_eq!(listed(&site, &format!("{filter} --limit 0")), expected, "{filter}");
        assert_eq!(listed(&site, &format!("{filter} --limit 0")), expected, "{filter}");
        assert_eq!(
            listed(&site, &format!("{filter} --limit 2")),
            expected[expected.len().saturating_sub(2)..]
        );
    }
}

#[test]
fn filters_by_tenant_user_and_time_read_no_record_that_the_index_rules_out() {
    let site = long_trail();
    head(&site);
    // Reading this record's JSON fails the query.
    site.sql("UPDATE audit SET record = '{' WHERE seq = 1");
    site.line(OPERATOR, "audit list --action animus.none").err("unavailable");
    for filter in ["--user user-3", "--tenant tenant-1"] {
        assert!(listed(&site, &format!("{filter} --action animus.none")).is_empty());
    }
    site.sql("UPDATE audit SET time = 1577837900000 WHERE seq = 1; UPDATE audit_times SET latest = 0 WHERE block = 0");
    assert_eq!(listed(&site, "--since 2020-01-01T00:18:20Z --until 2020-01-01T00:18:21Z"), [1101]);
}

#[test]
fn a_prune_takes_many_short_transactions_and_calls_go_on_between_them() {
    let site = long_trail();
    let mut server = Wire::start(&site, BOB);
    std::thread::scope(|scope| {
        let prune =
            scope.spawn(|| site.line(OPERATOR, "audit prune --before 2021-01-01 --tenant tenant-1").ok());
        while !prune.is_finished() {
            server.call("subject.list", json!({})).ok();
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert_eq!(prune.join().unwrap()["pruned"], copies(|n| n % 3 == 1).len());
    });
    assert!(site.number("SELECT count(DISTINCT erased_by) FROM audit_chain") > 5);
    assert_eq!(listed(&site, "--until 2021-01-01 --limit 0"), copies(|n| n % 3 != 1));
    assert_eq!(
        site.line(OPERATOR, "audit verify").ok()["erasures"][0]["records"],
        copies(|n| n % 3 == 1).len()
    );
}
