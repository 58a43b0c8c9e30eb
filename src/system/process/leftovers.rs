//! Ends every process of a phase, whether or not its runner is alive.
//!
//! The phase's process group is the first net. On Linux, `/proc` gives two more: whether a stored
//! group id has been reused, and which processes left the group but still carry the run's id.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use crate::base::error::{Error, Result};
use crate::model::records::RunId;
use crate::model::records::workflow::{ProcessGroup, Workflow};

pub const RUN_VARIABLE: &str = "ANIMUS_RUN_ID";

static HOST: LazyLock<Option<u64>> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let container = fs::read_link("/proc/self/ns/pid").ok()?;
    let hash = blake3::hash(format!("{boot}{}", container.display()).as_bytes());
    hash.as_bytes().first_chunk().copied().map(u64::from_le_bytes)
});

pub fn group_led_by(leader: Pid) -> ProcessGroup {
    ProcessGroup { id: leader.as_raw_pid(), started: start_time(leader.as_raw_pid()), host: *HOST }
}

/// False only when the group's leader is known to be gone.
pub fn may_be_running(group: ProcessGroup) -> bool {
    is_elsewhere(group) || group.started.is_none() || group.started == start_time(group.id)
}

fn is_elsewhere(group: ProcessGroup) -> bool {
    group.host.is_some_and(|host| Some(host) != *HOST)
}

/// Fails if the running phase's processes are out of this host's reach.
pub fn check_is_here(workflow: &Workflow) -> Result<()> {
    match workflow.processes.is_some_and(is_elsewhere) {
        true => {
            Err(Error::unavailable("the phase runs on another host, and can be signalled only from there"))
        }
        false => Ok(()),
    }
}

/// Signals the running phase's process group, if there is one.
pub fn signal(workflow: &Workflow, signal: Signal) -> Result<()> {
    check_is_here(workflow)?;
    match workflow.processes.filter(|group| may_be_running(*group)).and_then(|group| Pid::from_raw(group.id))
    {
        Some(group) => kill_process_group(group, signal)
            .map_err(|error| Error::unavailable(error).within("the phase cannot be signalled")),
        None => Ok(()),
    }
}

/// Ends what is left of the workflow's current phase, from its stored record.
pub fn end_phase(workflow: &Workflow) {
    let still_ours =
        |group: &ProcessGroup| !is_elsewhere(*group) && group.started.is_some() && may_be_running(*group);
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
