//! What a label and a counter cost.

use serde_json::json;

use crate::Result;
use crate::hosted::{TENANTS, configure, side_by_side};
use crate::measure::{Row, Target, medians, timed};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::project::{Project, Server};
use crate::site::binary;

const POLICY: &str = r#"
@id("quota-after-untrusted")
forbid (principal, action in Action::"demo", resource)
when { context.history.labels.contains(Label::"untrusted") && context.usage.calls > 1000000000 };
"#;

fn remembering(upstream: &Echo) -> Result<Project> {
    let project = Project::new(&binary(), upstream)?;
    configure(&project, |settings| {
        settings["labels"] = json!({"untrusted": {"tools": ["demo"]}});
        settings["counters"] = json!({"calls": {"per": "tenant", "window": "1d", "tools": ["demo"]}});
    })?;
    std::fs::write(project.path(".animus/policies/history.cedar"), POLICY)?;
    Ok(project)
}

pub fn labels_and_counters() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let projects = [remembering(&upstream)?, Project::new(&binary(), &upstream)?, remembering(&upstream)?];
    let servers = projects.iter().map(Project::serve).collect::<Result<Vec<Server>>>()?;
    let users = projects.iter().map(|project| project.users(32, &TENANTS)).collect::<Result<Vec<_>>>()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let caller = |side: usize, work: Work| -> Result<_> {
        let mut connection =
            runtime.block_on(Connection::open(servers[side].address, &users[side][0].token))?;
        let runtime = &runtime;
        Ok(move || timed(|| runtime.block_on(connection.perform(work, "hello", None))).map(|(time, ())| time))
    };
    let one_at_a_time = |name, against, [ours, theirs]: [usize; 2], work, most| -> Result<Row> {
        let times = medians(50, 50, [&mut caller(ours, work)?, &mut caller(theirs, work)?])?;
        Ok(Row::ratio(name, against, times, Target::AtMost(most)))
    };
    let mut rows = vec![
        one_at_a_time(
            "A proxied `read` tool with a label and a counter",
            "without",
            [0, 1],
            Work::ProxiedRead,
            1.3,
        )?,
        one_at_a_time("The same for a `write` tool", "without", [0, 1], Work::ProxiedWrite, 1.3)?,
    ];
    for (name, work) in [
        ("That `read` tool, 32 at once", Work::ProxiedRead),
        ("That `write` tool, 32 at once", Work::ProxiedWrite),
    ] {
        let [with, without] = side_by_side([(&servers[0], &users[0]), (&servers[1], &users[1])], work, 8)?;
        rows.push(with.throughput_row(name, "without", &without, Target::AtLeast(0.8)));
    }
    let mut call = caller(0, Work::ProxiedRead)?;
    (0..100_000).try_for_each(|_| call().map(drop))?;
    rows.push(one_at_a_time(
        "That `read` tool after 100,000 calls",
        "the first calls",
        [0, 2],
        Work::ProxiedRead,
        1.1,
    )?);
    Ok(rows)
}
