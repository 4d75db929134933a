//! Compares all of a table's cached entries with the database, and drops those that differ.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::walk::{Entries, Walker};
use super::{AdminClient, cause, tables};
use crate::cluster::{Health, View};
use crate::coherence::verify::{self, Hit};
use crate::database::{Backend, Connection, STATEMENT_TIMEOUT};
use crate::observe::printable;
use crate::second_level::wait_for_commits;
use crate::store::StoreError;
use crate::{Error, ErrorKind, Result};

/// Few, since each entry may be most of a megabyte.
const ENTRIES_PER_CALL: usize = 64;

/// What a verification found. It holds no keys and no values, since any may be secret.
#[derive(Debug, Default, Serialize)]
pub struct Verification {
    pub table: String,
    pub checked: u64,
    pub mismatched: u64,
    pub repaired: u64,
    /// Entries that no reader would be served: outdated, or being written or filled.
    pub skipped: u64,
    /// How many entries could not be checked, by cause.
    pub unchecked: BTreeMap<String, u64>,
    /// The servers whose entries could not even be counted, each with the cause.
    pub unlisted: BTreeMap<String, String>,
    /// The servers that are not up. Nobody reads them, and they come back under a new epoch.
    pub unread: BTreeSet<String>,
    /// Whether processes also hold the table in memory, where it cannot be checked.
    pub first_level: bool,
}

/// What a verification is doing.
#[derive(Debug, Clone, Copy)]
pub enum Progress {
    Listing,
    Entries { read: usize, of: usize },
    Rows { read: u64 },
    Confirming { entries: usize },
}

struct Verifier<'a, DB: Backend> {
    client: &'a AdminClient<DB>,
    walker: Walker,
    found: Verification,
    report: &'a dyn Fn(Progress),
}

impl<DB: Backend> AdminClient<DB> {
    /// Holds at most `batch` keys at once, and reads the table once for each such batch.
    pub async fn verify(
        &self,
        given: &str,
        batch: NonZeroUsize,
        report: &dyn Fn(Progress),
    ) -> Result<Verification> {
        // A clone's control table still leads to the original's entries.
        if self.cluster.database_has_moved().await? {
            let message = "the database has restarted or been cloned since a process last used it, so \
                           its cache will start empty; start the application first";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let name = self.cached_table(given).await?;
        let catalog =
            tables::read_catalog(&mut Connection::acquire(&self.pool).await?, &[&name]).await?;
        let (id, view) = (name.to_string(), self.cluster.view());
        let table = catalog.tables.into_iter().flatten().next().ok_or_else(|| {
            Error::new(ErrorKind::Schema, format!("{} has just been dropped", printable(&id)))
        })?;
        let (whole, mut keyed): (Vec<_>, Vec<_>) =
            view.indexes_of(&id).iter().cloned().partition(|index| index.columns.is_empty());
        keyed.retain(|spec| view.index(spec.id).is_some_and(|index| index.is_read()));
        if keyed.is_empty() {
            let why = if whole.is_empty() {
                "its mode is not `on` or `shadow`, or no process declares an index; see `rapidash status`"
            } else {
                "processes hold it in memory; `rapidash invalidate` has them reload it"
            };
            let message = format!("{} is not read from cache servers: {why}", printable(&id));
            return Err(Error::new(ErrorKind::Usage, message));
        }

        let found =
            Verification { table: id, first_level: !whole.is_empty(), ..Verification::default() };
        let mut run = Verifier { client: self, walker: Walker::new(table, keyed), found, report };
        let mut after = String::new();
        loop {
            let keys = run.list(&after, batch.get()).await?;
            let last = keys.last().filter(|_| keys.len() == batch.get()).cloned();
            run.check(keys).await?;
            match last {
                Some(last) => after = last,
                None => return Ok(run.found),
            }
        }
    }
}

impl<DB: Backend> Verifier<'_, DB> {
    /// The first keys past `after`. Each batch lists anew, since Memcached's list can be neither
    /// resumed nor left waiting.
    async fn list(&mut self, after: &str, batch: usize) -> Result<Vec<String>> {
        (self.report)(Progress::Listing);
        let (view, indexes) = (self.client.cluster.refresh().await?, &self.walker.indexes);
        let (prefix, mut keys) = (view.entry_key(""), BTreeSet::new());
        let mut keep = |key: &str| {
            let key = key.strip_prefix(&prefix).unwrap_or_default();
            if key > after && indexes.iter().any(|index| index.may_have(key)) {
                keys.insert(key.to_owned());
                if keys.len() > batch {
                    keys.pop_last();
                }
            }
        };
        let used: BTreeSet<_> =
            indexes.iter().flat_map(|it| view.servers_in(&it.route.set)).collect();
        for (at, entry) in used.into_iter().map(|at| (at, &view.servers[at])) {
            if view.health(at) != Health::Up {
                self.found.unread.insert(entry.name.clone());
                continue;
            }
            let listing = async { entry.client.clone()?.list(&prefix, &mut keep).await };
            if let Err(error) = listing.await {
                self.found.unlisted.insert(entry.name.clone(), cause(&error));
            }
        }
        Ok(keys.into_iter().collect())
    }

    async fn check(&mut self, keys: Vec<String>) -> Result<()> {
        let (mut entries, start) = (Entries::default(), Instant::now());
        for (n, part) in keys.chunks(ENTRIES_PER_CALL).enumerate() {
            (self.report)(Progress::Entries { read: n * ENTRIES_PER_CALL, of: keys.len() });
            let view = self.client.cluster.valid_view().await?;
            for hit in self.hits(&view, part).await {
                match self.walker.summarize(&hit) {
                    Some(cached) => _ = entries.insert(hit.key, (cached, None)),
                    None => {
                        self.cannot_check("it is damaged, or has a column that the table lacks")
                    }
                }
            }
        }
        drop(keys);
        self.keep_differing(&mut entries).await?;
        if entries.is_empty() { Ok(()) } else { self.confirm(entries, start.elapsed()).await }
    }

    /// An entry is stale only if it outlasts any commit under way, and differs while nothing writes it.
    /// Equal values would not show that, since writes may change rows and change them back.
    async fn confirm(&mut self, first: Entries, walk: Duration) -> Result<()> {
        (self.report)(Progress::Confirming { entries: first.len() });
        let cluster = &self.client.cluster;
        wait_for_commits(cluster).await;
        let (mut second, mut leases) = (Entries::default(), Vec::new());
        for part in first.keys().cloned().collect::<Vec<_>>().chunks(ENTRIES_PER_CALL) {
            let view = cluster.valid_view().await?;
            let mut lasting = self.hits(&view, part).await;
            lasting.retain(|hit| {
                let same = self.walker.summarize(hit) == Some(first[&hit.key].0);
                self.found.skipped += u64::from(!same);
                same
            });
            let leased = self.present(verify::lease(cluster, &view, lasting, 4 * walk).await);
            second.extend(leased.iter().map(|hit| (hit.key.clone(), first[&hit.key])));
            leases.push((view, leased));
        }
        self.keep_differing(&mut second).await?;

        let mut stale = 0;
        for (view, leased) in leases.into_iter().filter(|it| !it.1.is_empty()) {
            let unwritten = verify::unwritten(cluster, &view, leased).await?;
            stale += unwritten.iter().filter(|hit| second.contains_key(&hit.key)).count() as u64;
        }
        self.found.skipped += second.len() as u64 - stale;
        self.found.checked += stale;
        self.found.mismatched += stale;
        self.found.repaired += stale;
        Ok(())
    }

    /// Reads the table, and counts and forgets the entries that agree with it.
    async fn keep_differing(&mut self, entries: &mut Entries) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        // In the state in which the entries were filled, whatever the server's defaults.
        let mut connection = Connection::open(&self.client.pool, STATEMENT_TIMEOUT).await?;
        let report = |read| (self.report)(Progress::Rows { read });
        self.walker.walk(&mut connection, entries, report).await?;
        connection.discard().await;
        entries.retain(|_, (cached, stored)| {
            match stored {
                Some(stored) if *stored != cached.digest => return true,
                Some(_) => self.found.checked += 1,
                None => self.cannot_check("one of its rows holds a value that cannot be read"),
            }
            false
        });
        Ok(())
    }

    async fn hits(&mut self, view: &View, keys: &[String]) -> Vec<Hit> {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        self.present(verify::hits(&self.client.cluster, view, &self.walker.indexes, &keys).await)
    }

    /// The answers that are hits. It counts the others.
    fn present(&mut self, answers: Vec<Result<Option<Hit>, StoreError>>) -> Vec<Hit> {
        let mut hits = Vec::new();
        for answer in answers {
            match answer {
                Ok(Some(hit)) => hits.push(hit),
                Ok(None) => self.found.skipped += 1,
                Err(error) => self.cannot_check(&error.to_string()),
            }
        }
        hits
    }

    fn cannot_check(&mut self, cause: &str) {
        *self.found.unchecked.entry(cause.to_owned()).or_default() += 1;
    }
}
