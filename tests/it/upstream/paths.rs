use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use super::mock::{Mock, tool};
use super::*;

pub const NO_DOTENV: &str = r#"
@id("no-dotenv") forbid(principal, action in Action::"upstream-tool", resource)
when { context has path && (context.path.segments.contains(".env") || context.path.relative == "caf\u{e9}/menu") };
"#;

/// With Alice's folder, which holds `.env`, `docs/` and some links.
pub fn files() -> (Mock, Site, PathBuf) {
    let (text, texts) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
    let edits = json!({"type": "array", "items": {"type": "object", "properties": {"file": text}}});
    let mock = Mock::new([tool("open", json!({"path": text, "paths": texts, "edits": edits}))]);
    let site = mock
        .site(json!({"paths": {"base": "{partition_dir}", "arguments": ["path", "paths", "edits.file"]}}));
    restrict(&site, NO_DOTENV);
    let folder = PathBuf::from(seen(site.call(ALICE, "mock.look", json!({})))["folder"].as_str().unwrap());
    std::fs::create_dir_all(folder.join("docs/deep")).unwrap();
    std::fs::write(folder.join(".env"), "secret").unwrap();
    for (link, target) in [
        ("alias", ".env"),
        ("docs/chain", "../alias"),
        ("shortcut", "docs/deep"),
        ("dangling", "docs/.env"),
        ("e\u{301}", ".env"),
        ("out", ".."),
        ("loop", "loop"),
    ] {
        symlink(target, folder.join(link)).unwrap();
    }
    symlink(folder.join(".env"), folder.join("absolute")).unwrap();
    mock.state.lock().received.clear();
    (mock, site, folder)
}

#[test]
fn one_forbid_covers_every_spelling_of_a_path_in_every_argument() {
    let (mock, site, folder) = files();
    let client = Client::start(&site, ALICE);
    let whole = format!("{}/docs/../.env", folder.display());
    let spellings =
        [".env", "./.env", ".env/", ".env/.", "docs/../.env", "absent/../.env", "docs//..//.env", &whole];
    let links = ["alias", "alias/", "docs/chain", "absolute", "dangling", "shortcut/../../.env", "\u{e9}"];
    for path in spellings.into_iter().chain(links).chain(["cafe\u{301}/menu"]) {
        println!("{path}");
        for arguments in [
            json!({"path": path}),
            json!({"paths": ["a", path, "b"]}),
            json!({"path": "a", "edits": [{"file": path}]}),
        ] {
            ask(&client, "mock.open", arguments).denied_by("no-dotenv");
        }
    }
    assert_eq!(mock.calls().len(), 0);
}

#[test]
fn a_path_outside_the_base_is_refused() {
    let (mock, site, folder) = files();
    let client = Client::start(&site, ALICE);
    let (sibling, config) = (format!("{}x/a", folder.display()), site.path(".animus/gate.yaml"));
    for path in ["..", "../operator", "docs/../../x", "out/operator", &sibling, config.to_str().unwrap()] {
        ask(&client, "mock.open", json!({"path": path})).fails("invalid_input", "outside its base folder");
    }
    ask(&client, "mock.open", json!({"path": "~/x"})).fails("invalid_input", "`~`");
    ask(&client, "mock.open", json!({"path": ".env\0"})).fails("invalid_input", "NUL");
    ask(&client, "mock.open", json!({"path": "loop"})).fails("invalid_input", "40 links");
    ask(&client, "mock.open", json!({"paths": vec!["a"; 257]})).fails("invalid_input", "256 paths");
    site.call(BOB, "mock.open", json!({"path": folder.join("docs")})).fails("invalid_input", "outside");
    assert_eq!(mock.calls().len(), 0);
}

#[test]
fn the_resolved_path_is_what_is_sent() {
    let (_mock, site, folder) = files();
    let sent =
        seen(site.call(ALICE, "mock.open", json!({"path": "shortcut/../new/", "paths": [".", "o\u{308}"]})));
    assert_eq!(
        sent["arguments"],
        json!({"path": folder.join("docs/new"), "paths": [folder, folder.join("\u{f6}")]})
    );
}

#[test]
fn a_link_made_while_a_call_waits_its_turn_stops_the_call() {
    let (mock, site, folder) = files();
    let paths = json!({"base": "{partition_dir}", "arguments": ["path"]});
    configure(&site, json!({"mock": mock.entry(json!({"serial": true, "paths": paths}))}));
    let turn = std::fs::File::create(folder.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| site.call(ALICE, "mock.open", json!({"path": "later"})));
        // The kernel lists a process that waits for a lock with `->`, and the file by its inode.
        let inode = format!(":{} ", std::os::unix::fs::MetadataExt::ino(&turn.metadata().unwrap()));
        let waits = |line: &str| line.contains("->") && line.contains(&inode);
        eventually("the call to wait", || {
            std::fs::read_to_string("/proc/locks").unwrap().lines().any(waits).then_some(())
        });
        symlink(".env", folder.join("later")).unwrap();
        turn.unlock().unwrap();
        call.join().unwrap().denied_by("no-dotenv");
    });
    assert_eq!(mock.calls().len(), 0);
}

#[test]
fn a_misspelt_path_argument_stops_the_upstream() {
    let (mock, site, _) = files();
    configure(
        &site,
        json!({"mock": mock.entry(json!({"paths": {"base": "{partition_dir}", "arguments": ["pth"]}}))}),
    );
    site.call(OPERATOR, "mock.open", json!({"path": ".env"})).fails("unavailable", "`pth`");
    site.line(OPERATOR, "upstream pin").fails("conflict", "`pth`");
}

#[test]
fn the_default_of_a_declared_path_is_decided_resolved_and_sent() {
    let flag = json!({"type": "boolean", "default": true});
    let options =
        json!({"properties": {"log": {"type": "string"}, "force": flag}, "default": {"log": "./log"}});
    let mock = Mock::new([
        tool("list", json!({"path": {"type": "string", "default": "docs/.."}, "all": flag})),
        tool("find", json!({"path": {"type": ["string", "array"], "default": ["src/"]}, "options": options})),
        tool("load", json!({"path": {"type": ["string", "null"], "default": ".env"}})),
    ]);
    let site = mock.site(json!({"paths": {"base": "{partition_dir}", "arguments": ["path", "options.log"]}}));
    restrict(&site, NO_DOTENV);
    let client = Client::start(&site, ALICE);
    let listed = seen(ask(&client, "mock.list", json!({})));
    let folder = PathBuf::from(listed["folder"].as_str().unwrap());
    assert_eq!(listed["arguments"], json!({"path": folder}));
    assert_eq!(
        seen(ask(&client, "mock.find", json!({})))["arguments"],
        json!({"path": [folder.join("src")], "options": {"log": folder.join("log")}})
    );

    // A server may read a null as the default.
    for arguments in [json!({}), json!({"path": null})] {
        ask(&client, "mock.load", arguments).denied_by("no-dotenv");
    }
    site.policy(PERMIT_UPSTREAMS);
    assert_eq!(
        seen(site.call(ALICE, "mock.load", json!({"path": null})))["arguments"],
        json!({"path": null})
    );
}
