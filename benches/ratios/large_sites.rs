//! What it costs to check, apply and reload many policies, and many tools.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cedar_policy::PolicySet;

use crate::Result;
use crate::measure::{Row, Target, medians, timed};
use crate::rig::echo::Echo;
use crate::rig::project::Project;
use crate::site::{Site, binary, run};

const PERMITS: usize = 9000;

fn permit(name: usize, tenant: usize, tool: &str) -> String {
    format!(
        "@id(\"permit-{name}\")\n@reason(\"This tenant's plan has the tool.\")\n\
         permit (principal in Tenant::\"tenant-{tenant}\", action == Action::\"{tool}\", resource)\n\
         when {{ context.claims.contains(\"role-{name}\") && context.input.message like \"{name}*\" }};\n\n"
    )
}

/// A project with so many tools.
fn project(tools: usize) -> Result<Project> {
    Project::new(&binary(), &Echo::with_more_tools(tools, |_| std::future::ready(()))?)
}

pub fn check_and_reload() -> Result<Vec<Row>> {
    let permits = String::from_iter((0..PERMITS).map(|n| permit(n, n / 10, &format!("tool_{}", n % 20))));
    let mut apply = || {
        let project = project(20)?;
        std::fs::create_dir(project.path("new"))?;
        std::fs::write(project.path("new/site.cedar"), &permits)?;
        run(project.command(None).args(["policy", "apply"]).arg(project.path("new")), r#""notes":[]"#)
    };
    let applied =
        medians(3, 1, [&mut apply, &mut || timed(|| Ok(PolicySet::from_str(&permits)?)).map(|it| it.0)])?;

    let validate = |tools: usize| -> Result<_> {
        let project = project(tools)?;
        let one_each = String::from_iter((0..tools).map(|n| permit(n, n, &format!("tool_{n}"))));
        std::fs::write(project.path(".animus/policies/tools.cedar"), one_each)?;
        Ok(move || run(project.command(None).args(["policy", "validate"]), r#""errors":[]"#))
    };
    let validated = medians(3, 1, [&mut validate(2000)?, &mut validate(200)?])?;
    Ok(vec![
        Row::ratio("`policy apply` of 9,000 permits", "parsing them", applied, Target::AtMost(15.0)),
        Row::ratio(
            "`policy validate`, 2,000 tools with a permit each",
            "200",
            validated,
            Target::AtMost(12.0),
        ),
        reload(&permits)?,
    ])
}

fn reload(permits: &str) -> Result<Row> {
    let (site, pinned) = (Site::new()?, project(20)?);
    for file in [".animus/gate.yaml", ".animus/upstreams.lock"] {
        site.write(file, &std::fs::read_to_string(pinned.path(file))?)?;
    }
    let mut session = site.serve()?;
    // The longest call while the file is saved, as an editor saves it.
    let mut longest_wait = |text: &str| -> Result<Duration> {
        let is_saved = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let saving = scope.spawn(|| {
                let saved = site.write(".animus/policies/site.cedar", text);
                std::thread::sleep(Duration::from_secs(1));
                is_saved.store(true, Ordering::Relaxed);
                saved
            });
            let mut longest = Duration::ZERO;
            while !is_saved.load(Ordering::Relaxed) {
                longest = longest.max(session.get()?);
            }
            saving.join().map_err(|_| "the file was not saved")?.map(|()| longest)
        })
    };
    let full = longest_wait(permits)?;
    let edit = longest_wait(&permits.replace("role-77\"", "another\""))?;
    Ok(Row::ratio(
        "The longest call after an edit of one of 9,000 policies",
        "after all are new",
        [edit, full],
        Target::AtMost(0.2),
    ))
}
