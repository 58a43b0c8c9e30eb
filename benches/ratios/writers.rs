//! Many callers that create subjects over HTTP at once, and a server that is killed under them.

use std::time::Duration;

use crate::Result;
use crate::measure::{Row, Target};
use crate::rig::client::Work;
use crate::rig::echo::Echo;
use crate::rig::project::Project;
use crate::rig::{kills, on_this_thread};
use crate::site::binary;
use crate::traffic::Lane;

const ROUNDS: usize = 6;
const SPELL: Duration = Duration::from_secs(2);
const QUIET_PAUSE: Duration = Duration::from_millis(10);

pub fn many_writers() -> Result<Vec<Row>> {
    let project = Project::new(&binary(), &Echo::start(|_| std::future::ready(()))?)?;
    let users = project.users(256, &["acme"])?;
    let server = project.serve()?;
    on_this_thread(async {
        let mut few = Lane::open(server.address, &users[..32], Work::CreateSubject).await?;
        let mut many = Lane::open(server.address, &users, Work::CreateSubject).await?;
        for _ in 0..ROUNDS {
            few.round(SPELL).await?;
            many.round(SPELL).await?;
        }
        Ok(vec![many.throughput_row(
            "`subject.create`, 256 writers",
            "32 writers",
            &few,
            Target::AtLeast(0.9),
        )])
    })
}

pub fn quiet_tenant() -> Result<Vec<Row>> {
    let project = Project::new(&binary(), &Echo::start(|_| std::future::ready(()))?)?;
    let flooding = project.users(256, &["flooding"])?;
    let quiet = project.users(1, &["quiet"])?;
    project.call(quiet.first(), Work::CreateSubject.tool(), serde_json::json!({"title": "To be read"}))?;
    let server = project.serve()?;
    on_this_thread(async {
        let mut flood = Lane::open(server.address, &flooding, Work::CreateSubject).await?;
        let mut writer = Lane::open(server.address, &quiet, Work::CreateSubject).await?.pausing(QUIET_PAUSE);
        let mut reader = Lane::open(server.address, &quiet, Work::GetSubject).await?.pausing(QUIET_PAUSE);
        for _ in 0..ROUNDS {
            tokio::try_join!(flood.round(SPELL), writer.round(SPELL), reader.round(SPELL))?;
        }
        let row = |work, lane: &Lane| {
            let against = "a tenant with 256 writers";
            Row::ratio(work, against, [lane.median(), flood.median()], Target::AtMost(0.25))
        };
        Ok(vec![row("A quiet tenant's `subject.create`", &writer), row("Its `subject.get`", &reader)])
    })
}

pub fn killed() -> Result<Vec<Row>> {
    let kills::Report { acknowledged, cut_off, faults } = kills::run(&binary(), 2000)?;
    if let Some(first) = faults.first() {
        return Err(format!("the kills left {} faults. The first: {first}", faults.len()).into());
    }
    Ok(vec![Row {
        work: "Lost, unrecorded or repeated after 2,000 kills",
        measured: format!("{acknowledged} calls acknowledged"),
        against: format!("{cut_off} cut off after the upstream ran them"),
        result: faults.len() as f64,
        unit: " calls",
        target: Target::AtMost(0.0),
    }])
}
