//! The console.

use std::process::Command;

use super::*;
use crate::history::edit;
use crate::hosting::{Program, identity_provider};
use crate::upstream::credentials::service::Service;
use crate::upstream::credentials::{claims_of, with_stdin};
use crate::upstream::mock::Mock;

#[test]
fn the_local_console_is_entered_once_and_takes_only_its_own_forms() {
    let site = assistant("");
    let (id, bobs) = (hold(&site), ask(&site, BOB, "?"));
    site.line(AGENT, "console").denied_by("only-in-person");
    let mut console = Program::start(&mut site.command(ALICE, &["console", "--json"]));
    let said: Value = serde_json::from_str(&console.says("")).unwrap();
    let link = said["data"]["url"].as_str().unwrap();
    let origin = link.split("/console").next().unwrap();
    let client =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let page = format!("{origin}/console/interactions/{id}");
    assert_eq!(client.get(&page).answer().status, 401);
    assert_eq!(client.get(format!("{link}0")).answer().status, 403);
    let entered = client.get(link).answer();
    assert!(entered.header("Set-Cookie").contains("HttpOnly; SameSite=Lax"));
    assert_eq!(client.get(link).answer().status, 403);

    let cookie = entered.header("Set-Cookie").split(';').next().unwrap();
    let get = |url: &str| client.get(url).header("Cookie", cookie);
    assert_eq!(get(&format!("{origin}/console/interactions/{bobs}")).answer().status, 404);
    assert_eq!(get(&page).header("Host", "rebound.example").answer().status, 403);
    let shown = get(&page).answer();
    assert!(shown.header("Content-Security-Policy").starts_with("default-src 'none'"));
    let token = shown.text.split(r#"name="csrf" value=""#).nth(1).unwrap().split('"').next().unwrap();
    let post = |origin: &str, token: &str| {
        let request = client.post(&page).header("Cookie", cookie).header("Origin", origin);
        request.body(format!("csrf={token}&decision=allow")).answer().status
    };
    assert_eq!(
        [post("https://other.example", token), post("null", token), post(origin, ""), post(origin, "0")],
        [403; 4]
    );
    send(&site, AGENT).denied_by(ASKS);
    assert_eq!([post(origin, token), post(origin, token)], [303; 2]);
    assert!(get(&page).answer().text.contains("may now be made once, exactly as shown, until"));
    send(&site, AGENT).ok();
    let used = get(&page).answer().text;
    assert!(used.contains("Allowed by") && used.contains("The call was made.") && !used.contains("may now"));

    let late =
        site.call(ALICE, "agent.ask", json!({"question": "Late?", "timeout_secs": 1})).err("unavailable");
    let last = &late["details"]["interaction_id"];
    let expired = get(&format!("{origin}/console/interactions/{}", last.as_str().unwrap())).answer();
    assert!(expired.text.contains("Nobody answered in time") && !expired.text.contains(r#"id="answer""#));
}

const ENVIRONMENT: [&str; 2] = ["env", "SECRET=open sesame: 100%"];

/// Gives the site a console, and an upstream `notes` that people connect with these scopes. ID tokens
/// lack the claim that names the user in access tokens.
fn serve_console(site: Site, issuer: &str, service: &Service, scopes: &[&str]) -> Served {
    let address = format!("127.0.0.1:{}", free_port());
    let origin = format!("http://{address}");
    let keyed = service.entry(json!({"kind": "secret"}), json!({})).to_string();
    edit(&site, "upstreams:\n", &format!("upstreams:\n  notes: {keyed}\n"));
    with_stdin(site.command(OPERATOR, &["upstream", "pin", "notes", "--credential", "-"]), "for-pinning")
        .ok();
    let credential = json!({
        "kind": "oauth", "issuer": issuer, "client_id": "notes", "client_secret": "${SECRET}",
        "resource": "https://upstream.example.com/mcp", "scopes": scopes,
    });
    edit(&site, &keyed, &service.entry(credential, json!({})).to_string());
    let http = json!({"resource": format!("{origin}/mcp"), "issuer": issuer, "identity": {"user": "uid", "tenant": "org", "agent": "client_id"}});
    let console = json!({"url": origin, "client_id": "console", "client_secret": "${SECRET}", "identity": {"tenant": "org"}});
    add_settings(&site, &format!("http: {http}\nconsole: {console}"));
    site.policy(
        r#"@id("notes") permit (principal, action in Action::"notes", resource);
           @id("ask-first") @reason("This needs your approval.")
           forbid (principal, action in [Action::"office.send_money", Action::"notes.note", Action::"animus.subject.create"], resource)
           unless { context has approval };"#,
    );
    Served::launch(&ENVIRONMENT, site.into(), Key::new("unused").into(), &["--http", &address])
}

#[test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/node"]
fn on_a_desktop_and_a_phone_the_console_tells_the_truth_and_loses_nothing() {
    let ((_provider, issuer), service, site) = (identity_provider(), Service::start(), assistant(""));
    edit(
        &site,
        "upstreams:\n",
        &format!("upstreams:\n  mock: {}\n", Mock::new([]).entry(json!({"shared": true}))),
    );
    site.line(OPERATOR, "upstream pin mock").ok();
    site.write(
        ".animus/policies/mock.cedar",
        r#"@id("mock") permit (principal, action in Action::"mock", resource);
           @id("no-looking") @reason("Nobody looks here.") forbid (principal, action == Action::"mock.look", resource);"#,
    );
    let served = serve_console(site, &issuer, &service, &["mcp"]);
    let mut node = Command::new("node");
    let mut script =
        Program::start(node.arg(repository("tests/node/console-truths.mjs")).args([&served.base, &issuer]));
    loop {
        match Vec::from_iter(script.says("need ").split(' '))[..] {
            ["lapse", id] => served.site.sql(&format!(
                r#"UPDATE interactions SET record = replace(record, '"answered_at":"20', '"answered_at":"19') WHERE id = '{id}'"#
            )),
            ["stop"] => served.terminate(),
            _ => break,
        }
        script.tell("done");
    }
}

/// `SCREENSHOTS` names a folder for a picture of each page.
#[test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/node"]
fn a_person_signs_in_decides_and_connects_in_a_browser() {
    let ((_provider, issuer), service) = (identity_provider(), Service::start());
    let served = serve_console(assistant(""), &issuer, &service, &["mcp", "offline_access"]);
    let replica =
        Served::launch(&ENVIRONMENT, served.site.clone(), served.key.clone(), &["--http", "localhost:0"]);
    let status = Command::new("node")
        .arg(repository("tests/node/console.mjs"))
        .args([&served.base, &issuer, &replica.base])
        .status()
        .unwrap();
    assert!(status.success(), "{}", served.site.read("server.log"));
    let sent = json!(outbox(&served.site)).to_string();
    assert_eq!(
        [sent.matches("eve@stranger.example").count(), sent.matches("mallory").count()],
        [1, 0],
        "{sent}"
    );
    let tokens = Vec::from_iter(service.calls().into_iter().map(|call| call.bearer));
    assert!(tokens.iter().all(|token| claims_of(token)["sub"] == "alice"));
    assert_ne!(tokens.first(), tokens.last(), "the token was refreshed");
}

#[test]
#[ignore = "needs Firefox, Node.js and `npm ci` in tests/node"]
fn a_person_allows_a_call_in_firefox() {
    let site = assistant("");
    hold(&site);
    let mut console = Program::start(&mut site.command(ALICE, &["console", "--json"]));
    let said: Value = serde_json::from_str(&console.says("")).unwrap();
    let mut node = Command::new("node");
    assert!(
        node.arg(repository("tests/node/firefox.mjs"))
            .arg(said["data"]["url"].as_str().unwrap())
            .status()
            .unwrap()
            .success()
    );
    send(&site, AGENT).ok();
}
