//! A run's connections. The "internet" is a second network namespace of the test's own.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::*;

const FAR: &str = "203.0.113.2";
const ASK: &str = r#"@id("ask") @reason("Ask.") forbid (principal, action == Action::"animus.client.connect", resource)
    unless { context has approval || (context has destination && context.destination.domains.contains("free.test")) };"#;

/// Answers HTTP, and keeps what each connection sent.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<Vec<String>>>);

impl Server {
    fn on(listener: TcpListener) -> Self {
        let server = Self::default();
        let kept = server.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let kept = kept.clone();
                std::thread::spawn(move || {
                    let mut bytes = [0; 4096];
                    while let Ok(length @ 1..) = std::io::Read::read(&mut stream, &mut bytes) {
                        kept.0.lock().unwrap().push(String::from_utf8_lossy(&bytes[..length]).into_owned());
                        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nhello\n");
                    }
                });
            }
        });
        server
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).concat()
    }
}

/// Starts a server on each port of the far host.
fn far_host<const N: usize>(ports: [u16; N]) -> [Server; N] {
    far_listeners(ports).map(Server::on)
}

pub fn far_listeners<const N: usize>(ports: [u16; N]) -> [TcpListener; N] {
    let script = format!(
        "ip netns add far; ip link add near type veth peer name far netns far
        ip addr add 203.0.113.1/24 dev near; ip link set near up
        ip -n far addr add {FAR}/24 dev far; ip -n far link set far up; echo; read _"
    );
    let mut holder = Command::new("unshare");
    holder.args(["--mount", "sh", "-ec", &format!("mount -t tmpfs none /run; {script}")]);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(holder.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let namespace = File::open(format!("/proc/{}/root/run/netns/far", holder.id())).unwrap();
    let listen = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        ports.map(|port| TcpListener::bind((FAR, port)).unwrap())
    };
    let listeners = std::thread::spawn(listen).join().unwrap();
    holder.wait().unwrap();
    listeners
}

/// With its own names, and a name server on loopback.
fn agent_with_names(machine: &Machine) -> Agent {
    let hosts = format!(
        "{FAR} free.test asked.test\n127.0.0.1 localhost loop.free.test\n203.0.113.1 own.free.test\n"
    );
    machine.home.write("hosts", hosts).write("resolv.conf", "nameserver 127.0.0.1\n");
    let script = "mount --bind ~/hosts /etc/hosts; mount --bind ~/resolv.conf /etc/resolv.conf; exec animus run -- bash";
    Agent::of(machine.command("sh").args(["-ec", script]))
}

fn answer(machine: &Machine, flags: &[&str]) {
    let id = eventually("a hold", || {
        let waiting = machine.run(ME, &["interactions", "list"]).ok();
        waiting["interactions"][0]["id"].as_str().map(str::to_owned)
    });
    machine.run(ME, &[&["interactions", "answer", &id], flags].concat()).ok();
}

#[test]
#[ignore = "needs bubblewrap, curl and iproute2"]
fn a_connection_is_held_and_an_approval_covers_its_host_and_port_for_the_run() {
    in_own_network(|| {
        let ([web, other], names) = (far_host([80, 81]), UdpSocket::bind("127.0.0.1:53").unwrap());
        let machine = machine(User::Root, json!({}));
        machine.write(".animus/policies/ask.cedar", ASK);
        let mut agent = agent_with_names(&machine);
        assert_eq!(agent.does("curl -fsS -H 'Host: asked.test' http://free.test/a?b"), "hello");
        let sent = web.take();
        assert!(
            sent.starts_with("GET /a?b HTTP/1.1\r\nHost: free.test\r\n") && !sent.contains("asked"),
            "{sent}"
        );
        agent.cannot(&format!("curl -fsS --noproxy '*' http://{FAR}/"));

        agent.begin("curl -fsS -p http://asked.test/ & curl -fsS http://asked.test/ && wait $!");
        answer(&machine, &["--allow"]);
        assert_eq!(agent.finish(), (true, "hello\nhello".to_owned()));
        agent.does("curl -fsS http://asked.test/ http://asked.test/again");

        for url in ["asked.test:81", "secret.unknown.test"] {
            agent.begin(&format!("curl -sS http://{url}/"));
            answer(&machine, &["--deny", "--message", "Not there."]);
            assert!(agent.finish().1.contains("Not there."));
        }
        agent.cannot("getent hosts secret.unknown.test");
        names.set_nonblocking(true).unwrap();
        assert!(names.recv(&mut [0; 512]).is_err(), "a name was looked up");
        assert_eq!(other.take(), "");

        let mut next_run = agent_with_names(&machine);
        next_run.begin("curl -fsS http://asked.test/");
        answer(&machine, &["--deny"]);
        assert!(!next_run.finish().0);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, openssl and iproute2"]
fn a_run_reaches_no_local_address_that_is_not_listed_and_no_other_tls_name() {
    in_own_network(|| {
        let [tls] = far_host([443]);
        let [listed, unlisted] =
            [8001, 8002].map(|port| Server::on(TcpListener::bind(("0.0.0.0", port)).unwrap()));
        let machine = machine(User::Root, json!({"run": {"local": ["localhost:8001"]}}));
        let mut agent = agent_with_names(&machine);
        agent.does(
            "curl -fsS http://localhost:8001/direct && curl -fsS --noproxy '' http://localhost:8001/proxied",
        );
        let sent = listed.take();
        assert!(sent.contains("/direct") && sent.contains("/proxied"), "{sent}");
        for host in [
            "localhost",
            "127.0.0.1",
            "0x7f.1",
            "[::ffff:127.0.0.1]",
            "0.0.0.0",
            "loop.free.test",
            "own.free.test",
        ] {
            let said = agent.does(&format!("curl -sS --noproxy '' 'http://{host}:8002/'"));
            assert!(said.contains("is denied by"), "{host}: {said}");
        }
        agent.cannot("curl -fsS --noproxy '' http://loop.free.test:8001/");
        agent.cannot("curl -fsS http://localhost:8002/");
        assert_eq!(unlisted.take() + &listed.take(), "");

        let greet = "openssl s_client -proxy ${https_proxy#http://} -connect free.test:443";
        for other in [format!("{greet} -servername asked.test"), format!("{greet} -noservername")] {
            agent.cannot(&other);
        }
        agent.cannot("curl -fsS -p http://free.test:443/");
        assert_eq!(tls.take(), "");
        agent.cannot(&format!("{greet} -servername FREE.test"));
        assert!(tls.take().contains("FREE.test"));
    });
}

#[test]
#[ignore = "needs bubblewrap and iproute2"]
fn an_open_connection_is_closed_when_a_label_or_a_rule_comes_to_forbid_it() {
    in_own_network(|| {
        let server = Server::on(TcpListener::bind("127.0.0.1:8001").unwrap());
        let labels = json!({"seen": {"tools": ["animus.subject.list"]}});
        let machine = machine(User::Root, json!({"run": {"local": ["127.0.0.1:8001"]}, "labels": labels}));
        let forbid = |condition: &str| {
            let head = r#"@id("f") @reason("No.") forbid (principal, action == Action::"animus.client.connect", resource)"#;
            machine.write(".animus/policies/forbid.cedar", format!("{head} when {{ {condition} }};"));
        };
        let open = "exec 3<>/dev/tcp/127.0.0.1/8001 && echo first >&3 && grep -qm1 hello <&3";
        let mut agent = Agent::start(&machine);
        agent.does(open);
        forbid("true");
        agent.does("cat <&3");
        assert_eq!(server.take(), "first\n");

        forbid(r#"context.history.labels.contains(Label::"seen")"#);
        agent.does(open);
        agent.does("animus subject list && echo second >&3 && cat <&3");
        assert_eq!(server.take(), "first\n");
    });
}
