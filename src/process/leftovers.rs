//! Ends every process of a phase, whether or not its runner is alive.
//!
//! The phase's process group is the first net. On Linux, `/proc` gives two more: whether a stored
//! group id has been reused, and which processes left the group but still carry the run's id.

use std::fs;

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use crate::error::{Error, Result};
use crate::records::RunId;
use crate::records::workflow::{ProcessGroup, Workflow};

pub const RUN_VARIABLE: &str = "ANIMUS_RUN_ID";

pub fn group_led_by(leader: Pid) -> ProcessGroup {
    ProcessGroup { id: leader.as_raw_pid(), started: start_time(leader.as_raw_pid()) }
}

/// False only when the group's leader is known to be gone.
pub fn may_be_running(group: ProcessGroup) -> bool {
    group.started.is_none() || group.started == start_time(group.id)
}

/// Signals the running phase's process group, if there is one.
pub fn signal(workflow: &Workflow, signal: Signal) -> Result<()> {
    match workflow.processes.filter(|group| may_be_running(*group)).and_then(|group| Pid::from_raw(group.id))
    {
        Some(group) => kill_process_group(group, signal)
            .map_err(|error| Error::unavailable(error).within("the phase cannot be signalled")),
        None => Ok(()),
    }
}

/// Ends what is left of the workflow's current phase, from its stored record.
pub fn end_phase(workflow: &Workflow) {
    let still_ours = |group: &ProcessGroup| group.started.is_some() && may_be_running(*group);
    if let Some(run) = workflow.current_phase().and_then(|phase| phase.run_id.as_ref()) {
        end(workflow.processes.filter(still_ours), run);
    }
}

/// A signal that fails has found its process gone, which is the aim.
pub fn end(group: Option<ProcessGroup>, run: &RunId) {
    if let Some(group) = group.and_then(|group| Pid::from_raw(group.id)) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    // A process may fork between being found and being killed, so look until none is found.
    for _ in 0..200 {
        let marked = marked(run);
        if marked.is_empty() {
            return;
        }
        for process in marked {
            let _ = kill_process(process, Signal::KILL);
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

fn marked(run: &RunId) -> Vec<Pid> {
    let mark = format!("{RUN_VARIABLE}={run}");
    let carries_mark = |entry: fs::DirEntry| {
        let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            .filter(|process| *process != getpid())?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes()).then_some(process)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(carries_mark).collect()
}

/// The 22nd field of `stat`, unless the third says that the process is a zombie. The second is a
/// name that may hold anything, and ends at the last `)`.
fn start_time(process: i32) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z").and_then(|_| fields.nth(18))?.parse().ok()
}
