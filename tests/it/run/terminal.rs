//! Keys, signals, resizing and the exit code.

use std::fs::File;
use std::io::Read;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use super::*;

/// The person's terminal, with their interactive shell on it.
struct Screen(File, String);

impl Screen {
    fn type_and_await(&mut self, keys: &str, expected: &str) {
        self.0.write_all(keys.as_bytes()).unwrap();
        let mut bytes = [0; 4096];
        eventually(&format!("{expected:?} after {keys:?} and {:?}", self.1), || {
            let length = self.0.read(&mut bytes).unwrap_or(0);
            self.1 += &String::from_utf8_lossy(&bytes[..length]);
            let end = self.1.find(expected)? + expected.len();
            self.1.drain(..end);
            Some(())
        });
    }

    fn resize(&self, rows: u16) {
        termios::tcsetwinsize(&self.0, Winsize { ws_row: rows, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn the_agent_has_its_own_terminal_on_which_keys_and_resizing_work() {
    in_own_network(|| {
        let machine = machine(User::Root, json!({}));
        let ours =
            File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::unlockpt(&ours).unwrap();
        rustix::fs::fcntl_setfl(&ours, rustix::fs::OFlags::NONBLOCK).unwrap();
        let device = pty::ptsname(&ours, Vec::new()).unwrap().into_string().unwrap();
        machine.write(
            "agent",
            r#"trap 'echo "got" INT' INT; trap 'stty size' WINCH
            test "$(stat -Lc %d:%T /proc/self/fd/0)" != "$1" && echo own device > /dev/tty; stty size
            (trap '' INT; while read line && test $line != quit; do echo "read $line"; done) <&0 &
            until wait $!; do :; done; exit 7"#,
        );
        let mut screen = Screen(ours, String::new());
        screen.resize(30);
        let shell = format!("exec setsid sh -c 'exec bash --norc --noediting -i <>{device} >&0 2>&0'");
        let mut shell = machine.command("sh").args(["-c", &shell]).env("PS1", "person> ").spawn().unwrap();

        screen.type_and_await(
            "modes=$(stty -g); animus run -- bash agent $(stat -Lc %d:%T /proc/self/fd/0)\n",
            "own device",
        );
        screen.type_and_await("", "30 200");
        screen.type_and_await("one\r", "read one");
        screen.type_and_await("\x03", "got INT");
        screen.resize(40);
        screen.type_and_await("", "40 200");
        screen.type_and_await("\x1a", "Stopped");
        screen.type_and_await("fg\n", "animus run");
        screen.type_and_await("two\n", "read two");
        screen.type_and_await("quit\r", "person> ");
        screen.type_and_await("code=$?; test $modes = $(stty -g) && echo code $code; exit\n", "code 7");
        shell.wait().unwrap();
    });
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn signals_reach_the_agent_and_nothing_outlives_the_run() {
    in_own_network(|| {
        let machine = machine(User::Ordinary, json!({}));
        for (signal, trap, code) in
            [(Signal::TERM, "'exit 9'", Some(9)), (Signal::HUP, "-", Some(129)), (Signal::KILL, "-", None)]
        {
            let mut agent = Agent::start(&machine);
            agent.begin(&format!("setsid sleep 600 & trap {trap} TERM; echo '<<0'; wait"));
            agent.finish();
            let _input = agent.run.stdin.take();
            kill_process(Pid::from_child(&agent.run), signal).unwrap();
            assert_eq!(agent.run.wait().unwrap().code(), code);
            // It ends only when `sleep`, which shares it, has.
            agent.printed.read_to_end(&mut Vec::new()).unwrap();
        }
    });
}
