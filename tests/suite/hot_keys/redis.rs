//! The wrapper for connections of the `redis` crate.

use futures_util::future::join_all;
use rapidash::hot_keys::{HotKeyConnection, HotKeyOptions, Keys};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client, cmd, pipe};

use super::{copying, eager};
use crate::support::*;

type Wrapped = HotKeyConnection<MultiplexedConnection>;

async fn plain(server: &Server) -> MultiplexedConnection {
    let config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    let client = Client::open(server.url()).unwrap();
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

async fn wrapped(server: &Server, options: HotKeyOptions) -> Wrapped {
    HotKeyConnection::new(plain(server).await, options).unwrap()
}

async fn run(connection: &mut Wrapped, line: &str) {
    let mut words = line.split(' ');
    let mut command = cmd(words.next().unwrap());
    command.arg(words.collect::<Vec<_>>()).exec_async(connection).await.unwrap();
}

async fn always(connection: &mut Wrapped, expected: Option<u32>) {
    for _ in 0..30 {
        assert_eq!(connection.get::<_, Option<u32>>("a").await.unwrap(), expected);
    }
}

async fn every_write_is_seen(writer: &mut Wrapped, reader: &mut Wrapped) {
    let writes = [
        ("SET a 1", Some(1)),
        ("incr a", Some(2)),
        ("MSET b 4 a 3", Some(3)),
        ("RENAME b a", Some(4)),
        ("EVAL redis.call('SET',KEYS[1],5) 1 a", Some(5)),
        ("UNLINK b a", None),
        ("SETNX a 6", Some(6)),
        ("FLUSHDB", None),
    ];
    for (line, expected) in writes {
        run(writer, line).await;
        always(reader, expected).await;
    }
    pipe().atomic().set("a", 7).exec_async(writer).await.unwrap();
    always(reader, Some(7)).await;
    run(writer, "MULTI").await;
    run(writer, "SET a 8").await;
    always(reader, Some(7)).await;
    run(writer, "EXEC").await;
    always(reader, Some(8)).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn gets_are_counted_and_shared() {
    let server = Server::start(Product::Redis);
    let mut connection = wrapped(&server, eager()).await;
    run(&mut connection, "SET a 1").await;
    let get = |mut connection: Wrapped| async move { connection.get::<_, u32>("a").await.unwrap() };
    assert_eq!(join_all(vec![connection.clone(); 8].into_iter().map(get)).await, [1; 8]);
    let stats: String = cmd("INFO").arg("stats").query_async(&mut connection).await.unwrap();
    assert!(stats.contains("keyspace_hits:2\r"), "{stats}");

    pipe().mget(&["a", "b"]).hgetall("b").exec_async(&mut connection).await.unwrap();
    let counts = connection.hot_keys().keys.into_iter().map(|key| (key.key, key.count));
    assert_eq!(counts.collect::<Vec<_>>(), [("a".into(), 9), ("b".into(), 2)]);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn writes_drop_local_copies() {
    let server = Server::start(Product::Redis);
    let mut reader = wrapped(&server, copying(Keys::key("a"))).await;
    let mut writer = reader.wrap(plain(&server).await);
    every_write_is_seen(&mut writer, &mut reader).await;

    server.command("SET a 9");
    always(&mut reader, Some(8)).await;
    run(&mut reader, "WATCH a").await;
    always(&mut reader, Some(9)).await;
    run(&mut reader, "UNWATCH").await;
    run(&mut writer, "EVAL redis.call('SET','a',10) 0").await;
    always(&mut reader, Some(10)).await;
    for line in ["MULTI", "RESET", "SET a 11"] {
        run(&mut writer, line).await;
    }
    always(&mut reader, Some(11)).await;
    run(&mut reader, "SELECT 1").await;
    always(&mut reader, None).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn writes_reach_every_split_copy() {
    fastrand::seed(6);
    let server = Server::start(Product::Redis);
    let mut reader = wrapped(&server, eager().split(Keys::key("a"), 3)).await;
    let mut writer = wrapped(&server, HotKeyOptions::default().split(Keys::key("a"), 3)).await;
    every_write_is_seen(&mut writer, &mut reader).await;
    eventually("two copies", async || {
        always(&mut reader, Some(8)).await;
        writer.keys::<_, Vec<String>>("rd-copy:*").await.unwrap().len() == 2
    })
    .await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_login_or_tracking_ends_copies_on_that_connection() {
    let server = Server::start(Product::Redis);
    server.command("ACL SETUSER other on >secret ~* +@all");
    for line in ["AUTH other secret", "CLIENT TRACKING ON"] {
        server.command("SET a 1");
        let mut reader = wrapped(&server, copying(Keys::key("a"))).await;
        always(&mut reader, Some(1)).await;
        server.command("SET a 2");
        always(&mut reader, Some(1)).await;
        run(&mut reader, line).await;
        always(&mut reader, Some(2)).await;
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn another_connections_error_is_not_shared() {
    let server = Server::start(Product::Redis);
    server.command("SET a 1\r\nACL SETUSER barred on >secret");
    let mut healthy = wrapped(&server, eager()).await;
    always(&mut healthy, Some(1)).await;
    let mut barred = plain(&server).await;
    cmd("AUTH").arg(&["barred", "secret"]).exec_async(&mut barred).await.unwrap();
    let barred = healthy.wrap(barred);
    // The first sends its own request, and the second sends the one that the third shares.
    let get = |mut connection: Wrapped| async move { connection.get::<_, u32>("a").await.ok() };
    let answers = join_all([healthy.clone(), barred, healthy].map(get)).await;
    assert_eq!(answers, [Some(1), None, Some(1)]);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_cluster_connection_spreads_a_key_over_its_primaries() {
    fastrand::seed(6);
    let cluster = rapidash_testkit::Cluster::steady();
    let client = redis::cluster::ClusterClient::new([cluster.nodes()[0].url()]).unwrap();
    let inner = client.get_async_connection().await.unwrap();
    let mut connection = HotKeyConnection::new(inner, eager().split(Keys::key("a"), 8)).unwrap();
    for n in 0..3 {
        let () = connection.set("a", n).await.unwrap();
        for _ in 0..100 {
            assert_eq!(connection.get::<_, u32>("a").await.unwrap(), n);
        }
    }
    // A copy lives for a second.
    eventually("a copy on each primary", async || {
        for _ in 0..30 {
            assert_eq!(connection.get::<_, u32>("a").await.unwrap(), 2);
        }
        cluster.primaries().iter().all(|node| node.command("DBSIZE") != ":0\r\n")
    })
    .await;
}
