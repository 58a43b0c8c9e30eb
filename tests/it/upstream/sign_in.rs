//! Remote servers that are added with only their URL.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};

use super::import::Stopped;
use super::*;
use crate::hosting::{Program, identity_provider};
use crate::http::served::{RUNTIME, Sending};

/// Follows each link that the command shows.
fn add(site: &Site, url: &str) {
    let mut add = site.command(OPERATOR, &["upstream", "add", "demo", url]);
    let mut add = Stopped(add.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let said = BufReader::new(add.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    for link in said.inspect(|line| println!("{line}")).filter(|line| line.starts_with("http")) {
        assert!(
            Command::new("curl")
                .args(["-sfL", "-b", "", "--noproxy", "*", &link])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    assert!(add.0.wait().unwrap().success());
    site.write(
        ".animus/policies/imported-demo.cedar",
        r#"permit (principal, action in Action::"demo", resource);"#,
    );
}

fn connect(site: &Site, who: Who, user: &str) {
    let mut console = Program::start(&mut site.command(who, &["console", "--json"]));
    let said: Value = serde_json::from_str(&console.says("")).unwrap();
    let mut node = Command::new("node");
    assert!(
        node.arg(repository("tests/node/connect.mjs"))
            .args([said["data"]["url"].as_str().unwrap(), user])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
#[ignore = "needs Node.js, Chromium and curl"]
fn two_users_connect_to_the_official_example_of_a_protected_server() {
    let (site, [port, issuer]) = (Site::new(), [(); 2].map(|()| free_port()));
    let script =
        "tests/node/node_modules/@modelcontextprotocol/sdk/dist/esm/examples/server/simpleStreamableHttp.js";
    let mut server = Command::new("node");
    server
        .arg(repository(script))
        .arg("--oauth")
        .env("MCP_PORT", port.to_string())
        .env("MCP_AUTH_PORT", issuer.to_string());
    let _server = Stopped(server.stdout(Stdio::null()).spawn().unwrap());
    eventually("the server", || {
        [port, issuer].iter().all(|it| TcpStream::connect(("localhost", *it)).is_ok()).then_some(())
    });
    add(&site, &format!("http://localhost:{port}/mcp"));
    for (who, user) in [(ALICE, "alice"), (BOB, "bob")] {
        let greet = || site.call(who, "demo.greet", json!({"name": user}));
        greet().fails("forbidden", "no credential");
        connect(&site, who, user);
        assert!(greet().ok().to_string().contains(&format!("Hello, {user}")));
    }
}

#[test]
#[ignore = "needs Node.js, Chromium and curl"]
fn users_call_as_themselves_and_an_issuer_that_is_named_later_gets_nothing() {
    let (site, (_provider, issuer)) = (Site::new(), identity_provider());
    let mut server =
        Program::start(Command::new("node").arg(repository("tests/node/protected.mjs")).arg(&issuer));
    add(&site, &server.says("url "));
    connect(&site, ALICE, "alice");
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    server.tell(&format!("http://{}", other.local_addr().unwrap()));
    server.says("changed");
    connect(&site, BOB, "bob");
    for (who, said) in [(ALICE, "You are alice."), (BOB, "You are bob.")] {
        assert!(site.call(who, "demo.whoami", json!({})).ok().to_string().contains(said));
    }
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[test]
#[ignore = "needs network namespaces"]
fn a_far_server_cannot_send_the_gateway_to_a_private_network() {
    crate::support::machine::in_own_network(|| {
        let ([far], near) =
            (crate::run::network::far_listeners([80]), TcpListener::bind("127.0.0.1:0").unwrap());
        let [own, named] = [&far, &near]
            .map(|listener| format!("http://{}", listener.local_addr().unwrap()))
            .map(|url| url.parse::<url::Url>().unwrap().origin().ascii_serialization());
        let origin = own.clone();
        // Each path names the near host at a later step: as its metadata, its issuer, or its token endpoint.
        let answer = move |uri: axum::http::Uri| {
            let server = uri.path().rsplit('/').next().unwrap();
            let metadata = if server == "metadata" { named.clone() } else { format!("{own}/about/{server}") };
            let body = json!({
             "resource": format!("{own}/{server}"), "authorization_servers": [if server == "issuer" { &named } else { &own }],
             "issuer": own, "authorization_endpoint": named, "token_endpoint": named, "code_challenge_methods_supported": ["S256"],
            });
            let is_metadata =
                uri.path().starts_with("/about/") || uri.path() == "/.well-known/oauth-authorization-server";
            let status = if is_metadata { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
            std::future::ready((
                status,
                [("www-authenticate", format!("Bearer resource_metadata=\"{metadata}\""))],
                axum::Json(body),
            ))
        };
        far.set_nonblocking(true).unwrap();
        RUNTIME.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(far).unwrap(), axum::Router::new().fallback(answer))
                .await
        });
        let add = |server| {
            Site::on_sqlite().run(OPERATOR, &["upstream", "add", "far", &format!("{origin}/{server}")])
        };
        add("token").fails("forbidden", "private network");
        add("issuer").fails("invalid_input", "issuer cannot be found");
        add("metadata").fails("forbidden", "private network");
        near.set_nonblocking(true).unwrap();
        assert!(near.accept().is_err());
    });
}

#[test]
#[ignore = "needs Node.js and Chromium"]
fn a_grant_is_refreshed_revoked_and_ended_at_an_issuer_with_habits_of_its_own() {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (issuer, forms) = (
        format!("http://{}", listener.local_addr().unwrap()),
        std::sync::Arc::new(parking_lot::Mutex::new(Vec::new())),
    );
    let (own, kept) = (issuer.clone(), forms.clone());
    let answer = move |uri: axum::http::Uri, form: String| {
        let query = std::collections::HashMap::<_, _>::from_iter(url::form_urlencoded::parse(
            uri.query().unwrap_or_default().as_bytes(),
        ));
        let mut kept = kept.lock();
        let body = match uri.path() {
            "/authorize" => {
                return std::future::ready(
                    Redirect::to(&format!("{}?code=c&state={}", query["redirect_uri"], query["state"]))
                        .into_response(),
                );
            }
            "/token" | "/revoke" if !form.contains("client_secret=s3cret") => {
                json!({"error": "invalid_client"})
            }
            "/token" if form.contains("refresh_token=refresh-2") => json!({"error": "bad_refresh_token"}),
            "/token" | "/revoke" => {
                kept.push(form);
                json!({"access_token": format!("access-{}", kept.len()), "refresh_token": format!("refresh-{}", kept.len()), "expires_in": 2})
            }
            _ => {
                json!({"issuer": own, "authorization_endpoint": format!("{own}/authorize"), "token_endpoint": format!("{own}/token"), "revocation_endpoint": format!("{own}/revoke")})
            }
        };
        std::future::ready(axum::Json(body).into_response())
    };
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let (mut site, service) = (Site::new(), super::credentials::service::Service::start());
    let entry = |credential| json!({"notes": service.entry(credential, json!({"url": format!("{}?key=${{KEY}}", service.url)}))});
    site.variables = vec![("SECRET", "s3cret"), ("KEY", "key-123")];
    configure(&site, entry(json!({"kind": "secret"})));
    super::credentials::with_stdin(
        site.command(OPERATOR, &["upstream", "pin", "notes", "--credential", "-"]),
        "for-pinning",
    )
    .ok();
    configure(
        &site,
        entry(json!({"kind": "oauth", "issuer": issuer, "client_id": "notes", "client_secret": "${SECRET}"})),
    );
    site.policy(PERMIT_UPSTREAMS);
    connect(&site, ALICE, "alice");
    let client = Client::start(&site, ALICE);
    let look = || client.raw("notes.look", json!({})).unwrap().to_string();
    eventually("a call with the second token", || {
        (look().contains("content") && service.last_call().bearer == "access-2").then_some(())
    });
    eventually("the end of the grant", || look().contains("connects their account").then_some(()));
    let calls = service.calls();
    assert!(
        calls.iter().all(|call| call.session == calls[0].session && call.query == "key=key-123"),
        "{calls:?}"
    );

    connect(&site, ALICE, "alice");
    site.line(ALICE, "credential remove --upstream notes").ok();
    assert!(forms.lock().last().unwrap().starts_with("token=refresh-3"), "{forms:?}");
}

#[test]
#[ignore = "needs curl"]
fn an_issuer_that_registers_no_clients_is_given_the_consoles_document() {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (origin, console) =
        (format!("http://{}", listener.local_addr().unwrap()), format!("http://127.0.0.1:{}", free_port()));
    let (own, mock, (asked, questions)) =
        (origin.clone(), super::mock::Mock::new([]), std::sync::mpsc::channel());
    let answer = move |uri: axum::http::Uri, headers: axum::http::HeaderMap, body: String| {
        let query: std::collections::HashMap<_, _> =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        std::future::ready(match uri.path() {
            "/mcp" if !headers.contains_key("authorization") => StatusCode::UNAUTHORIZED.into_response(),
            "/mcp" => axum::Json(mock.respond(&serde_json::from_str(&body).unwrap_or_default(), json!({})).pop()).into_response(),
            "/authorize" => {
                asked.send(query.clone()).unwrap();
                Redirect::to(&format!("{}?code=c&state={}", query["redirect_uri"], query["state"])).into_response()
            }
            "/token" => axum::Json(json!({"access_token": "a-token"})).into_response(),
            path if path.contains("protected-resource") => axum::Json(json!({"resource": own, "authorization_servers": [own]})).into_response(),
            _ => axum::Json(json!({
                "issuer": own, "authorization_endpoint": format!("{own}/authorize"), "token_endpoint": format!("{own}/token"),
                "code_challenge_methods_supported": ["S256"], "client_id_metadata_document_supported": true,
            }))
            .into_response(),
        })
    };
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let (site, url) = (Site::new(), format!("{origin}/mcp"));
    site.run(OPERATOR, &["upstream", "add", "demo", &url]).fails("invalid_input", "registers no clients");

    let key = crate::http::issuer::Key::new("first");
    let site = crate::http::served::configured(&key, json!({}));
    let settings = json!({"url": console, "client_id": "console"});
    site.write(".animus/gate.yaml", format!("{}\nconsole: {settings}\n", site.read(".animus/gate.yaml")));
    let served =
        crate::http::served::Served::launch(&["env"], site.into(), key.into(), &["--http", &console[7..]]);
    add(&served.site, &url);
    let asked = questions.recv().unwrap();
    let document = served
        .request(reqwest::Method::GET, asked["client_id"].strip_prefix(&console).unwrap())
        .answer()
        .json();
    let redirects = [&*console, "http://127.0.0.1"]
        .map(|origin| json!(format!("{origin}/console/connections/demo/callback")));
    assert!(
        redirects.iter().all(|it| document["redirect_uris"].as_array().unwrap().contains(it)),
        "{document}"
    );
    assert_eq!((&document["client_id"], &asked["resource"]), (&json!(asked["client_id"]), &origin));
}
