//! What a cluster and a Sentinel set both ask of their Redis servers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use crate::Server;
use crate::server::exchange;

/// By default a primary waits five seconds for more replicas before it sends its data.
pub(crate) const PROMPT: [&str; 2] = ["--repl-diskless-sync-delay", "0"];

const PATIENCE: Duration = Duration::from_secs(60);

/// Empty if the server is down.
pub(crate) fn ask(server: &Server, line: &str) -> String {
    exchange(server.port(), line).unwrap_or_default()
}

/// Stays connected until the reply, which Valkey may hold back until its replicas have the change.
pub(crate) fn order(server: &Server, line: &str) {
    let mut socket = TcpStream::connect(("127.0.0.1", server.port())).expect("the server is up");
    socket.set_read_timeout(Some(PATIENCE)).expect("the timeout is not zero");
    socket.write_all(format!("{line}\r\n").as_bytes()).expect("the server takes the command");
    let mut reply = String::new();
    BufReader::new(socket).read_line(&mut reply).expect("the server answers");
    assert!(reply.starts_with('+'), "`{line}` answered {reply}");
}

/// The value in a reply of `name:value` lines, or nothing.
pub(crate) fn field(server: &Server, line: &str, name: &str) -> String {
    let reply = ask(server, line);
    let value = reply.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_default().to_owned()
}

pub(crate) fn is_primary(server: &Server) -> bool {
    field(server, "INFO replication", "role") == "master"
}

pub(crate) fn is_in_step(server: &Server) -> bool {
    is_primary(server) || field(server, "INFO replication", "master_link_status") == "up"
}

pub(crate) fn hosts(servers: &[Server]) -> String {
    let hosts: Vec<_> =
        servers.iter().map(|server| format!("127.0.0.1:{}", server.port())).collect();
    hosts.join(",")
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never happened: {what}");
        thread::sleep(Duration::from_millis(25));
    }
}
