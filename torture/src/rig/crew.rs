//! The worker processes. Each has a seat, which its successor takes if it is killed.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::door::Pids;
use crate::Result;
use crate::tables::Setup;
use crate::worker::{JOB, Job, Role};

/// How long workers get to finish their calls.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Crew {
    pub(crate) roles: Vec<Role>,
    /// They have no names, so they go with this process however it ends.
    pub(crate) histories: Vec<File>,
    pub(crate) pids: Pids,
    children: RefCell<Vec<Child>>,
    spawned: Cell<i64>,
    setup: Setup,
    database_url: String,
    seed: u64,
}

impl Crew {
    pub(crate) fn new(
        roles: Vec<Role>,
        setup: Setup,
        database_url: String,
        seed: u64,
    ) -> Result<Self> {
        Ok(Self {
            histories: roles.iter().map(|_| tempfile::tempfile()).collect::<Result<_, _>>()?,
            pids: roles.iter().map(|_| AtomicU32::new(0)).collect(),
            children: RefCell::default(),
            spawned: Cell::new(0),
            roles,
            setup,
            database_url,
            seed,
        })
    }

    pub(crate) fn start(&self) -> Result<()> {
        for seat in 0..self.roles.len() {
            self.children.borrow_mut().push(self.spawn(seat)?);
        }
        Ok(())
    }

    pub(crate) fn signal(&self, seat: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.children.borrow()[seat]), signal)?)
    }

    pub(crate) fn kill_and_replace(&self, seat: usize) -> Result<()> {
        let child = &mut self.children.borrow_mut()[seat];
        if let Some(status) = child.try_wait()? {
            return Err(format!("worker {seat} ended by itself: {status}").into());
        }
        child.kill()?;
        child.wait()?;
        // Its last line may be torn.
        writeln!(&self.histories[seat])?;
        *child = self.spawn(seat)?;
        Ok(())
    }

    /// Lets every worker finish, and returns what went wrong with any.
    pub(crate) async fn dismiss(&self) -> Result<Vec<String>> {
        self.children.borrow_mut().iter_mut().for_each(|child| child.stdin = None);
        let (deadline, mut problems) = (Instant::now() + PATIENCE, Vec::new());
        for seat in 0..self.roles.len() {
            let status = || self.children.borrow_mut()[seat].try_wait();
            while status()?.is_none() && Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            match status()? {
                Some(status) if status.success() => {}
                Some(status) => problems.push(format!("worker {seat} failed: {status}")),
                None => problems.push(format!("worker {seat} hung for {PATIENCE:?}")),
            }
        }
        self.kill_all();
        Ok(problems)
    }

    fn spawn(&self, seat: usize) -> Result<Child> {
        self.spawned.update(|count| count + 1);
        let job = Job {
            role: self.roles[seat],
            setup: self.setup,
            // One of the library's three writers, one reader of two, and the plain writer.
            hostile: seat % 2 == 1,
            database_url: self.database_url.clone(),
            seed: self.seed,
            number: self.spawned.get(),
        };
        // This path still leads to the running program after a rebuild has replaced its file.
        let child = Command::new("/proc/self/exe")
            .env(JOB, serde_json::to_string(&job)?)
            .stdin(Stdio::piped())
            .stdout(self.histories[seat].try_clone()?)
            .spawn()?;
        self.pids[seat].store(child.id(), Relaxed);
        Ok(child)
    }

    fn kill_all(&self) {
        for mut child in self.children.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.kill_all();
    }
}
