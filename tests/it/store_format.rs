//! A store of each released format opens whole.
//!
//! Each folder `tests/fixtures/store-<format>` holds a backup made by the release that first had
//! that format, and what that release answered from it, less the fields that change with time.
//! Neither file is ever made again.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Deserialize)]
struct Recorded {
    flags: Vec<String>,
    tool: String,
    args: Value,
    answer: Value,
}

/// A later release may add fields, but not lose or change one.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn a_store_of_each_format_opens_whole_and_its_work_goes_on() {
    let new = Site::on_sqlite();
    new.task(ALICE, "t");
    let newest: u32 = new.database().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    assert!(newest >= 1);
    for format in 1..=newest {
        let (fixture, site) = (repository(&format!("tests/fixtures/store-{format}")), Site::new());
        site.adopt_store(format, "");
        for line in fs::read_to_string(fixture.join("answers.jsonl")).unwrap().lines() {
            let Recorded { flags, tool, args, mut answer } = serde_json::from_str(line).unwrap();
            if tool.ends_with("audit.verify") && site.schema.is_some() {
                // `store migrate` has a record too.
                answer["records"] = json!(answer["records"].as_u64().unwrap() + 1);
            }
            let now = site.call(&flags.iter().map(String::as_str).collect::<Vec<_>>(), &tool, args).ok();
            assert!(holds(&now, &answer), "{tool} gave {now}\nand not {answer}");
        }
        let replay = site.line(OPERATOR, "policy replay --since 2020-01-01").ok();
        let with_erased_requests = if format == 1 { json!([]) } else { json!([33]) };
        assert_eq!(replay["undecidable_examples"], with_erased_requests, "{replay}");

        // The number of a deleted subject, and a paused workflow's plan and identity, are kept too.
        assert_eq!(site.task(ALICE, "next"), "task:TASK-003");
        let id = each(&site.line(ALICE, "workflow list").ok(), "id").remove(0);
        site.call(OPERATOR, "workflow.phase.approve", json!({"workflow_id": id, "phase_id": "review"})).ok();
        site.until(&id, "completed");
        let moved = eventually("the subject's status", || {
            site.audit("subject.status").pop().filter(|record| record["seq"].as_u64() > Some(27))
        });
        assert_eq!(moved["identity"]["grant_scope"], "schedule:nightly");
    }
}

#[test]
fn the_migration_seals_the_records_from_before_the_chain_and_verify_says_so() {
    let site = Site::on_sqlite();
    site.write(".animus/state/animus.db", fs::read(repository("tests/fixtures/store-1/animus.db")).unwrap());
    // As format 1 pruned and erased. It left the text in the file's free space.
    let erase = "UPDATE audit SET requests = json_array(printf('%.*c', 9000, 'z')) WHERE seq = 9;
        DELETE FROM audit WHERE seq IN (1, 4); UPDATE audit SET requests = NULL WHERE seq = 9";
    site.database().execute_batch(erase).unwrap();
    let holding_erased_text = || crate::store_files::files_holding(site.root(), &"z".repeat(100));
    assert_eq!(holding_erased_text(), ["animus.db"]);

    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| site.line(ALICE, "subject list").ok());
        }
    });
    let verified = site.line(OPERATOR, "audit verify").ok();
    assert_eq!((&verified["sealed_by_migration"], &verified["records"]), (&json!(25), &json!(29)));
    assert!(site.text(OPERATOR, &["audit", "verify"]).contains("25 records from before the chain"));
    assert_eq!(site.line(OPERATOR, "audit list --user alice --after 0").ok()["records"][0]["seq"], 2);
    site.line(OPERATOR, "audit prune --before 2020-01-01").ok();
    assert!(holding_erased_text().is_empty());

    site.database()
        .execute_batch("DELETE FROM audit WHERE seq = 7; DELETE FROM audit_chain WHERE seq = 7")
        .unwrap();
    site.line(OPERATOR, "audit verify").fails("conflict", "audit record 7 was removed");
}

#[test]
fn the_rule_sets_of_a_format_2_store_still_say_who_could_do_what() {
    let site = Site::new();
    site.adopt_store(2, "");
    let forbidding = site.line(OPERATOR, "policy history").ok()["rule_sets"][1].take();
    assert_eq!(forbidding["changed"], json!([".animus/policies/no-delete.cedar"]));
    let names_the_forbid = |at: &Value| {
        let ways =
            site.call(OPERATOR, "policy.who-can", json!({"action": "animus.subject.delete", "at": at}));
        ways.ok().to_string().contains("no-delete")
    };
    assert!(names_the_forbid(&forbidding["from"]));
    assert!(!names_the_forbid(&forbidding["until"]));
}

/// Makes the one hold of the format-2 fixture a denial of this moment, and adds an approval that was used.
fn answered_holds() -> String {
    let answered = |decision| {
        let answer = format!(r#""answer":{{"decision":"{decision}"}}"#);
        let time = format!(r#""answered_at":"{:.3}""#, jiff::Timestamp::now());
        format!(
            r#"replace(replace(replace(record, '"pending"', '"answered"'), '"answer":null', '{answer}'), '"answered_at":null', '{time}')"#
        )
    };
    format!(
        "INSERT INTO interactions (id, tenant, status, record)
         SELECT 'int-used', tenant, 'answered', replace({}, id, 'int-used') FROM interactions WHERE call IS NOT NULL;
         UPDATE interactions SET status = 'answered', record = {} WHERE call IS NOT NULL",
        answered("allow"),
        answered("deny")
    )
}

fn format_2_holds_still_count(site: &Site) {
    assert_eq!(site.line(OPERATOR, "interactions show int-used").ok()["state"], "used");
    let alice = ["--actor-json", r#"{"user_id":"alice","tenant_id":"acme","claims":["c"]}"#];
    site.line(&alice, "subject update TASK-001 --title held --hop reviewer").denied_by("refused-by-a-person");
}

#[test]
fn a_format_2_approval_that_was_used_says_so_and_a_denial_still_holds() {
    format_2_holds_still_count(Site::new().adopt_store(2, &answered_holds()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_format_2_database_is_upgraded_with_its_holds() {
    let (server, old) = (Postgres::start(), Site::on_sqlite());
    old.adopt_store(2, "");
    let site = Site::on_postgres(&server.url());
    site.sql(&fs::read_to_string(repository("src/store/migrations/postgres-2.sql")).unwrap());
    let [call, record] = ["call", "record"].map(|column| {
        old.query(&format!("SELECT {column} FROM interactions WHERE call IS NOT NULL")).unwrap()
    });
    let id = serde_json::from_str::<Value>(&record).unwrap()["id"].take();
    site.sql(&format!(
        "UPDATE store_format SET number = 2;
         INSERT INTO interactions (id, tenant, status, call, record) VALUES ('{}', 'acme', 'pending', '{call}', '{record}');
         {}",
        id.as_str().unwrap(),
        answered_holds()
    ));
    site.task(ALICE, "first");
    format_2_holds_still_count(&site);
    assert_eq!(site.number("SELECT number FROM store_format"), 3);
}
