//! Runs a server from an installed program, in a temporary folder.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::process::Group;
use crate::recipe::Recipe;
use crate::server::{START_TIMEOUT, exchange};
use crate::{Builder, Product, free_port};

pub(crate) struct Runner {
    recipe: Recipe,
    group: Mutex<Group>,
    port: u16,
    pooler_port: Option<u16>,
}

impl Runner {
    pub(crate) fn start(settings: Builder) -> Self {
        let product = settings.product;
        let folder = tempfile::Builder::new().prefix("rapidash-").tempdir();
        let folder = folder.expect("a temporary folder can be created").keep();
        let mut group = Group::new(&folder);
        let recipe = Recipe::new(settings, folder);
        if let Err(log) = recipe.initialise(&mut group) {
            panic!("cannot initialise {product:?}: {log}");
        }
        let pooled = product == Product::Postgres
            && env::var_os("RAPIDASH_TEST_PGBOUNCER").is_some_and(|value| value == "1");
        let mut server = Self { recipe, group: Mutex::new(group), port: 0, pooler_port: None };
        // Another process can take a port between our finding it and the server's binding it.
        let mut attempts = 0;
        loop {
            server.port = free_port();
            server.pooler_port = pooled.then(free_port);
            attempts += 1;
            match server.launch() {
                Ok(()) => return server,
                Err(log) if attempts < 5 && log.contains("already in use") => {}
                Err(log) => panic!("cannot start {product:?}: {log}"),
            }
        }
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn pooler_port(&self) -> Option<u16> {
        self.pooler_port
    }

    pub(crate) fn kill(&self) {
        self.group().kill();
    }

    pub(crate) fn freeze(&self) {
        self.group().signal("STOP");
    }

    pub(crate) fn thaw(&self) {
        self.group().signal("CONT");
    }

    fn group(&self) -> MutexGuard<'_, Group> {
        self.group.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills the server if it runs, and starts it. The error is its log.
    pub(crate) fn launch(&self) -> Result<(), String> {
        let mut group = self.group();
        group.kill();
        // SIGQUIT is a crash to PostgreSQL too, but one that frees its shared memory.
        let end = if self.recipe.settings.product == Product::Postgres { "QUIT" } else { "KILL" };
        let log = self.recipe.folder.join("server.log");
        let pid = group.spawn(&mut self.recipe.serve(self.port), &log, end);
        self.wait(&mut group, "server.log", || self.is_ready(pid))?;
        let Some(port) = self.pooler_port else { return Ok(()) };
        let log = self.recipe.folder.join("pgbouncer.log");
        group.spawn(&mut self.recipe.pgbouncer(port, self.port), &log, "KILL");
        self.wait(&mut group, "pgbouncer.log", || self.read("pgbouncer.log").contains("process up"))
    }

    fn wait(&self, group: &mut Group, log: &str, ready: impl Fn() -> bool) -> Result<(), String> {
        let started = Instant::now();
        while !ready() {
            if let Some(status) = group.exited() {
                return Err(format!("{status}\n{}", self.read(log)));
            }
            if started.elapsed() > START_TIMEOUT {
                return Err(format!("not ready after {START_TIMEOUT:?}\n{}", self.read(log)));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// An open port is no proof: it may be another process's, or the server may be recovering.
    fn is_ready(&self, pid: u32) -> bool {
        if let Some(text) = self.recipe.settings.ready_at {
            return self.read("server.log").contains(text);
        }
        let ask = |line| exchange(self.port, line).unwrap_or_default();
        match self.recipe.settings.product {
            Product::MySql => self.read("server.log").contains("ready for connections"),
            Product::Postgres => {
                let status = self.read("data/postmaster.pid");
                status.starts_with(&format!("{pid}\n")) && status.trim_end().ends_with("ready")
            }
            Product::Memcached => ask("stats").contains(&format!("STAT pid {pid}\r")),
            Product::Redis => self.read("server.log").contains("Ready to accept connections"),
        }
    }

    fn read(&self, file: &str) -> String {
        let bytes = fs::read(self.recipe.folder.join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
