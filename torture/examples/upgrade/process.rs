//! One process of the application in `deployed.rs`.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::Result;

/// How long anything may take before it counts as hung.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Build {
    Released,
    SoleWriter,
    InstallTriggers,
}

pub(crate) struct Process {
    child: Child,
    pub(crate) client: Client,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Client {
    pub(crate) build: Build,
    port: u16,
}

/// A program that was built with this one.
pub(crate) fn beside(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

impl Process {
    /// Fails with the reason, if it refuses to warm up.
    pub(crate) async fn start(build: Build, url: &str, server: Option<&str>) -> Result<Self> {
        let (program, call) = match build {
            Build::Released => ("released", "neither"),
            Build::SoleWriter => ("deployed", "sole_writer"),
            Build::InstallTriggers => ("deployed", "install_triggers"),
        };
        let mut command = Command::new(beside(program)?);
        command.args([url, call]).args(server).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let mut output = BufReader::new(child.stdout.take().ok_or("it has no output")?).lines();
        let line = timeout(PATIENCE, output.next_line()).await??.unwrap_or_default();
        let port = line.parse().map_err(|_| format!("{build:?} did not warm up: {line}"))?;
        Ok(Self { child, client: Client { build, port } })
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        self.child.stdin = None;
        match timeout(PATIENCE, self.child.wait()).await?? {
            status if status.success() => Ok(()),
            status => Err(format!("{:?} ended with {status}", self.client.build).into()),
        }
    }
}

impl Client {
    pub(crate) async fn ask(self, verb: &str, number: usize) -> Result<Vec<i64>> {
        let (request, mut reply) = (format!("{verb} {number}"), String::new());
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        timeout(PATIENCE, stream.read_to_string(&mut reply)).await??;
        let failure = |_| format!("{:?} failed at `{request}`: {reply}", self.build).into();
        serde_json::from_str(&reply).map_err(failure)
    }

    pub(crate) async fn ask_one(self, verb: &str, number: usize) -> Result<i64> {
        match self.ask(verb, number).await?[..] {
            [answer] => Ok(answer),
            ref other => Err(format!("{:?} answered `{verb}` with {other:?}", self.build).into()),
        }
    }
}
