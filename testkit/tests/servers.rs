//! Servers start, restart, freeze and leave nothing behind.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rapidash_testkit::{Product, Server};
use sqlx::{Connection, Executor, MySqlConnection, PgConnection, Row};
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn mysql_keeps_its_rows_across_a_crash() {
    let server = Server::start(Product::MySql);
    let mut db = MySqlConnection::connect(&server.url()).await.unwrap();
    db.execute("CREATE TABLE t (name VARCHAR(9)); INSERT INTO t VALUES ('A🐎')").await.unwrap();
    server.restart();
    let mut db = MySqlConnection::connect(&server.url()).await.unwrap();
    let row = db.fetch_one("SELECT name FROM t WHERE name = 'a🐎'").await.unwrap();
    assert_eq!(row.get::<String, _>(0), "A🐎");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn postgres_freezes_and_keeps_its_rows_across_a_crash() {
    let server = Server::start(Product::Postgres);
    let mut db = PgConnection::connect(&server.url()).await.unwrap();
    db.execute("CREATE TABLE t AS SELECT 'a' < 'B' AS linguistic").await.unwrap();
    server.freeze();
    assert!(timeout(Duration::from_millis(200), db.execute("SELECT 1")).await.is_err());
    server.restart();
    let mut db = PgConnection::connect(&server.url()).await.unwrap();
    assert!(db.fetch_one("SELECT linguistic FROM t").await.unwrap().get::<bool, _>(0));
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn redis_loads_its_snapshot_on_restart() {
    let server = Server::start(Product::Redis);
    server.command("SET k saved\r\nSAVE\r\nSET k lost");
    server.restart();
    assert_eq!(server.command("GET k"), "$5\r\nsaved\r\n");
}

#[test]
#[ignore = "needs servers; run scripts/test"]
fn a_frozen_server_ends_with_its_killed_owner() {
    const OWNER: &str = "RAPIDASH_TEST_OWNER";
    if std::env::var_os(OWNER).is_some() {
        let server = Server::shared(Product::Redis);
        let reply = server.command("CONFIG GET dir");
        server.freeze();
        eprintln!("{} {}", server.port(), reply.lines().last().unwrap());
        let _ = std::io::stdin().read_line(&mut String::new());
        return;
    }
    let mut owner = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "a_frozen_server_ends_with_its_killed_owner"])
        .env(OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (port, folder) = line.split_once(' ').unwrap();
    assert!(Path::new(folder).exists());
    owner.kill().unwrap();
    owner.wait().unwrap();
    let started = Instant::now();
    while Path::new(folder).exists() {
        assert!(started.elapsed() < Duration::from_secs(30), "{folder} was left behind");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(TcpStream::connect(format!("127.0.0.1:{port}")).is_err());
}
