//! The shop as a process, and a client for it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

/// On free ports, and deaf to the variables of whoever runs the tests.
pub(crate) fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rapidash-shop"));
    command.env_clear().env("LISTEN", "127.0.0.1:0").env("DASHBOARD_PORT", "0");
    command
}

pub(crate) struct Instance {
    child: Child,
    output: BufReader<ChildStdout>,
    agent: ureq::Agent,
    shop: String,
    dashboard: String,
}

impl Instance {
    pub(crate) fn start(variables: &[(&str, &str)]) -> Self {
        let mut child =
            command().envs(variables.iter().copied()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let [shop, dashboard] = ["Shop: ", "Dashboard: "].map(|label| {
            let line = output.by_ref().lines().next().expect("the shop starts").unwrap();
            line.strip_prefix(label).expect("it prints its addresses").to_owned()
        });
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        Self { child, output, agent, shop, dashboard }
    }

    pub(crate) fn get(&self, path: &str) -> (u16, Value) {
        reply(self.agent.get(format!("{}{path}", self.shop)).call().unwrap())
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> (u16, Value) {
        reply(self.agent.post(format!("{}{path}", self.shop)).send_json(body).unwrap())
    }

    /// Reads `path` until `level` counts a hit on `table`. Every read must give `expected`.
    ///
    /// The first may miss, and on a busy machine a lease may lapse and send others to the database.
    #[track_caller]
    pub(crate) fn assert_hit(&self, path: &str, level: &str, table: &str, expected: &Value) {
        let started = Instant::now();
        loop {
            let before = self.hits(level, table);
            assert_eq!(self.get(path), (200, expected.clone()), "{path}");
            if self.hits(level, table) > before {
                return;
            }
            assert!(started.elapsed() < PATIENCE, "{path} never hit the {level} level");
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn hits(&self, level: &str, table: &str) -> u64 {
        let mut response = self.agent.get(format!("{}/metrics", self.dashboard)).call().unwrap();
        let metrics = response.body_mut().read_to_string().unwrap();
        let parts = ["rapidash_hits_total{", &format!("level=\"{level}\""), &format!("{table}\"")];
        let series = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    #[track_caller]
    pub(crate) fn assert_stops_on(mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        let started = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(started.elapsed() < PATIENCE, "the shop did not stop");
            thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        assert_eq!(std::io::read_to_string(&mut self.output).unwrap(), "Stopped\n");
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// An error's plain text becomes a JSON string.
fn reply(mut response: ureq::http::Response<ureq::Body>) -> (u16, Value) {
    let text = response.body_mut().read_to_string().unwrap();
    (response.status().as_u16(), serde_json::from_str(&text).unwrap_or(Value::String(text)))
}
