//! What the API costs, and an inbox in a busy tenant.

use serde_json::{Value, json};

use crate::Result;
use crate::hosted::configure;
use crate::measure::{Row, Target, medians, timed};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::project::Project;
use crate::site::binary;

const API: &str = "https://gate.example.com/v1";
/// As many as the measured user has.
const PAGE: usize = 20;

/// Its user `user-0` has a subject and a page of questions. The rest are copies for others of the tenant.
#[expect(clippy::disallowed_types, reason = "asking 100,000 questions would take minutes")]
fn with_interactions(upstream: &Echo, count: usize) -> Result<Project> {
    let project = Project::new(&binary(), upstream)?;
    configure(&project, |settings| settings["api"] = json!({"audience": API, "clients": ["benchmark"]}))?;
    let user = project.user("user-0", "acme", API)?;
    project.call(Some(&user), "animus.subject.create", json!({"title": "hello"}))?;
    for _ in 0..PAGE {
        project.call(Some(&user), "animus.agent.ask", json!({"question": "Which?", "wait": "suspend"}))?;
    }
    rusqlite::Connection::open(project.path(".animus/state/animus.db"))?.execute_batch(&format!(
        "BEGIN;
         CREATE TEMP TABLE copies AS WITH RECURSIVE copy(c) AS (SELECT 1 UNION ALL SELECT c + 1 FROM copy WHERE c + 1 < {})
                                     SELECT c FROM copy;
         INSERT INTO interactions (id, tenant, status, record)
         SELECT id || c, tenant, status, replace(replace(record, 'user-0', 'user-' || c), id, id || c) FROM interactions, copies;
         INSERT INTO inboxes SELECT 'acme/user-' || c, id || c, is_owner, pending_until FROM inboxes, copies;
         COMMIT;",
        count / PAGE
    ))?;
    Ok(project)
}

pub fn through_the_api() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let projects = [with_interactions(&upstream, 1_000)?, with_interactions(&upstream, 100_000)?];
    let servers = [projects[0].serve()?, projects[1].serve()?];
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let caller = |side: usize, tool: &str, body: &'static str, expected: &'static str| -> Result<_> {
        let (path, user) = (format!("/v1/call/{tool}"), projects[side].user("user-0", "acme", API)?);
        let mut connection = runtime.block_on(Connection::to(servers[side].address, &path, &user.token))?;
        let mut call = move || {
            let answer: Value = serde_json::from_slice(&runtime.block_on(connection.post(body))?.body)?;
            answer.pointer(expected).map(drop).ok_or_else(|| format!("{answer} lacks {expected}").into())
        };
        Ok(move || timed(&mut call).map(|(time, ())| time))
    };
    let token = projects[0].users(1, &["acme"])?.remove(0).token;
    let mut session = runtime.block_on(Connection::open(servers[0].address, &token))?;
    let mut over_mcp =
        || timed(|| runtime.block_on(session.perform(Work::GetSubject, "", None))).map(|(time, ())| time);
    let mut over_the_api =
        caller(0, "animus.subject.get", r#"{"id":"task:TASK-001"}"#, "/data/result/title")?;
    let gets = medians(100, 50, [&mut over_the_api, &mut over_mcp])?;
    let inbox = |side| caller(side, "animus.interactions.list", "{}", "/data/interactions/19");
    let pages = medians(30, 10, [&mut inbox(1)?, &mut inbox(0)?])?;
    Ok(vec![
        Row::ratio("`subject.get` over the API", "over MCP on HTTP", gets, Target::AtMost(1.0)),
        Row::ratio(
            "An inbox page, with 100,000 interactions in the tenant",
            "1,000",
            pages,
            Target::AtMost(1.5),
        ),
    ])
}
