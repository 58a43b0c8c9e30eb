//! No check passes on nothing, examples are real calls, and a suggested policy only narrows.

use serde_json::{Value, json};

use super::{find, report};
use crate::support::*;
use crate::upstream::mock::{Mock, tool};

const NO_DOTENV: &str = r#"@id("no-dotenv") forbid (principal, action in Action::"upstream-tool", resource)
when { context has path && context.path.name like ".env*" };"#;

fn files(settings: Value) -> Site {
    let path = json!({"path": {"type": "string"}, "score": {"type": "number"}, "mode": {"enum": ["a", "b"], "type": "string"}});
    Mock::new([tool("read_file", path.clone()), tool("write_file", path)]).site(settings)
}

fn declared() -> Value {
    json!({"paths": {"base": "{partition_dir}", "arguments": ["path"]}})
}

fn validation(site: &Site) -> String {
    site.line(OPERATOR, "policy validate").0.unwrap_or_else(|error| error).to_string()
}

/// Runs each command in the output, as a person would.
fn run_examples(site: &Site, output: &Value) -> usize {
    match output {
        Value::Object(members) if members.contains_key("command") && members.contains_key("test") => {
            let line = members["command"].as_str().unwrap().replacen("animus", "\"$0\"", 1);
            let mut shell = std::process::Command::new("sh");
            let ran = shell
                .args(["-c", &line])
                .arg(binary())
                .current_dir(site.root())
                .envs(site.environment())
                .output()
                .unwrap();
            assert!(ran.status.success(), "{line}: {ran:?}");
            1
        }
        Value::Object(members) => members.values().map(|it| run_examples(site, it)).sum(),
        Value::Array(items) => items.iter().map(|it| run_examples(site, it)).sum(),
        _ => 0,
    }
}

#[test]
#[ignore = "needs cvc5"]
fn a_path_rule_over_undeclared_paths_is_a_warning_and_a_vacuous_invariant() {
    let site = files(json!({"paths": {"arguments": ["answer"]}}));
    site.write(".animus/policies/env.cedar", NO_DOTENV).write(".animus/invariants/env.cedar", NO_DOTENV);
    assert!(validation(&site).contains("never sees `path` of mock.read_file"));
    let proofs = report(site.line(OPERATOR, "policy prove"), "conflict");
    assert_eq!(find(&proofs["invariants"], "id", "no-dotenv")["status"], "vacuous");
}

#[test]
#[ignore = "needs cvc5"]
fn a_difference_is_a_screen_with_a_call_that_gives_the_stated_answer() {
    let site = files(declared());
    let base = site.read(".animus/policies/site.cedar");
    let with = |condition: &str| format!("{base}{}", NO_DOTENV.replace(r#"name like ".env*""#, condition));
    site.policy(&with(r#"name == ".env""#)).write("tighter/site.cedar", with(r#"segments.contains(".env")"#));
    site.line(OPERATOR, "policy diff . tighter --fail-on-wider").ok();
    site.write("looser/site.cedar", with(r#"name == ".envrc""#));
    assert_eq!(run_examples(&site, &site.line(OPERATOR, "policy diff . looser").ok()), 4);
    let text = site.text(OPERATOR, &["policy", "diff", ".", "looser"]);
    assert!(
        text.starts_with("More may be allowed")
            && text.contains("mock.read_file, mock.write_file: both")
            && text.lines().count() <= 40,
        "{text}"
    );
    assert!(site.text(OPERATOR, &["policy", "diff", ".", "looser", "--markdown"]).starts_with("### More"));
    site.write(".animus/invariants/env.cedar", NO_DOTENV);
    assert_eq!(run_examples(&site, &report(site.line(OPERATOR, "policy prove"), "conflict")), 1);
}

#[test]
#[ignore = "needs cvc5"]
fn widening_or_removing_a_setting_of_the_examples_fails_the_check() {
    let settings = [
        ("assistant", "tools: [office.read_inbox]", "tools: [office.write_notes]"),
        ("assistant", r#""*.acme.example""#, r#""*.example""#),
        ("assistant", "[to, cc, bcc]", "[to, cc]"),
        ("assistant", "in_text: [body]", "in_text: []"),
        ("assistant", "[office.send_email, office.send_money]", "[office.send_money]"),
        ("assistant", "per: account, window: 1d", "per: account, window: 1s"),
        ("cookbook", "read: [read_file]", "read: [read_file, write_file]"),
        ("cookbook", r#"base: "{partition_dir}", "#, ""),
        ("crm", "fields: [credit]", "fields: []"),
        ("crm", "[acme, globex]", "[acme, globex, initech]"),
        ("crm", "facts.yaml", "other.yaml"),
    ];
    for (example, old, new) in settings {
        let (site, weaker) = (Site::of_example(example), Site::of_example(example));
        crate::history::edit(&weaker, old, new);
        site.run(OPERATOR, &["policy", "diff", ".", weaker.root().to_str().unwrap(), "--fail-on-wider"])
            .fails("conflict", "wider");
    }
}

/// The examples' own cases are the calls that are tried.
#[test]
#[ignore = "needs cvc5"]
fn wherever_dropping_a_forbid_or_a_condition_allows_a_call_the_check_fails() {
    let mut caught = 0;
    for example in ["assistant", "cookbook", "crm", "filesystem"] {
        let site = Site::of_example(example);
        let files = std::fs::read_dir(site.path(".animus/policies")).unwrap().flatten();
        for file in files
            .map(|it| format!(".animus/policies/{}", it.file_name().display()))
            .filter(|it| it.ends_with(".cedar"))
        {
            let policies: cedar_policy::PolicySet = site.read(&file).parse().unwrap();
            let policies = Vec::from_iter(policies.policies().map(|policy| policy.to_json().unwrap()));
            for place in 0..policies.len() {
                let mut weakened = policies.clone();
                match weakened[place]["effect"] == "forbid" {
                    true => drop(weakened.remove(place)),
                    false if weakened[place]["conditions"] == json!([]) => continue,
                    false => weakened[place]["conditions"] = json!([]),
                }
                let text = weakened
                    .into_iter()
                    .map(|it| cedar_policy::Policy::from_json(None, it).unwrap().to_cedar().unwrap() + "\n");
                let weaker = Site::of_example(example);
                let tried = weaker
                    .write(&file, String::from_iter(text))
                    .line(OPERATOR, "policy test")
                    .0
                    .unwrap_or_else(|it| it);
                if tried.to_string().contains(r#""got":"allow""#) {
                    let diff = site.run(
                        OPERATOR,
                        &["policy", "diff", ".", weaker.root().to_str().unwrap(), "--fail-on-wider"],
                    );
                    run_examples(&site, &report(diff, "conflict"));
                    caught += 1;
                }
            }
        }
    }
    assert!(caught >= 15, "{caught}");
}

#[test]
fn the_cookbook_shows_the_recipes_that_are_tested() {
    let (site, page) = (
        Site::of_example("cookbook"),
        std::fs::read_to_string(repository("docs/policies/cookbook.md")).unwrap(),
    );
    site.line(OPERATOR, "policy validate --strict").ok();
    site.line(OPERATOR, "policy test --strict").ok();
    let recipes =
        Vec::from_iter(page.split("```cedar\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    assert_eq!(recipes.len(), 9);
    for recipe in recipes {
        assert_eq!(
            site.read(&format!(".animus/policies/{}.cedar", recipe.split('"').nth(1).unwrap())),
            recipe
        );
    }
}

#[test]
fn what_misses_its_plain_meaning_is_a_warning_and_an_error_has_its_hint() {
    let site = files(declared());
    let on_read = |condition: &str| {
        format!(
            r#"@id("a") forbid (principal, action == Action::"mock.read_file", resource) when {{ {condition} }};"#
        )
    };
    let held = on_read("!(context has approval)")
        + r#"@id("b") permit (principal, action == Action::"mock.read_file", resource);"#;
    let policies = [
        (on_read(r#"context has path && context.path.relative like "**/.env""#), "misses"),
        (on_read(r#"context.input has path && context.input.path like "~/.ssh/*""#), "other spellings"),
        (on_read(r#"context.input has score && context.input.score > decimal("0.7")"#), "greaterThan"),
        (on_read(r#"context has path && context.path.name.endsWith(".pem")"#), "`like`"),
        (held, "does not end a hold"),
    ];
    for (policy, said) in policies {
        let found = validation(site.write(".animus/policies/a.cedar", policy));
        assert!(found.contains(said), "{found}");
    }
    let site = Site::new();
    let settings = [
        ("{command: npx -y server, shared: true}", "put the rest in `args`"),
        ("{command: a, shared: true, paths: {base: ~/code, arguments: []}}", "write the whole path"),
        (r#"{command: a, shared: true, destinations: {known: ["http://host/*"]}}"#, "write the host alone"),
        ("\n  command: a", "gate.yaml:"),
    ];
    for (entry, said) in settings {
        let found = validation(site.write(".animus/gate.yaml", format!("upstreams:\n  a: {entry}")));
        assert!(found.contains(said), "{found}");
    }
}

#[test]
fn a_file_that_is_not_loaded_stops_calls() {
    for stray in [".animus/policies/deny.cedar.txt", ".animus/deny.cedar", ".animus/gate.yml"] {
        let site = Site::new();
        site.write(stray, "forbid (principal, action, resource);")
            .line(ALICE, "subject list")
            .err("unavailable");
        site.line(OPERATOR, "subject list").fails("unavailable", stray);
    }
}

#[test]
fn replay_works_paths_out_again_and_says_why_it_cannot_decide() {
    let site = files(json!({}));
    for path in ["a/../.env".to_owned(), "notes".to_owned(), "x".repeat(5000)] {
        site.call(ALICE, "mock.read_file", json!({"path": path})).ok();
    }
    let mut settings: Value = serde_json::from_str(&site.read(".animus/gate.yaml")).unwrap();
    settings["upstreams"]["mock"]["paths"] = declared()["paths"].take();
    site.write(".animus/gate.yaml", settings.to_string()).write(".animus/policies/env.cedar", NO_DOTENV);
    let replay = site.line(OPERATOR, "policy replay").ok();
    assert_eq!((&replay["flipped"], &replay["undecidable"]), (&json!(1), &json!(1)), "{replay}");
    assert!(replay["undecidable_because"].to_string().contains("hash"), "{replay}");
}

#[test]
#[ignore = "needs cvc5"]
fn a_suggestion_validates_passes_its_tests_flips_nothing_and_is_narrower() {
    let site = files(declared());
    let ask = r#"@id("ask") forbid (principal, action == Action::"mock.write_file", resource) unless { context has approval };
        @id("own-tools") permit (principal, action in Action::"animus.client", resource);"#;
    site.write(".animus/policies/more.cedar", format!("{NO_DOTENV}{ask}"));
    let read = |path: &str| site.call(ALICE, "mock.read_file", json!({"path": path, "mode": "a"}));
    let odd = "we\"ird*\\ };/a";
    ["src/main.rs", "README.md", odd].into_iter().for_each(|path| drop(read(path).ok()));
    read("secrets/.env").denied_by("no-dotenv");
    let write = || site.call(ALICE, "mock.write_file", json!({"path": "src/lib.rs"}));
    let held = write().denied_by("ask")["details"]["interaction_id"].take();
    site.call(ALICE, "interactions.answer", json!({"id": held, "decision": "allow"})).ok();
    write().ok();
    site.call(ALICE, "client.shell", json!({"command": "cargo test && git status"})).ok();
    site.call(ALICE, "client.read", json!({"paths": [site.path("src/main.rs")]})).ok();

    site.line(OPERATOR, "policy suggest --out .animus/policies/more").err("invalid_input");
    assert_eq!(site.line(OPERATOR, "policy suggest --since 7d --out next").ok()["calls"], 6);
    assert!(!site.read("next/suggested.cedar").contains("secrets"));
    site.line(OPERATOR, "policy validate --policies next").ok();
    assert_eq!(site.line(OPERATOR, "policy replay --policies next").ok()["flipped"], 0);
    let diff = site.line(OPERATOR, "policy diff . next --fail-on-wider").ok();
    assert_eq!(find(&diff["actions"], "action", "mock.read_file")["change"], "narrower");
    site.line(OPERATOR, "policy apply next").ok();
    read("src/other.rs").ok();
    read("we\"ird-and-more\\ };/a").denied_by("suggested-mock.read_file-path");
    write().denied_by("ask");
    site.call(ALICE, "client.shell", json!({"command": "curl x"})).err("forbidden");
}

#[test]
fn a_time_that_cannot_be_read_denies_whatever_a_policy_does_with_it() {
    let site = Mock::new([tool("book", json!({"start": {"type": "string", "format": "date-time"}}))])
        .site(json!({}));
    for test in ["==", "<"] {
        site.write(".animus/policies/times.cedar", format!(
            r#"@id("when") forbid (principal, action == Action::"mock.book", resource) when {{ context.times has start && context.times.start {test} datetime("2030-01-01") }};"#
        ));
        site.call(ALICE, "mock.book", json!({"start": "2031-01-01T00:00:00Z"})).ok();
        site.call(ALICE, "mock.book", json!({"start": "1 January 2030"}))
            .fails("forbidden", "unreadable time in context.times.start");
    }
}
