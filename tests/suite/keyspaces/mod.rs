//! Typed keyspaces, in each of their forms and on each store.

mod joining;
mod loading;
mod outliving;
mod races;
mod remote;
mod tiers;
mod transactions;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use rapidash::local::Local;
use rapidash::{Breaker, Clock, KeyspaceBuilder, Loader, Remote};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

type Numbers = Keyspace<str, u32>;

/// Servers for one test, with a clock that it moves, and no database.
struct Site {
    urls: Vec<String>,
    prefix: String,
    clock: Clock,
    first: Remote,
}

impl Site {
    fn new<DB: TestDb>(world: &World<DB>) -> Self {
        let (urls, prefix) = (world.servers.clone(), fastrand::u32(..).to_string());
        Self { first: Self::connect(&urls, &prefix), urls, prefix, clock: Clock::manual() }
    }

    fn connect(urls: &[String], prefix: &str) -> Remote {
        Remote::builder(urls)
            .prefix(prefix)
            .timeout(10 * SECOND)
            .breaker(Breaker::disabled())
            .build()
            .unwrap()
    }

    /// As another process would have them. `memory://` has no other, so it is shared.
    fn remote(&self) -> Remote {
        if self.urls[0] == "memory://" {
            self.first.clone()
        } else {
            Self::connect(&self.urls, &self.prefix)
        }
    }

    fn local(&self, name: &str) -> KeyspaceBuilder<str, u32> {
        Keyspace::builder(name).ttl(MINUTE).clock(self.clock.clone())
    }

    fn far(&self, name: &str) -> KeyspaceBuilder<str, u32> {
        self.local(name).remote(&self.remote())
    }

    fn two_tiers(&self, name: &str) -> KeyspaceBuilder<str, u32> {
        self.far(name).local(Local::new(100))
    }

    fn forms(&self) -> [KeyspaceBuilder<str, u32>; 3] {
        [self.local("local"), self.far("far"), self.two_tiers("both")]
    }
}

/// What loaders read: every key but `absent` has the same number, and 0 makes them fail.
#[derive(Clone)]
struct Source {
    number: Arc<AtomicU32>,
    loads: Arc<AtomicU32>,
    /// Loads wait while this is locked.
    gate: Arc<tokio::sync::RwLock<()>>,
}

impl Source {
    fn new() -> Self {
        Self { number: Arc::new(1.into()), loads: Arc::default(), gate: Arc::default() }
    }

    fn set(&self, number: u32) {
        self.number.store(number, SeqCst);
    }

    fn loads(&self) -> u32 {
        self.loads.load(SeqCst)
    }

    async fn read(&self) -> Result<u32, &'static str> {
        let number = self.number.load(SeqCst);
        self.loads.fetch_add(1, SeqCst);
        drop(self.gate.read().await);
        if number == 0 { Err("the source is down") } else { Ok(number) }
    }

    fn loader(&self) -> Loader<str, u32> {
        let source = self.clone();
        Loader::new(move |keys: Vec<String>| {
            let source = source.clone();
            async move {
                source.read().await.map(|number| {
                    keys.into_iter().filter(|key| key != "absent").map(move |key| (key, number))
                })
            }
        })
    }
}

async fn got(keyspace: &Numbers, key: &str) -> Option<u32> {
    keyspace.get(key).await.unwrap().map(|number| *number)
}

/// The number, and whether it is stale.
async fn loaded(keyspace: &Numbers, key: &str) -> (u32, bool) {
    let cached = keyspace.load(key).await.unwrap().unwrap();
    (*cached, cached.is_stale())
}
