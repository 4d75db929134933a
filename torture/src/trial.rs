//! One database with one kind of cache: run, sweep, check.

use std::fs::File;

use fastrand::Rng;
use rapidash::prelude::*;
use tokio::time::{Instant, sleep};

use crate::check::{Checker, Commits, Tally};
use crate::history::{Event, Index, LEASE, Read, replay};
use crate::options::Options;
use crate::rig::{Rig, Store};
use crate::tables::{Change, Database, GROUPS, Item, Setup, keys};
use crate::worker::{Counters, Role, observe};
use crate::{Result, faults};

pub(crate) async fn run<DB: Database>(
    url: &str,
    store: Store,
    seed: u64,
    options: &Options,
) -> Result<Tally> {
    let mut roles = vec![Role::Writer, Role::Writer, Role::Writer, Role::Reader, Role::Reader];
    if options.setup == Setup::Followed {
        roles.extend([Role::PlainWriter, Role::SyncingWriter]);
    }
    roles.extend(options.rogue_writer.then_some(Role::Rogue));
    let rig = Rig::<DB>::start(url, store, roles, options.setup, seed).await?;
    // Full servers evict from the first second on.
    sweep(&rig.cache).await?;
    rig.crew.start()?;
    // A short run could otherwise end before a worker had warmed up.
    let patience = Instant::now() + 30 * LEASE;
    let is_silent = |history: &File| history.metadata().is_ok_and(|it| it.len() == 0);
    while Instant::now() < patience && rig.crew.histories.iter().any(is_silent) {
        sleep(LEASE / 20).await;
    }
    let filled = rig.evictions();
    let faults = faults::inject(&rig, Rng::with_seed(seed), Instant::now() + options.share()).await;
    let mut problems = rig.crew.dismiss().await?;
    match faults {
        Ok(faults) => {
            let evictions = rig.evictions().saturating_sub(filled);
            println!("  faults: {faults:?}, and {evictions} evictions");
        }
        Err(error) => problems.push(error.to_string()),
    }

    // A killed writer's fence, new epoch or record takes this long to be seen.
    sleep(LEASE).await;
    let before = rig.cache.stats();
    let swept = sweep(&rig.cache).await?;
    println!("  sweep: {} entries were cached", (rig.cache.stats() - before).hits);
    let ledger = Change::query().order_by(Change::POSITION.asc()).fetch_all(&rig.cache).await?;
    let ledger: Vec<_> = ledger.iter().map(|change| (change.row(), change.deleted)).collect();
    let table = Item::query().bypass_cache().fetch_all(&rig.cache).await?;
    let table: Vec<_> = table.iter().map(Item::row).collect();
    rig.cache.close().await;
    rig.cache.pool().close().await;

    let mut commits = Commits::default();
    // This process relays records too.
    Counters::default().new_whole_tables(&rig.cache).into_iter().for_each(|it| commits.note(it));
    for history in &rig.crew.histories {
        replay(history, |event| commits.note(event))?;
    }
    let mut checker = Checker::new(commits, &ledger, &table);
    for history in &rig.crew.histories {
        replay(history, |event| {
            if let Event::Read(read) = event {
                checker.read(&read);
            }
        })?;
    }
    swept.iter().for_each(|read| checker.sweep(read));
    let mut tally = checker.finish();
    problems.iter().for_each(|problem| tally.error(problem));
    Ok(tally)
}

/// Reads every key. The hot groups come first, before the sweep's own fills can evict them.
async fn sweep<DB: Database>(cache: &Cache<DB>) -> Result<Vec<Read>> {
    let mut reads = Vec::new();
    for group in 0..GROUPS {
        for index in Index::ALL {
            reads.push(observe(cache, index, keys(index, group).collect()).await?.0);
        }
    }
    Ok(reads)
}
