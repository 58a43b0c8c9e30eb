//! One HTTP upstream, called directly, through nginx and through the gateway.

use std::time::Duration;

use serde_json::json;

use crate::Result;
use crate::measure::{Row, Target};
use crate::nginx::Nginx;
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::on_this_thread;
use crate::rig::project::{Project, Server, User};
use crate::site::binary;
use crate::traffic::Lane;

const ROUNDS: usize = 8;
const SPELL: Duration = Duration::from_millis(450);

struct Lanes {
    direct: Lane,
    nginx: Lane,
    read: Lane,
    write: Lane,
}

pub fn against_nginx() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let project = Project::new(&binary(), &upstream)?;
    let users = project.users(32, &["acme", "globex", "initech", "umbrella"])?;
    let nginx = Nginx::start(upstream.address)?;
    let gateway = project.serve()?;
    let race = async |users: &[User]| -> Result<Lanes> {
        let mut lanes = Lanes {
            direct: Lane::open(upstream.address, users, Work::ProxiedRead).await?,
            nginx: Lane::open(nginx.address, users, Work::ProxiedRead).await?,
            read: Lane::open(gateway.address, users, Work::ProxiedRead).await?,
            write: Lane::open(gateway.address, users, Work::ProxiedWrite).await?,
        };
        for _ in 0..ROUNDS {
            for lane in [&mut lanes.direct, &mut lanes.nginx, &mut lanes.read, &mut lanes.write] {
                lane.round(SPELL).await?;
            }
        }
        Ok(lanes)
    };
    on_this_thread(check_that_it_guards(&gateway, &users[0]))?;
    let one = on_this_thread(race(&users[..1]))?;
    let many = on_this_thread(race(&users))?;
    check_that_it_audited(&project, one.read.calls + one.write.calls + many.read.calls + many.write.calls)?;

    let at_once = |work, lane: &Lane, target| lane.throughput_row(work, "nginx", &many.nginx, target);
    let alone =
        |work, lane: &Lane, target| Row::ratio(work, "nginx", [lane.median(), one.nginx.median()], target);
    Ok(vec![
        at_once("Proxied `read` tool over HTTP, 32 at once", &many.read, Target::AtLeast(0.35)),
        at_once("The same for a `write` tool", &many.write, Target::AtLeast(0.25)),
        at_once("The upstream called directly, 32 at once", &many.direct, Target::None),
        alone("Proxied `read` tool over HTTP, one at a time", &one.read, Target::AtMost(2.5)),
        alone("The same for a `write` tool", &one.write, Target::None),
        alone("The upstream called directly, one at a time", &one.direct, Target::None),
    ])
}

async fn check_that_it_guards(gateway: &Server, user: &User) -> Result<()> {
    if Connection::open(gateway.address, "not-a-token").await.is_ok() {
        return Err("the gateway asks for no token".into());
    }
    let mut connection = Connection::open(gateway.address, &user.token).await?;
    let result = connection.call(Work::ProxiedRead.tool(), json!({"message": "a password"}), None).await?;
    if !result.to_string().contains("no-passwords") {
        return Err(format!("the policy is not in force: {result}").into());
    }
    Ok(())
}

fn check_that_it_audited(project: &Project, calls: usize) -> Result<()> {
    let newest = project.call(None, "animus.audit.list", json!({"limit": 1}))?;
    match newest["records"][0]["seq"].as_u64() {
        Some(records) if records >= calls as u64 => Ok(()),
        records => Err(format!("{calls} calls left {records:?} audit records").into()),
    }
}
