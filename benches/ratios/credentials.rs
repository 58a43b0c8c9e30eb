//! What it costs to call an upstream as each user.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::Result;
use crate::hosted::{TENANTS, configure, side_by_side};
use crate::measure::{Row, Target};
use crate::rig::client::{Connection, Work};
use crate::rig::echo::Echo;
use crate::rig::on_this_thread;
use crate::rig::project::{Project, User};
use crate::site::binary;
use crate::usage::Usage;

fn with_credential(upstream: &Echo, credential: Value) -> Result<Project> {
    let project = Project::new(&binary(), upstream)?;
    configure(&project, |settings| {
        let demo = &mut settings["upstreams"]["demo"];
        demo["shared"] = json!(false);
        demo["per"] = json!("account");
        demo["headers"] = json!({"Authorization": "Bearer ${credential}"});
        demo["credential"] = credential;
    })?;
    Ok(project)
}

fn store_secret(project: &Project, user: &User) -> Result<()> {
    let mut command = project.command(Some(user));
    command.args(["credential", "set", "--upstream", "demo"]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut process = command.spawn()?;
    process.stdin.take().ok_or("no stdin")?.write_all(b"a-secret-of-this-users-own")?;
    process.wait()?.success().then_some(()).ok_or_else(|| "the secret was not stored".into())
}

pub fn as_each_user() -> Result<Vec<Row>> {
    let upstream = Echo::start(|_| std::future::ready(()))?;
    let plain = Project::new(&binary(), &upstream)?;
    let stored = with_credential(&upstream, json!({"kind": "secret"}))?;
    let signed = with_credential(&upstream, json!({"kind": "assertion", "audience": "demo"}))?;
    stored.users(32, &TENANTS)?.iter().try_for_each(|user| store_secret(&stored, user))?;

    let mut rows = Vec::new();
    for (name, project) in [
        ("A proxied call with a stored secret, 32 at once", &stored),
        ("The same with an assertion", &signed),
    ] {
        let (ours, theirs) = ((project.serve()?, project.users(32, &TENANTS)?), plain.users(32, &TENANTS)?);
        let [with, without] =
            side_by_side([(&ours.0, &ours.1), (&plain.serve()?, &theirs)], Work::ProxiedRead, 20)?;
        rows.push(with.throughput_row(name, "without", &without, Target::AtLeast(0.91)));
    }

    let (server, users) = (signed.serve()?, signed.users(1001, &TENANTS)?);
    let resident_after = |users: &[User]| {
        on_this_thread(async {
            for user in users {
                let mut connection = Connection::open(server.address, &user.token).await?;
                connection.perform(Work::ProxiedRead, "hello", None).await?;
            }
            Ok(Usage::of(&server.process)?.resident_mib)
        })
    };
    let (one, all) = (resident_after(&users[..1])?, resident_after(&users[1..])?);
    rows.push(Row {
        work: "Memory that 1,000 accounts' remote sessions add",
        measured: format!("{all:.1} MiB"),
        against: format!("with one: {one:.1} MiB"),
        result: all - one,
        unit: " MiB",
        target: Target::AtMost(100.0),
    });
    Ok(rows)
}
