//! What `animus run` adds to an agent's own tools and to its network.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::Result;
use crate::measure::{Row, Target, medians};
use crate::session::Running;
use crate::site::{Site, binary, run};

const MIB: usize = 1 << 20;
const DOWNLOAD: usize = 1024 * MIB;

/// A shell that times one command after another.
struct Shell(Running);

pub fn hook_and_download() -> Result<Vec<Row>> {
    let (site, port) = (Site::new()?, serve_download()?);
    run(&mut site.as_operator(&["init"]), "created")?;
    site.write(".animus/gate.yaml", &json!({"run": {"local": [format!("127.0.0.1:{port}")]}}).to_string())?;
    let event = json!({
        "hook_event_name": "PreToolUse", "cwd": site.root(), "tool_name": "Bash",
        "tool_input": {"command": "git status && cargo test | tail -n 20"},
    });
    site.write("event.json", &event.to_string())?;
    let actor = r#"{"user_id":"me"}"#;
    run(&mut site.as_operator(&["--actor-json", actor, "destination", "add", "127.0.0.1"]), "127.0.0.1")?;
    let inside = Shell::start(Command::new(binary()).args(["run", "--", "bash"]).current_dir(site.root()))?;
    let outside = Shell::start(&mut Command::new("bash"))?;

    let mut hook = || inside.time("animus hook claude-code <event.json");
    let hook = medians(100, 10, [&mut hook, &mut || inside.time("animus --version")])?;
    let download = format!("curl --fail --silent --output /dev/null http://127.0.0.1:{port}/");
    let times = medians(15, 1, [&mut || inside.time(&download), &mut || outside.time(&download)])?;
    let [through, direct] = times.map(|time| (DOWNLOAD / MIB) as f64 / time.as_secs_f64());
    Ok(vec![
        Row::ratio("A hook in a run, whole process", "`--version`", hook, Target::AtMost(2.0)),
        Row {
            work: "A download in a run",
            measured: format!("{through:.0} MiB/s"),
            against: format!("direct: {direct:.0} MiB/s"),
            result: through / direct,
            unit: "×",
            target: Target::AtLeast(0.5),
        },
    ])
}

fn serve_download() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (port, block) = (listener.local_addr()?.port(), vec![7; MIB]);
    std::thread::spawn(move || {
        listener.incoming().flatten().try_for_each(|mut stream| {
            let _request = stream.read(&mut [0; 4096])?;
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD}\r\n\r\n")?;
            (0..DOWNLOAD / MIB).try_for_each(|_| stream.write_all(&block))
        })
    });
    Ok(port)
}

impl Shell {
    fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?)))
    }

    fn time(&self, command: &str) -> Result<Duration> {
        let child = &self.0.0;
        let (mut input, output) = child.stdin.as_ref().zip(child.stdout.as_ref()).ok_or("no pipes")?;
        let output = std::fs::File::from(std::os::fd::AsFd::as_fd(output).try_clone_to_owned()?);
        let now = "${EPOCHREALTIME/[.,]}";
        writeln!(input, "t={now}; {command} >/dev/null && echo $(({now} - t)) || echo failed")?;
        let line = BufReader::new(output).lines().next().ok_or("the shell has ended")??;
        Ok(Duration::from_micros(line.parse().map_err(|_| format!("`{command}` failed"))?))
    }
}
