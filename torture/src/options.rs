//! The command line.

use std::time::Duration;

use rapidash_testkit::Product;

use crate::rig::Store;
use crate::tables::Setup;

pub(crate) const USAGE: &str = "\
Usage: scripts/torture [SECONDS] [OPTION...]

Runs writer and reader processes against real servers while injecting faults, then checks
every read. The pairs of a database and a cache share SECONDS (1 to 86400, default 30).
Starting servers and checking take extra time. Needs Linux.

Rows are changed by statements, undeclared triggers and cascades. Each writer has its bound:

  Builder, Lent, Adopted      The library's transactions, with its builder, with undeclared
                              raw SQL, or begun by sqlx: seen when commit returns.
  Synced                      Plain SQL and then sync: seen when that returns.
  Plain                       Plain SQL alone: seen a lease after its commit, or when any
                              later sync returns.

Every second process has a hostile pool: its hooks set a tenant for each task, and its
connections come back with open transactions and changed settings.

  --database mysql|postgres   Only this database.
  --cache memcached|redis     Only this cache.
  --cache cluster|sentinel    A Redis Cluster or Sentinel set instead, with failovers.
  --seed NUMBER               Repeat a run's choice of faults. Timing still differs.
  --sole-writer               No change log: only the builder and declared raw SQL write.
  --rogue-writer              Add a writer that only pretends to sync. The run must fail.
  --help                      Show this text.

The last line is `reads=N hits=N stale=N dirty=N lost=N errors=N`. The exit status is 1
unless the last four are 0 and each pair had hits and every kind of write, and 2 for a bad
argument. The line before it counts whole-table invalidations, which hide stale entries.";

const DATABASES: [(&str, Product); 2] =
    [("mysql", Product::MySql), ("postgres", Product::Postgres)];
/// The first two run by default.
const STORES: [(&str, Store); 4] = [
    ("memcached", Store::Memcached),
    ("redis", Store::Redis),
    ("cluster", Store::Cluster),
    ("sentinel", Store::Sentinel),
];

pub(crate) struct Options {
    seconds: u32,
    pub(crate) databases: Vec<(&'static str, Product)>,
    pub(crate) stores: Vec<(&'static str, Store)>,
    pub(crate) seed: u64,
    pub(crate) setup: Setup,
    pub(crate) rogue_writer: bool,
}

impl Options {
    /// `None` asks for help.
    pub(crate) fn parse(
        mut arguments: impl Iterator<Item = String>,
    ) -> Result<Option<Self>, String> {
        let mut seconds = None;
        let mut options = Self {
            seconds: 30,
            databases: DATABASES.to_vec(),
            stores: STORES[..2].to_vec(),
            seed: fastrand::u32(..).into(),
            setup: Setup::Followed,
            rogue_writer: false,
        };
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
            match argument.as_str() {
                "-h" | "--help" => return Ok(None),
                "--database" => options.databases = vec![choose(&DATABASES, &value()?)?],
                "--cache" => options.stores = vec![choose(&STORES, &value()?)?],
                "--seed" => {
                    let seed = value()?;
                    options.seed = seed
                        .parse()
                        .map_err(|_| format!("the seed `{seed}` is not a whole number"))?;
                }
                "--sole-writer" => options.setup = Setup::SoleWriter,
                "--rogue-writer" => options.rogue_writer = true,
                _ if argument.starts_with("--") => {
                    return Err(format!("unknown option `{argument}`"));
                }
                _ if seconds.is_some() => return Err(format!("unexpected argument `{argument}`")),
                _ => {
                    let number = argument.parse().ok().filter(|n| (1..=86_400).contains(n));
                    let fault = format!("`{argument}` is not a number of seconds from 1 to 86400");
                    seconds = Some(number.ok_or(fault)?);
                }
            }
        }
        Ok(Some(Self { seconds: seconds.unwrap_or(options.seconds), ..options }))
    }

    /// How long each pair runs.
    pub(crate) fn share(&self) -> Duration {
        Duration::from_secs(self.seconds.into()) / (self.databases.len() * self.stores.len()) as u32
    }
}

fn choose<T: Copy>(
    choices: &[(&'static str, T)],
    given: &str,
) -> Result<(&'static str, T), String> {
    choices.iter().copied().find(|(name, _)| *name == given).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("`{given}` is not one of: {}", names.join(", "))
    })
}
