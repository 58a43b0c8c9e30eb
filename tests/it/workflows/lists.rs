use serde_json::{Value, json};

use crate::support::*;

#[test]
fn every_page_of_each_actor_is_full_and_theirs_alone() {
    let site = Site::with_workflows();
    let actors = [ALICE, BOB, ALICE_ELSEWHERE];
    let rounds: Vec<_> = (0..5).map(|_| actors.map(|who| site.start(who, "gate"))).collect();
    for (index, who) in actors.into_iter().enumerate() {
        let newest_first: Vec<_> = rounds.iter().rev().map(|round| round[index].clone()).collect();
        for offset in 0..=5 {
            let page = site.line(who, &format!("workflow list --limit 2 --offset {offset}")).ok();
            assert_eq!(each(&page, "id"), newest_first[offset..(offset + 2).min(5)]);
        }
    }
    assert_eq!(each(&site.line(OPERATOR, "workflow list").ok(), "id").len(), 15);
}

#[test]
fn a_policy_hides_workflows_before_paging() {
    let site = Site::with_workflows();
    let ids = ["gate", "standard", "gate", "standard"].map(|name| site.start(ALICE, name));
    site.policy(r#"forbid(principal, action == Action::"animus.workflow.get", resource) when { resource.workflow_ref == "standard" };"#);
    let page = Client::start(&site, ALICE).call("workflow.list", json!({"limit": 2})).ok();
    assert_eq!(each(&page["items"], "id"), [&*ids[2], &*ids[0]]);
    assert_eq!(
        page["pagination"],
        json!({"limit": 2, "offset": 0, "returned": 2, "total": 2, "has_more": false, "next_offset": null})
    );
    site.call(ALICE, "output.run", json!({"workflow_id": ids[1]})).err("not_found");
}

#[test]
fn a_page_cut_short_by_tokens_loses_nothing() {
    let site = Site::with_workflows();
    let runs: Vec<_> = (0..4)
        .map(|number| json!({"title": number.to_string().repeat(600), "workflow_ref": "gate"}))
        .collect();
    let client = Client::start(&site, ALICE);
    let started = client.call("workflow.run-multiple", json!({"runs": runs})).ok();
    let (mut seen, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let mut page = client
            .call("workflow.list", json!({"offset": offset, "max_tokens": 1, "limit": 999, "sort": "id"}))
            .ok();
        assert_eq!([&page["schema"], &page["tool"]], ["animus.mcp.list.result.v1", "animus.workflow.list"]);
        assert_eq!(
            [
                &page["pagination"]["limit"],
                &page["size_guard"]["max_tokens_hint"],
                &page["pagination"]["returned"]
            ],
            [200, 256, 1]
        );
        assert_eq!(page["size_guard"]["truncated"], page["pagination"]["has_more"]);
        seen.extend(each(&page["items"], "id"));
        offset = page["pagination"]["next_offset"].take();
    }
    assert_eq!(seen, each(&started["results"], "target_id"));
    let plain = client.call("workflow.list", json!({})).ok();
    assert_eq!([&plain["pagination"]["limit"], &plain["size_guard"]["max_tokens_hint"]], [25, 3000]);
    assert_eq!(plain["pagination"]["next_offset"], Value::Null);
}
