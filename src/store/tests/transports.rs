//! Unix sockets, IPv6, host names, logins and TLS.

use futures_util::StreamExt;
use rapidash_testkit::{self as testkit, Certificates, Product, Sentinels};

use super::{MINUTE, documented_acl_rules, get, one, open, set};
use crate::store::{MAX_VALUE, Op, Reply, Server};

/// Memcached's words when it listens, with `-vv`.
const LISTENING: &str = "server listening";

/// Uses every kind of connection that a store makes.
async fn exercise(server: &Server) {
    let large = vec![7; MAX_VALUE];
    set(server, "old:key", &large).await;
    assert!(get(server, "old:key").await == Some(large));
    server.purge("old:").await.unwrap();
    assert_eq!(get(server, "old:key").await, None);
    if let Some(mut messages) = server.subscribe("news").await.unwrap() {
        one(server, Op::Publish { channel: "news", message: b"hello" }).await;
        assert_eq!(messages.next().await.unwrap(), "hello");
    }
}

async fn assert_refused(url: &str, cause: &str) {
    let error = open(url).identify().await.unwrap_err().to_string();
    assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn unix_sockets_reach_both_stores() {
    let folder = tempfile::tempdir().unwrap();
    let [redis, memcached] = ["r", "m"].map(|name| folder.path().join(name).display().to_string());
    let real = testkit::Server::builder(Product::Redis).args(["--unixsocket", &redis]).start();
    let server = open(&format!("redis+unix://{redis}?db=2"));
    exercise(&server).await;
    set(&server, "key", b"v").await;
    assert!(real.command("INFO keyspace").contains("db2:keys=1"));

    let real = testkit::Server::builder(Product::Memcached).ready_at(LISTENING);
    let _real = real.args(["-vv", "-s", &memcached]).start();
    exercise(&open(&format!("memcached+unix://{memcached}"))).await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn ipv6_addresses_and_host_names_are_dialled_again_after_a_restart() {
    for (product, args) in [
        (Product::Redis, &["--bind", "127.0.0.1", "::1"][..]),
        (Product::Memcached, &["-l", "::1"]),
    ] {
        let real = testkit::Server::builder(product).args(args.iter().copied()).start();
        for host in ["[::1]", "localhost"] {
            let server = open(&real.url().replace("127.0.0.1", host));
            let before = server.identify().await.unwrap();
            real.restart();
            assert_ne!(server.identify().await.unwrap(), before);
            exercise(&server).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn the_documented_acl_rules_are_enough() {
    let rules = documented_acl_rules();
    let real = testkit::Server::start(Product::Redis);
    real.command(&format!("ACL SETUSER app on >secret {rules}\r\nACL SETUSER default off"));
    let server = open(&format!("redis://app:secret@127.0.0.1:{}/1", real.port()));
    exercise(&server).await;
    let (key, token) = ("key", &set(&server, "key", b"v").await);
    let writes = [
        Op::DeleteIf { key, token },
        Op::Append { key, record: b"1", ttl: MINUTE },
        Op::Increment { key, by: 1, initial: 0, ttl: MINUTE },
    ];
    for ops in [&writes[..], &[Op::Get { key }; 2]] {
        let replies = server.run(None, ops).await.unwrap();
        assert!(!replies.iter().any(|reply| matches!(reply, Reply::Failed(_))), "{replies:?}");
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn memcached_takes_a_user_and_password() {
    let users = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&users, "app:p@ss\n").unwrap();
    let real = testkit::Server::builder(Product::Memcached).ready_at(LISTENING);
    let real = real.args(["-vv", "-Y", users.path().to_str().unwrap()]).start();
    let url = |real: &testkit::Server, login| real.url().replace("//", &format!("//{login}"));
    exercise(&open(&url(&real, "app:p%40ss@"))).await;
    assert_refused(&url(&real, "app:hunter2@"), "password").await;
    assert_refused(&real.url(), "unauthenticated").await;

    let unguarded = testkit::Server::start(Product::Memcached);
    assert_eq!(get(&open(&url(&unguarded, "app:hunter2@")), "rapidash-login").await, None);
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn tls_verifies_the_server_and_can_show_a_certificate() {
    let (ours, theirs) = (Certificates::new("DNS:localhost"), Certificates::new("DNS:localhost"));
    for (product, scheme) in [(Product::Redis, "rediss"), (Product::Memcached, "memcacheds")] {
        let real = testkit::Server::builder(product).tls(&ours).start();
        let url = |host, query: &str| format!("{scheme}://{host}:{}?{query}", real.port());
        exercise(&open(&url("localhost", &ours.query()))).await;
        assert_refused(&url("127.0.0.1", &ours.query()), "not valid for name").await;
        assert_refused(&url("localhost", &theirs.query()), "invalid peer certificate").await;
        assert_refused(&url("localhost", ""), "UnknownIssuer").await;
        assert_refused(&url("localhost", "ca=/no/such.pem"), "cannot read /no/such.pem").await;
        let trusting = |file| url("localhost", &format!("ca={}", ours.path(file)));
        assert_refused(&trusting("leaf.key"), "PEM").await;
        // The server wants a certificate from its clients.
        assert!(open(&trusting("ca.pem")).identify().await.is_err());
    }
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn sentinels_take_tls_and_a_password_of_their_own() {
    let files = Certificates::new("IP:127.0.0.1");
    let master = testkit::Server::builder(Product::Redis).args(["--requirepass", "data"]);
    let master = master.tls(&files).start();
    let settings = "requirepass a+b&c\nsentinel auth-pass cache data\ntls-replication yes";
    let sentinel = Sentinels::sentinel(&master, settings).tls(&files).start();
    let url = |service, password| {
        let (port, files) = (sentinel.port(), files.query());
        format!(
            "rediss+sentinel://:data@127.0.0.1:{port}/{service}?{files}&sentinel_password={password}"
        )
    };
    exercise(&open(&url("cache/3", "a+b%26c"))).await;
    assert_refused(&url("cache", "hunter2"), "password").await;
    assert_refused(&url("other", "a+b%26c"), "No such master").await;
}

#[tokio::test]
#[ignore = "needs servers; run scripts/test"]
async fn a_cluster_takes_tls() {
    use std::io::{BufRead, BufReader, Write};

    let (files, folder) = (Certificates::new("IP:127.0.0.1"), tempfile::tempdir().unwrap());
    let socket = folder.path().join("admin").display().to_string();
    let settings = "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1";
    let node = testkit::Server::builder(Product::Redis).args(settings.split(' '));
    let bus = testkit::free_port().to_string();
    let node = node.args(["--unixsocket", &socket, "--cluster-port", &bus]).tls(&files).start();
    let mut admin = std::os::unix::net::UnixStream::connect(&socket).unwrap();
    admin.write_all(b"CLUSTER ADDSLOTSRANGE 0 16383\r\n").unwrap();
    assert_eq!(BufReader::new(admin).lines().next().unwrap().unwrap(), "+OK");

    let url = |query: &str| format!("rediss+cluster://127.0.0.1:{}?{query}", node.port());
    let server = open(&url(&files.query()));
    let started = std::time::Instant::now();
    while let Err(error) = server.identify().await {
        assert!(started.elapsed() < MINUTE, "{error}");
        tokio::time::sleep(MINUTE / 600).await;
    }
    exercise(&server).await;
    assert_refused(&url(""), "UnknownIssuer").await;
}
