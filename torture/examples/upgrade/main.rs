//! Rolls this version out over the released one and back, under traffic. `scripts/check-upgrade`
//! builds the programs and runs it.

mod database;
mod fleet;
mod process;
mod traffic;

use std::process::ExitCode;
use std::time::Duration;

use rapidash_testkit::{Product, Server};
use tokio::process::Command;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use database::Database;
use fleet::{Fleet, Hits};
use process::{Build, PATIENCE, Process, beside};
use traffic::{IDLE_ACCOUNT, OUTSIDE_ACCOUNT};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for name in std::env::args().skip(1) {
        println!("{name}");
        match LocalSet::new().run_until(check(&name)).await {
            Ok(()) => println!("{name} passed"),
            Err(error) => {
                println!("{name} FAILED: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

async fn check(name: &str) -> Result<()> {
    let (server, store) = match name {
        "mysql" => (Some(Server::start(Product::MySql)), Server::start(Product::Memcached)),
        "postgres" => (Some(Server::start(Product::Postgres)), Server::start(Product::Redis)),
        "sqlite" => (None, Server::start(Product::Redis)),
        _ => return Err("there is no such database".into()),
    };
    let folder = tempfile::tempdir()?;
    let url = match &server {
        Some(server) => server.direct_url("rapidash"),
        None => format!("sqlite://{}/upgrade.db?mode=rwc", folder.path().display()),
    };
    let mut deploy = Deploy { database: Database::create(url).await?, fleet: Fleet::default() };
    deploy.start_released(&store.url()).await?;
    deploy.upgrade().await?;
    deploy.roll_back().await?;
    deploy.install_triggers_too_soon().await
}

/// Two processes serve, and a third while one is replaced.
struct Deploy {
    database: Database,
    fleet: Fleet,
}

impl Deploy {
    async fn start_released(&mut self, server: &str) -> Result<()> {
        let first = Process::start(Build::Released, &self.database.url, Some(server)).await?;
        self.fleet.add(first).await?;
        self.fleet.add(self.start(Build::Released).await?).await?;
        self.fleet.hold("before the upgrade", Hits::Required).await
    }

    async fn upgrade(&mut self) -> Result<()> {
        self.share_entries().await?;
        self.roll_out("upgrade, sole_writer", Build::SoleWriter).await?;
        self.roll_out("upgrade, install_triggers", Build::InstallTriggers).await?;
        self.write_from_outside().await
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.roll_out("rollback, sole_writer", Build::SoleWriter).await?;
        self.remove_change_log().await?;
        self.fleet.hold("rollback, change log removed", Hits::Required).await?;
        self.roll_out("rollback, released", Build::Released).await
    }

    /// The mistake of skipping `sole_writer`, which may cost speed and restarts but no stale read.
    async fn install_triggers_too_soon(&mut self) -> Result<()> {
        let released = self.fleet.clients()[0];
        self.fleet.add(self.start(Build::InstallTriggers).await?).await?;
        self.fleet.hold("triggers installed under the released version", Hits::Optional).await?;
        let before = released.ask_one("whole_tables", 0).await?;
        self.fleet.hold("and noticed by it", Hits::Optional).await?;
        // One is for the phase's write to the first level.
        if released.ask_one("whole_tables", 0).await? <= before + 1 {
            return Err("the released version took no notice of the triggers".into());
        }
        match self.start(Build::Released).await {
            Err(error) if error.to_string().contains("trigger") => {}
            Err(error) => return Err(error),
            Ok(_) => return Err("the released version warmed up beside the triggers".into()),
        }
        for _ in self.fleet.clients() {
            self.fleet.stop_oldest().await?;
        }
        Ok(())
    }

    async fn start(&self, build: Build) -> Result<Process> {
        Process::start(build, &self.database.url, None).await
    }

    async fn roll_out(&mut self, step: &str, build: Build) -> Result<()> {
        for progress in ["half", "all"] {
            self.fleet.add(self.start(build).await?).await?;
            self.fleet.stop_oldest().await?;
            self.fleet.hold(&format!("{step}: {progress}"), Hits::Required).await?;
        }
        Ok(())
    }

    /// The first reads of a new process hit the entries that a released one filled.
    async fn share_entries(&self) -> Result<()> {
        let (new, versions) = (self.start(Build::SoleWriter).await?, &self.fleet.versions);
        versions.read(self.fleet.clients()[0], IDLE_ACCOUNT).await?;
        // A fill ends after its read has returned.
        sleep(Duration::from_millis(500)).await;
        versions.read(new.client, IDLE_ACCOUNT).await?;
        match new.client.ask_one("hits", 0).await? {
            3 => new.stop().await,
            hits => Err(format!("only {hits} of the released version's 3 entries were hit").into()),
        }
    }

    /// Shows that the upgrade has taken effect.
    async fn write_from_outside(&self) -> Result<()> {
        let (clients, versions) = (self.fleet.clients(), &self.fleet.versions);
        let sql = format!("UPDATE accounts SET version = 1 WHERE id = {OUTSIDE_ACCOUNT}");
        self.database.run(&sql).await?;
        clients[0].ask("sync", 0).await?;
        versions.accounts[OUTSIDE_ACCOUNT].set(1);
        versions.read(clients[1], OUTSIDE_ACCOUNT).await
    }

    async fn remove_change_log(&self) -> Result<()> {
        let had_log = self.database.has_change_log().await?;
        let mut command = Command::new(beside("../rapidash")?);
        // The application checks its schema each second.
        command.args(["migrate", "--remove", "--wait", "3s"]).env_clear().kill_on_drop(true);
        let output = timeout(PATIENCE, command.env("DATABASE_URL", &self.database.url).output());
        let output = output.await??;
        if !output.status.success() {
            return Err(
                format!("rapidash migrate: {}", String::from_utf8_lossy(&output.stderr)).into()
            );
        }
        match (had_log, self.database.has_change_log().await?) {
            (true, false) => Ok(()),
            found => Err(format!("a change log before and after its removal: {found:?}").into()),
        }
    }
}
