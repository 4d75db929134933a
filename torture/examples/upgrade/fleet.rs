//! The processes that are deployed, each under traffic from its start to its end.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::process::{Client, PATIENCE, Process};
use crate::traffic::{Traffic, Versions};

/// Longer than a lease and a schema check, so that every process has met the change.
const PHASE: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub(crate) struct Fleet {
    /// The oldest first.
    members: VecDeque<Member>,
    pub(crate) versions: Rc<Versions>,
    /// How many have ever joined. Each has stored last-level values under its number.
    joined: usize,
}

struct Member {
    process: Process,
    traffic: Rc<Traffic>,
    task: JoinHandle<Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hits {
    Required,
    Optional,
}

impl Fleet {
    pub(crate) async fn add(&mut self, process: Process) -> Result<()> {
        let (client, traffic) = (process.client, Rc::<Traffic>::default());
        client.ask("store", self.joined).await?;
        self.joined += 1;
        let (own, versions) = (traffic.clone(), self.versions.clone());
        let task = spawn_local(async move { own.run(client, &versions).await });
        self.members.push_back(Member { process, traffic, task });
        Ok(())
    }

    pub(crate) async fn stop_oldest(&mut self) -> Result<()> {
        let member = self.members.pop_front().ok_or("no process is left")?;
        member.traffic.is_ending.set(true);
        member.task.await??;
        member.process.stop().await
    }

    pub(crate) fn clients(&self) -> Vec<Client> {
        self.members.iter().map(|member| member.process.client).collect()
    }

    /// Lets the traffic run until every process has read, written and perhaps hit, and checks that
    /// each finds the last-level values of all before it.
    pub(crate) async fn hold(&mut self, phase: &str, hits: Hits) -> Result<()> {
        let (began, before, clients) = (Instant::now(), self.counts().await?, self.clients());
        try_join_all(clients.iter().map(|&client| self.versions.write_plan(client))).await?;
        let least = [100, 3, if hits == Hits::Required { 20 } else { 0 }];
        let made = loop {
            sleep(Duration::from_millis(100)).await;
            if let Some(member) = self.members.iter_mut().find(|member| member.task.is_finished()) {
                (&mut member.task).await?.map_err(|error| format!("{phase}: {error}"))?;
            }
            let now = self.counts().await?;
            let made =
                now.iter().zip(&before).map(|(now, old)| [0, 1, 2].map(|at| now[at] - old[at]));
            let made: Vec<_> = made.collect();
            let is_enough = made.iter().all(|made| made.iter().zip(&least).all(|(a, b)| a >= b));
            if is_enough && began.elapsed() > PHASE {
                break made;
            } else if began.elapsed() > PATIENCE {
                return Err(format!("{phase}: too few reads, writes or hits: {made:?}").into());
            }
        };
        println!("  {phase}");
        for (client, [reads, writes, hits]) in clients.iter().zip(made) {
            let build = client.build;
            println!("    {build:?}: reads={reads} writes={writes} second-level hits={hits}");
            for number in 0..self.joined {
                if client.ask("stored", number).await? != [number as i64; 2] {
                    return Err(format!("{build:?} lacks the values of process {number}").into());
                }
            }
        }
        Ok(())
    }

    /// Each process's reads, writes and second-level hits.
    async fn counts(&self) -> Result<Vec<[u64; 3]>> {
        let count = async |Member { process, traffic, .. }: &Member| {
            let hits = process.client.ask_one("hits", 0).await?;
            Ok([traffic.reads.get(), traffic.writes.get(), hits as u64])
        };
        try_join_all(self.members.iter().map(count)).await
    }
}
