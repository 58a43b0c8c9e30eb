//! Writes a project's starter files.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::Serialize;

use crate::base::error::Result;
use crate::base::files;
use crate::gate::{Authorized, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;

const STARTERS: &[(&str, &str)] = &[
    (Project::GATE_CONFIG, include_str!("starter/gate.yaml")),
    (".animus/workflows.yaml", include_str!("starter/workflows.yaml")),
    (".animus/policies/site.cedar", include_str!("starter/site.cedar")),
];
pub const FOR_AN_AGENT: &[(&str, &str)] = &[
    (".animus/policies/agent.cedar", include_str!("starter/agent.cedar")),
    (".animus/policies/agent.test.yaml", include_str!("starter/agent.test.yaml")),
];
const FOR_CI: &[(&str, &str)] = &[(".github/workflows/animus.yaml", include_str!("starter/ci.yaml"))];

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Init>()
}

struct Init;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// Also write a GitHub Actions job that checks each change of the policies.
    #[serde(default)]
    ci: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Started {
    created: Vec<&'static str>,
    /// Files that were already there, and are unchanged.
    kept: Vec<&'static str>,
}

impl Operation for Init {
    const DECLARATION: Declaration = Declaration::new(
        "animus.init",
        "Write starter settings and policies, and a starting policy for a coding agent.",
    )
    .operator_only()
    .idempotent()
    .builtin_policies_only();
    type Context = WritingCall;
    type Input = Input;
    type Output = Started;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Started> {
        let starters = [STARTERS, FOR_AN_AGENT, if call.into_input().ci { FOR_CI } else { &[] }].concat();
        cx.commit_then_act(|gate| {
            let project = gate.project();
            project.state_folder("")?;
            files::replace(&project.path(Project::INITIALIZED), b"")?;
            write_missing(project, &starters)
        })
    }

    fn text(started: &Started) -> Option<String> {
        let created = started.created.iter().map(|name| format!("Created {name}\n"));
        Some(created.chain(started.kept.iter().map(|name| format!("Kept {name}\n"))).collect())
    }
}

pub fn write_missing(project: &Project, starters: &[(&'static str, &str)]) -> Result<Started> {
    let mut started = Started::default();
    for (name, content) in starters {
        if project.path(name).symlink_metadata().is_ok() {
            started.kept.push(name);
        } else {
            files::replace(&project.path(name), content.as_bytes())?;
            started.created.push(name);
        }
    }
    Ok(started)
}
