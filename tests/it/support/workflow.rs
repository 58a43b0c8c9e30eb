use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{OPERATOR, Site, Who, eventually, example};

const CONFIG: &str = r#"
agents:
  writer: {tool: scripted, description: Writes}
phases:
  check: {mode: command, command: {program: sh, args: [-c, "echo checked"]}}
  review: {mode: manual, manual: {instructions: Look it over.}}
  publish: {mode: command, command: {program: sh, args: [-c, "echo published"]}}
workflows:
  - {id: standard, name: Standard, phases: [check, review, publish]}
  - {id: gate, phases: [review]}
"#;

impl Site {
    /// A site with the workflows `standard` (check, review, publish) and `gate` (review).
    pub fn with_workflows() -> Self {
        let site = Self::new();
        let provider = json!({"scripted": {"command": example("scripted-agent"), "args": ["{mcp_config}"]}});
        site.write(".animus/workflows.yaml", format!("{CONFIG}providers: {provider}\n"));
        site
    }

    /// Adds more config. JSON is YAML.
    pub fn configure(&self, name: &str, config: Value) -> &Self {
        self.write(&format!(".animus/workflows/{name}.yaml"), config.to_string())
    }

    /// Adds a workflow. A phase is a name alone, or a name and a shell script run in the project.
    pub fn scripts(&self, name: &str, phases: &[&str]) -> &Self {
        let mut config = json!({"workflows": [{"id": name, "phases": []}]});
        for phase in phases {
            let (id, script) = phase.split_once(": ").unwrap_or((phase, ""));
            if !script.is_empty() {
                let script = format!("WORK=$PWD; cd '{}'; {script}", self.root().display());
                config["phases"][id] =
                    json!({"mode": "command", "command": {"program": "sh", "args": ["-c", script]}});
            }
            config["workflows"][0]["phases"].as_array_mut().unwrap().push(json!(id));
        }
        self.configure(name, config)
    }

    /// Adds the workflow `agent`: its phase `act` makes these calls, and `after` follow.
    pub fn agent(&self, calls: &[&str], after: &[&str]) -> &Self {
        let directive: String = calls.iter().map(|call| format!("CALL {call}\n")).collect();
        let phases = [&["act"], after].concat();
        self.configure(
            "agent",
            json!({
                "phases": {"act": {"mode": "agent", "agent": "writer", "directive": directive}},
                "workflows": [{"id": "agent", "phases": phases}],
            }),
        )
    }

    /// Starts a workflow and gives its id.
    #[track_caller]
    pub fn start(&self, who: Who, workflow_ref: &str) -> String {
        self.call(who, "workflow.run", json!({"title": "work", "workflow_ref": workflow_ref})).ok()["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The workflow once it is no longer at work, when it must have this status.
    #[track_caller]
    pub fn until(&self, id: &str, status: &str) -> Value {
        let settled = eventually("the workflow to settle", || {
            Some(self.call(OPERATOR, "workflow.get", json!({"id": id})).ok())
                .filter(|workflow| !["pending", "running"].contains(&workflow["status"].as_str().unwrap()))
        });
        assert_eq!(
            settled["status"],
            status,
            "{settled}\n{:?}",
            self.call(OPERATOR, "output.run", json!({"workflow_id": id}))
        );
        settled
    }

    /// What the scripted agent reported from its latest run.
    pub fn agents_report(&self, id: &str) -> Value {
        let outputs =
            self.call(OPERATOR, "output.phase-outputs", json!({"workflow_id": id, "phase_id": "act"})).ok();
        serde_json::from_str(
            outputs["outputs"].as_array().unwrap().last().unwrap()["output"].as_str().unwrap(),
        )
        .unwrap()
    }

    /// The process id that a script wrote to this file.
    pub fn pid(&self, file: &str) -> i32 {
        eventually(file, || self.read(file).strip_suffix('\n')?.parse().ok())
    }
}

/// A zombie is not alive.
pub fn is_alive(pid: i32) -> bool {
    let state = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap()
        .stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

pub fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}
