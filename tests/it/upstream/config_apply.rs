use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::mock::Mock;
use super::*;

const FILES: [&str; 3] = [".animus/gate.yaml", ".animus/upstreams.lock", ".animus/policies/site.cedar"];

/// A project whose policy is valid only with its own settings and pins.
fn naming(mock: &Mock, name: &str) -> Site {
    let site = pinned(json!({name: mock.entry(json!({}))}));
    site.policy(&format!(r#"permit(principal, action == Action::"{name}.look", resource);"#));
    site
}

fn apply(site: &Site, folder: &std::path::Path) -> Outcome {
    site.run(OPERATOR, &["config", "apply", folder.to_str().unwrap()])
}

#[test]
fn settings_pins_and_policies_are_swapped_as_one_and_back() {
    let mock = Mock::new([]);
    let (site, next) = (naming(&mock, "old"), naming(&mock, "new"));
    let (before, is_done) = (FILES.map(|file| site.read(file)), AtomicBool::new(false));
    let mut wire = Wire::start(&site, ALICE);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ends = set_when_dropped(&is_done);
            apply(&site, next.root()).ok();
            site.call(ALICE, "new.look", json!({})).ok();
            site.line(OPERATOR, "policy validate").ok();
            apply(&site, &site.path(".animus/config.previous")).ok();
        });
        // A mix of the two would not validate, and every call would fail.
        while !is_done.load(Ordering::SeqCst) {
            wire.call("subject.list", json!({})).ok();
        }
    });
    assert_eq!(FILES.map(|file| site.read(file)), before);
}

fn set_when_dropped(flag: &AtomicBool) -> impl Drop {
    struct Sets<'a>(&'a AtomicBool);
    impl Drop for Sets<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    Sets(flag)
}

#[test]
fn nothing_changes_unless_all_of_it_is_sound() {
    let mock = Mock::new([]);
    let site = naming(&mock, "old");
    let before = FILES.map(|file| site.read(file));
    let failing = "actors: {a: {user_id: a}}\ncases: [{name: n, tools: [new.say], expect: {a: allow}}]";
    let faults = [
        (FILES[0], "upstreams: {new: {}}"),
        (FILES[1], "{"),
        (FILES[2], &before[2]),
        (".animus/policies/a.yaml", failing),
    ];
    for (file, text) in faults {
        let next = naming(&mock, "new");
        apply(&site, next.write(file, text).root()).0.unwrap_err();
        assert_eq!(FILES.map(|file| site.read(file)), before, "{file}");
    }
    apply(&site, &site.path(".animus/policies")).fails("invalid_input", "holds no gate.yaml");
}

#[test]
fn after_an_apply_that_was_cut_off_nothing_is_decided_until_the_next() {
    let mock = Mock::new([]);
    let (site, next) = (naming(&mock, "old"), naming(&mock, "new"));
    apply(&site, next.root()).ok();
    site.write(".animus/applying", "");
    site.call(ALICE, "new.look", json!({})).err("unavailable");
    site.line(OPERATOR, "subject list").fails("unavailable", "run it again");
    apply(&site, &site.path(".animus/config.previous")).ok();
    site.call(ALICE, "old.look", json!({})).ok();
}
