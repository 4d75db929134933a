//! Reads and writes through a process, and holds each read to the writes that had returned.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use tokio::time::sleep;

use crate::Result;
use crate::process::Client;

pub(crate) const ACCOUNTS: usize = 16;
/// How many accounts with consecutive ids share a team.
pub(crate) const TEAM: usize = 4;
const WRITTEN: Range<usize> = 0..8;
/// The traffic reads it, but only plain SQL writes it.
pub(crate) const OUTSIDE_ACCOUNT: usize = 8;
/// The traffic touches none of its entries.
pub(crate) const IDLE_ACCOUNT: usize = 12;

/// For each row, the highest version whose write has returned.
#[derive(Default)]
pub(crate) struct Versions {
    pub(crate) accounts: [Cell<i64>; ACCOUNTS],
    plan: Cell<i64>,
}

/// What one process has been asked.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) reads: Cell<u64>,
    pub(crate) writes: Cell<u64>,
    pub(crate) is_ending: Cell<bool>,
}

impl Traffic {
    /// Ends at the first error or stale read.
    pub(crate) async fn run(&self, client: Client, versions: &Versions) -> Result<()> {
        let reading = async {
            while !self.is_ending.get() {
                versions.read(client, fastrand::usize(..=OUTSIDE_ACCOUNT)).await?;
                self.reads.update(|reads| reads + 4);
                sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        let writing = async {
            while !self.is_ending.get() {
                let id = fastrand::usize(WRITTEN);
                let version = client.ask_one("write", id).await?;
                versions.accounts[id].update(|known| known.max(version));
                self.writes.update(|writes| writes + 1);
                sleep(Duration::from_millis(fastrand::u64(20..120))).await;
            }
            Ok(())
        };
        tokio::try_join!(reading, writing).map(drop)
    }
}

impl Versions {
    /// Reads an account by each of its three indexes, and the first-level table.
    pub(crate) async fn read(&self, client: Client, id: usize) -> Result<()> {
        let (team, account) = (id / TEAM, &self.accounts[id..=id]);
        for (verb, key, rows) in [
            ("by_id", id, account),
            ("by_email", id, account),
            ("by_team", team, &self.accounts[team * TEAM..][..TEAM]),
            ("plan", 0, std::slice::from_ref(&self.plan)),
        ] {
            let due: Vec<_> = rows.iter().map(Cell::get).collect();
            let seen = client.ask(verb, key).await?;
            if seen.len() != due.len() || seen.iter().zip(&due).any(|(seen, due)| seen < due) {
                let build = client.build;
                return Err(
                    format!("stale: {build:?} read {seen:?} {verb} {key}, after {due:?}").into()
                );
            }
        }
        Ok(())
    }

    pub(crate) async fn write_plan(&self, client: Client) -> Result<()> {
        let version = client.ask_one("write_plan", 0).await?;
        self.plan.update(|known| known.max(version));
        Ok(())
    }
}
