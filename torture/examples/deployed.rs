//! The application that `scripts/check-upgrade` deploys, built against this version and the released one.
//!
//! Its arguments are a database URL, the builder's call or `neither`, and any cache servers. Once
//! warm it prints a port, where it answers one line for each connection, until its input ends.

use std::env;
use std::error::Error;
use std::time::Duration;

use rapidash::Backend;
use rapidash::prelude::*;
use sqlx::{Executor, MySqlPool, PgPool, Pool, SqlitePool};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{LocalSet, spawn_local};

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "accounts", unique(email), index(team))]
struct Account {
    #[rapidash(primary_key)]
    id: i64,
    email: String,
    team: i64,
    version: i64,
}

#[derive(Debug, Clone, Rapidash)]
#[rapidash(table = "plans")]
struct Plan {
    #[rapidash(primary_key)]
    id: i64,
    version: i64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [url, call, servers @ ..] = &arguments[..] else {
        return Err("this is for scripts/check-upgrade to run".into());
    };
    let served = async {
        match url.split(':').next() {
            Some("mysql") => serve(MySqlPool::connect(url).await?, call, servers).await,
            Some("postgres") => serve(PgPool::connect(url).await?, call, servers).await,
            _ => serve(SqlitePool::connect(url).await?, call, servers).await,
        }
    };
    LocalSet::new().run_until(served).await
}

async fn serve<DB: Backend>(pool: Pool<DB>, call: &str, servers: &[String]) -> Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    // Only the first process is given servers. The others find them in its control table.
    if !servers.is_empty() {
        rapidash::migrate(&pool).await?;
    }
    let builder = Cache::builder(pool).servers(servers).read_write::<Account>().read_only::<Plan>();
    let builder = match call {
        "neither" => builder,
        "sole_writer" => builder.sole_writer(), // Unreleased.
        "install_triggers" => builder.install_triggers(), // Unreleased.
        _ => return Err(format!("this build has no {call}").into()),
    };
    let cache = match builder.schema_check_interval(Duration::from_secs(1)).warm_up().await {
        Ok(cache) => cache,
        Err(error) => {
            println!("{:?}: {}", error.kind(), error.to_string().replace('\n', " "));
            return Ok(());
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let accepting = async {
        while let Ok((stream, _)) = listener.accept().await {
            spawn_local(reply(cache.clone(), stream));
        }
    };
    let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
    tokio::select! {
        () = accepting => {}
        _ = tokio::io::copy(&mut input, &mut sink) => {}
    }
    cache.close().await;
    Ok(())
}

/// The reply is numbers, or else an error's text.
async fn reply<DB: Backend>(cache: Cache<DB>, mut stream: TcpStream) -> std::io::Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let mut request = String::new();
    BufReader::new(&mut stream).read_line(&mut request).await?;
    let reply = match answer(&cache, request.trim()).await {
        Ok(numbers) => format!("{numbers:?}"),
        Err(error) => format!("{error:?}"),
    };
    stream.write_all(reply.as_bytes()).await
}

async fn answer<DB: Backend>(cache: &Cache<DB>, request: &str) -> Result<Vec<i64>>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (verb, key) = request.split_once(' ').ok_or("a request is a verb and a number")?;
    let number: i64 = key.parse()?;
    let versions = async |filter| -> Result<_> {
        let accounts = Account::query().filter(filter).order_by(Account::ID.asc());
        Ok(accounts.fetch_all(cache).await?.iter().map(|account| account.version).collect())
    };
    let sum = |name, labels| Ok(vec![cache.metrics().sum(name, labels) as i64]);
    let keyspace = || cache.keyspace::<str, i64>("kept").remote(cache.remote()).build();
    match verb {
        "by_id" => versions(Account::ID.eq(number)).await,
        "by_email" => versions(Account::EMAIL.eq(format!("{number}@example.com"))).await,
        "by_team" => versions(Account::TEAM.eq(number)).await,
        "plan" => Ok(vec![Plan::find(number).fetch_one(cache).await?.version]),
        "write" => {
            let increment = async |tx: &mut Transaction<DB>| -> rapidash::Result<_> {
                let mut account = Account::find(number).fetch_one(&mut *tx).await?;
                account.version += 1;
                tx.update(&mut account).await?;
                Ok(vec![account.version])
            };
            Ok(cache.transaction(increment).await?)
        }
        "write_plan" => {
            let mut tx = cache.begin().await?;
            let connection = tx.connection(Writes::table::<Plan>()).await?;
            sqlx::raw_sql("UPDATE plans SET version = version + 1").execute(connection).await?;
            let plan = Plan::find(number).bypass_cache().fetch_one(&mut tx).await?;
            tx.commit().await?;
            Ok(vec![plan.version])
        }
        "sync" => Ok(cache.sync().await.map(|()| Vec::new())?), // Unreleased.
        "store" => {
            cache.set(key, &number).await?;
            keyspace().set(key, number).await?;
            Ok(Vec::new())
        }
        "stored" => {
            let (one_off, entry) = (cache.get(key).await?, keyspace().get(key).await?);
            Ok(one_off.into_iter().chain(entry.map(|entry| *entry)).collect())
        }
        "hits" => sum("rapidash_hits_total", &[("level", "second")]),
        "whole_tables" => sum("rapidash_table_invalidations_total", &[]),
        _ => Err(format!("this build has no {verb}").into()),
    }
}
