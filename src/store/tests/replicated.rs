//! What is peculiar to a cluster and to a Sentinel set.

use std::time::Duration;

use futures_util::StreamExt;
use rapidash_testkit::{Cluster, Sentinels};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{MINUTE, documented_acl_rules, get, one, open, set, token, value};
use crate::store::{Identity, Op, Reply, Server, StoreError};

async fn next_identity(server: &Server, old: Identity) -> Identity {
    for _ in 0..3000 {
        match server.identify().await {
            Ok(identity) if identity != old => return identity,
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    panic!("the identity never changed");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn a_cluster_keeps_its_identity_through_a_migration_but_not_a_failover() {
    let cluster = Cluster::steady();
    let rules = "+cluster|info +cluster|slots +asking";
    for node in cluster.nodes() {
        node.command(&format!("ACL SETUSER app on >secret {} {rules}", documented_acl_rules()));
    }
    let server = open(&cluster.url().replace("//", "//app:secret@"));
    let identity = server.identify().await.unwrap();
    assert_eq!(open(&cluster.url()).identify().await, Ok(identity));

    for key in ["plain", "{}empty", "a{tag}b{other}", "open{", "}{x}"] {
        set(&server, key, b"v").await;
    }
    let errors = |node: &rapidash_testkit::Server| node.command("INFO errorstats");
    assert!(!cluster.nodes().iter().any(|node| errors(node).contains("MOVED")));

    // At each step: a key that was there, one that a script creates, and one that it deletes.
    let (slot, mut steps) = (cluster.slot("tag"), 0);
    let source = cluster.owner(slot);
    let step = async |steps: usize| {
        let (old, new) = ("{tag}old", &format!("{{tag}}new{steps}"));
        let append = |key| Op::Append { key, record: b"x", ttl: MINUTE };
        let ops = [append(old), append(new), append(new), Op::Get { key: old }];
        let replies = server.run(Some(identity), &ops).await.unwrap();
        let lengths: Vec<_> = replies.iter().map(|reply| value(reply).unwrap().len()).collect();
        assert_eq!(lengths, [steps + 1, 1, 2, steps + 1]);
        let token = &token(replies[2].clone());
        assert_eq!(one(&server, Op::DeleteIf { key: new, token }).await, Reply::Deleted);
    };
    step(0).await;
    cluster.migrate(slot, || {
        steps += 1;
        block_in_place(|| Handle::current().block_on(step(steps)));
    });
    assert!(errors(source).contains("ASK"));
    cluster.settle();
    assert_eq!(server.identify().await, Ok(identity));

    let mut messages = server.subscribe("news").await.unwrap().unwrap();
    one(&open(&cluster.url()), Op::Publish { channel: "news", message: b"hello" }).await;
    assert_eq!(messages.next().await.unwrap(), "hello");

    let old = cluster.owner(slot);
    cluster.estrange(old);
    cluster.depose(old);
    let left = async {
        while server.identify().await == Ok(identity) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), left).await.unwrap();
    assert!(old.command("INFO replication").contains("role:master"));
    assert!(server.run(Some(identity), &[Op::Get { key: "plain" }]).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn a_cluster_is_another_store_once_any_primary_has_restarted() {
    let cluster = Cluster::start(&[]);
    let server = open(&cluster.url());
    let (identity, primary) = (server.identify().await.unwrap(), cluster.owner(9000));
    primary.restart();
    next_identity(&server, identity).await;
    assert!(server.run(Some(identity), &[Op::Get { key: "key" }]).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers; run scripts/test"]
async fn a_master_that_does_not_know_it_was_deposed_is_left() {
    let sentinels = Sentinels::start(&[]);
    let server = open(&sentinels.url());
    let (old, identity) = (sentinels.master(), server.identify().await.unwrap());
    sentinels.depose();
    let successor = next_identity(&server, identity).await;
    assert!(old.command("INFO replication").contains("role:master"));
    let ops = [Op::Get { key: "key" }];
    assert_eq!(server.run(Some(identity), &ops).await, Err(StoreError::WrongServer));
    set(&server, "key", b"new").await;
    assert!(sentinels.master().command("GET key").contains("new"));

    sentinels.sentinels()[0].freeze();
    assert_eq!(server.identify().await, Ok(successor));
    assert_eq!(get(&open(&sentinels.url()), "key").await.unwrap(), b"new");
    sentinels.sentinels().iter().take(2).for_each(|sentinel| sentinel.kill());
    assert!(server.identify().await.unwrap_err().to_string().contains("too few sentinels"));
}
