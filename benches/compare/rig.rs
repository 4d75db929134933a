//! A seeded database with a cache on it, all with default settings.

use rapidash::Builder;
use rapidash::prelude::*;
use rapidash_testkit::Server;
use sqlx::Pool;

use crate::database::Database;
use crate::measure::leak;
use crate::models::{LOGINS, LOGINS_PER_USER, UserLogin};

pub(crate) struct Rig<DB: Database> {
    pub(crate) cache: Cache<DB>,
    /// The baselines' own, so that neither side evicts the other's prepared statements.
    pub(crate) plain: Pool<DB>,
}

impl<DB: Database> Rig<DB> {
    pub(crate) async fn start(server: &Server, stores: &[Server], name: &str) -> &'static Self {
        Self::start_with(server, stores, name, Builder::install_triggers).await
    }

    /// `writers` says how the cache learns of writes.
    pub(crate) async fn start_with(
        server: &Server,
        stores: &[Server],
        name: &str,
        writers: fn(Builder<DB>) -> Builder<DB>,
    ) -> &'static Self {
        let admin = Pool::<DB>::connect(&server.url()).await.unwrap();
        DB::script(&admin, format!("CREATE DATABASE {name}")).await;
        admin.close().await;

        let url = server.database_url(name);
        let plain = Pool::<DB>::connect(&url).await.unwrap();
        for table in ["user_logins", "plain_logins"] {
            DB::script(&plain, seed::<DB>(table)).await;
        }
        let pool = Pool::<DB>::connect(&url).await.unwrap();
        rapidash::migrate(&pool).await.unwrap();
        let cache = writers(Cache::builder(pool))
            .servers(stores.iter().map(Server::url))
            .read_write::<UserLogin>();
        leak(Self { cache: cache.warm_up().await.unwrap(), plain })
    }

    pub(crate) async fn fill(&self) {
        self.cache.preload(UserLogin::query()).await.unwrap();
    }

    /// Panics unless every row, by id and by user, is what plain SQL says.
    pub(crate) async fn check(&self) {
        let mut rows = DB::logins(&self.plain).await;
        let last = rows.last().map_or(0, |row| row.id).max(LOGINS);
        let mut cached = Vec::new();
        for first in (1..=last).step_by(500) {
            let query = UserLogin::query().filter(UserLogin::ID.is_in(first..first + 500));
            cached
                .extend(query.order_by(UserLogin::ID.asc()).fetch_all(&self.cache).await.unwrap());
        }
        assert!(cached == rows, "rows by id differ from the database's");

        rows.sort_by_key(|row| row.user_id);
        for logins in rows.chunk_by(|a, b| a.user_id == b.user_id) {
            let query = UserLogin::query().filter(UserLogin::USER_ID.eq(logins[0].user_id));
            let cached = query.order_by(UserLogin::ID.asc()).fetch_all(&self.cache).await;
            assert_eq!(cached.unwrap(), logins);
        }
    }

    pub(crate) async fn stop(&self) {
        self.cache.close().await;
        self.cache.pool().close().await;
        self.plain.close().await;
    }
}

fn seed<DB: Database>(table: &str) -> String {
    let (serial, timestamp) = (DB::SERIAL, DB::TIMESTAMP);
    let rows = (0..LOGINS).map(|n| {
        let user = n / LOGINS_PER_USER + 1;
        format!("({user}, {n}, 'login {n}', 0, '2024-03-01 09:30:00', '2024-06-01 18:00:00')")
    });
    format!(
        "CREATE TABLE {table} (
             id {serial} PRIMARY KEY, user_id BIGINT NOT NULL, user_session_id BIGINT NOT NULL,
             name VARCHAR(255) NOT NULL, visits INT NOT NULL,
             created_at {timestamp} NOT NULL, updated_at {timestamp} NOT NULL,
             UNIQUE (user_id, user_session_id));
         INSERT INTO {table} (user_id, user_session_id, name, visits, created_at, updated_at)
         VALUES {}",
        rows.collect::<Vec<_>>().join(",")
    )
}
