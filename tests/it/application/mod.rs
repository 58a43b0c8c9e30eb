//! Policies on the application's data.

mod facts;
mod results;
mod rules;

pub use rules::cases;
use serde_json::json;

use crate::history::replicas;
use crate::support::*;

#[test]
#[ignore = "needs Node.js and Python"]
fn the_official_client_gets_each_users_own_rows_and_fields_from_either_replica() {
    let servers = replicas(Site::of_example("crm"), json!({}));
    let search = |replica: usize, user| {
        let mut node = std::process::Command::new("node");
        let output = node
            .arg(repository("tests/node/crm.mjs"))
            .args([format!("{}/mcp", servers[replica].base), servers[0].token(user)])
            .output()
            .unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))["customers"].take()
    };
    assert_eq!(search(0, "alice"), json!([{"id": 1, "name": "Northwind", "region": "eu"}]));
    assert_eq!(search(1, "bob"), json!([{"id": 2, "name": "Contoso", "region": "us", "credit": 4000}]));
    let site = &servers[0].site;
    site.write(".animus/facts.yaml", site.read(".animus/facts.yaml").replacen("region: eu", "region: us", 1));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(
        (0..2)
            .all(|replica| search(replica, "alice") == json!([{"id": 2, "name": "Contoso", "region": "us"}]))
    );
}

#[test]
#[ignore = "needs cvc5 and Python"]
fn the_crm_example_passes_every_review_and_shows_a_widening() {
    let site = Site::of_example("crm");
    site.call(ALICE, "crm.search", json!({})).ok();
    for line in [
        "policy validate --strict",
        "policy test --strict",
        "policy replay --fail-on-flip",
        "policy who-can crm.see.Customer",
        "policy report --out r.html --skip-proofs",
    ] {
        site.line(OPERATOR, line).ok();
    }
    let proved = site.line(OPERATOR, "policy prove").ok();
    assert!(
        proved["outside"].to_string().contains("`responders`")
            && proved.to_string().contains("tenants-of-crm"),
        "{proved}"
    );
    site.write(
        "wider/crm.cedar",
        site.read(".animus/policies/crm.cedar").replace("== \"credit\"", "== \"debt\""),
    );
    site.line(OPERATOR, "policy diff . wider --fail-on-wider").fails("conflict", "crm.see.Customer");
    site.line(OPERATOR, "policy prove --policies wider").fails("conflict", "no-credit-without-a-manager");
    site.call(&["--actor-json", r#"{"user_id":"a","tenant_id":"initech"}"#], "crm.search", json!({}))
        .fails("invalid_input", "there is no tool named");
}
