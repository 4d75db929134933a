//! The soak's calls: all three levels, with hot keys, keys that never come back, and the access log.

use std::convert::Infallible;

use rapidash::local::Local;
use rapidash::observe::AccessLog;
use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};
use sqlx::{AssertSqlSafe, Postgres};

use crate::tables::{self, ById};

const ITEMS: i64 = 10_000;
const ACCOUNTS: i64 = 100_000;
const HOT_KEYS: i64 = 4;
/// Small, so that the local tiers are full early in the run.
const LOCAL_ENTRIES: u64 = 1_000;

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "accounts", index(team))]
struct Account {
    #[rapidash(primary_key)]
    id: i64,
    team: i64,
    visits: i64,
}

pub(crate) struct Traffic {
    cache: Cache<Postgres>,
    tiered: Keyspace<i64, String>,
    local: Keyspace<i64, String>,
    servers: [Server; 3],
}

/// A third are hot, a third are of accounts, and the rest are from a space too large to repeat.
fn key() -> i64 {
    fastrand::i64(1..=[HOT_KEYS, ACCOUNTS, i64::MAX][fastrand::usize(..3)])
}

impl Traffic {
    pub(crate) async fn start() -> Self {
        let (database, pool) = tables::seeded(ITEMS).await;
        let script = format!(
            "CREATE TABLE accounts (id BIGINT PRIMARY KEY, team BIGINT NOT NULL, visits BIGINT NOT NULL);
             INSERT INTO accounts SELECT n, (n + 4) / 5, 0 FROM generate_series(1, {ACCOUNTS}) AS n;
             CREATE INDEX ON accounts (team)"
        );
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&pool).await.unwrap();
        let servers = [database, Server::start(Product::Memcached), Server::start(Product::Redis)];
        let builder = Cache::builder(pool)
            .sole_writer()
            .servers(servers[1..].iter().map(Server::url))
            .access_log(AccessLog::writer(std::io::sink()).values(true));
        let cache = builder.read_only::<ById>().read_write::<Account>().warm_up().await.unwrap();
        let tiered = cache.keyspace("tiered").local(Local::new(LOCAL_ENTRIES)).build();
        let local = Keyspace::builder("local").local(Local::new(LOCAL_ENTRIES)).build();
        Self { cache, tiered, local, servers }
    }

    /// Makes one call, and checks its answer.
    pub(crate) async fn call(&self) {
        let (cache, key) = (&self.cache, key());
        let load = || async move { Ok::<_, Infallible>(key.to_string()) };
        match fastrand::u8(..100) {
            0..15 => {
                let id = tables::id(key % ITEMS + 1);
                assert_eq!(ById::find(id).fetch_one(cache).await.unwrap().id, id);
            }
            15..40 => {
                let found = Account::find(key).fetch_optional(cache).await.unwrap();
                assert_eq!(found.map(|account| account.id), (key <= ACCOUNTS).then_some(key));
            }
            40..48 => {
                let team = Account::query().filter(Account::TEAM.eq(key));
                let members = team.fetch_all(cache).await.unwrap().len();
                assert_eq!(members, if key <= ACCOUNTS / 5 { 5 } else { 0 });
            }
            48..52 => {
                let mut tx = cache.begin().await.unwrap();
                let visit = Account::find(key).update().set(Account::VISITS.add(1));
                assert_eq!(visit.execute(&mut tx).await.unwrap(), u64::from(key <= ACCOUNTS));
                tx.commit().await.unwrap();
            }
            52..72 => {
                assert_eq!(*self.tiered.get_or_load(&key, load).await.unwrap(), key.to_string());
            }
            // A last-level write fails while a busy machine keeps its server from answering.
            72..77 => _ = self.tiered.set(&key, key.to_string()).await,
            77..80 => _ = self.tiered.delete(&key).await,
            _ => assert_eq!(*self.local.get_or_load(&key, load).await.unwrap(), key.to_string()),
        }
    }

    pub(crate) async fn stop(&self) {
        self.cache.close().await;
        self.cache.pool().close().await;
        self.servers.iter().for_each(Server::kill);
    }
}
