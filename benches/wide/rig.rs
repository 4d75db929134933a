//! Servers, and seeded databases with a cache on them.

use std::marker::PhantomData;

use rapidash::Builder;
use rapidash::prelude::*;
use rapidash_testkit::{Product, Server};
use sqlx::Pool;

use crate::plain::{Database, Row, Sql};
use crate::support::durable;
use crate::support::measure::{Outcome, leak};
use crate::support::report::Report;
use crate::tables::{Table, rng};

/// One kind of database, whose server starts when a case first needs it.
pub(crate) struct Site<'a, DB> {
    pub(crate) report: &'a mut Report,
    server: Option<Server>,
    databases: usize,
    kind: PhantomData<DB>,
}

impl<'a, DB: Database> Site<'a, DB> {
    pub(crate) fn new(report: &'a mut Report) -> Self {
        Self { report, server: None, databases: 0, kind: PhantomData }
    }

    /// Those of `cases` that are to run.
    pub(crate) fn wanted(&self, cases: &[&'static str]) -> Vec<&'static str> {
        let is_wanted = |case: &&str| self.report.wants(&format!("{case}/{}", DB::LABEL));
        cases.iter().copied().filter(is_wanted).collect()
    }

    pub(crate) fn add(&mut self, case: &str, outcome: Outcome) {
        self.report.add(format!("{case}/{}", DB::LABEL), outcome);
    }

    pub(crate) fn server(&mut self) -> &Server {
        self.server.get_or_insert_with(|| durable(DB::PRODUCT))
    }

    /// The URL of a new database. Each table has a twin for the baselines, named `plain_…`: a write
    /// to the cached one would go around the cache.
    pub(crate) async fn seed(&mut self, tables: &[&Table]) -> String {
        self.databases += 1;
        let name = format!("wide{}", self.databases);
        let admin = Pool::<DB>::connect(&self.server().url()).await.unwrap();
        DB::script(&admin, format!("CREATE DATABASE {name}")).await;
        admin.close().await;

        let url = self.server().database_url(&name);
        let pool = Pool::<DB>::connect(&url).await.unwrap();
        for table in tables {
            tokio::join!(create(&pool, table, ""), create(&pool, table, "plain_"));
        }
        rapidash::migrate(&pool).await.unwrap();
        pool.close().await;
        url
    }
}

async fn create<DB: Database>(pool: &Pool<DB>, table: &Table, twin: &str) {
    let name = format!("{twin}{}", table.name);
    let columns = (table.columns)().replace("{time}", DB::TIMESTAMP).replace("{twin}", twin);
    let mut script = format!("CREATE TABLE {name} ({columns});");
    let rows: Vec<_> = (0..table.rows).map(|n| (table.row)(n, &mut rng(n))).collect();
    for rows in rows.chunks(5000) {
        script += &format!("INSERT INTO {name} VALUES ({});", rows.join("),("));
    }
    for column in table.indexes {
        script += &format!("CREATE INDEX {name}_{column} ON {name} ({column});");
    }
    DB::script(pool, script).await;
    // Or the server would do it in the middle of some case.
    let analyze = if DB::PRODUCT == Product::MySql { "ANALYZE TABLE" } else { "VACUUM ANALYZE" };
    DB::script(pool, format!("{analyze} {name}")).await;
}

pub(crate) struct Rig<DB: Database> {
    pub(crate) cache: Cache<DB>,
    /// The baselines' own, so that neither side evicts the other's prepared statements.
    pub(crate) plain: Pool<DB>,
}

impl<DB: Database> Rig<DB> {
    pub(crate) async fn start(
        url: &str,
        stores: Vec<String>,
        declare: &dyn Fn(Builder<DB>) -> Builder<DB>,
    ) -> &'static Self {
        let builder =
            Cache::builder(Pool::connect(url).await.unwrap()).sole_writer().servers(stores);
        let cache = declare(builder).warm_up().await.unwrap();
        leak(Self { cache, plain: Pool::connect(url).await.unwrap() })
    }

    pub(crate) async fn select<T: Row>(&self, sql: Sql) -> Vec<T> {
        DB::rows(&mut *self.plain.acquire().await.unwrap(), sql).await
    }

    /// Runs the statements in one transaction, and counts the rows that they affect.
    pub(crate) async fn write(&self, statements: Vec<Sql>) -> u64 {
        let (mut tx, mut rows) = (self.plain.begin().await.unwrap(), 0);
        for sql in statements {
            rows += DB::run(&mut *tx, sql).await;
        }
        tx.commit().await.unwrap();
        rows
    }

    pub(crate) async fn stop(&self) {
        self.cache.close().await;
        self.cache.pool().close().await;
        self.plain.close().await;
    }
}
