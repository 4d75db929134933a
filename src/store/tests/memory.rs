//! The in-process store's bound.

use super::{get, one, open, set};
use crate::store::{Op, Reply};

#[tokio::test]
async fn it_stays_within_its_bound_and_keeps_what_is_read() {
    let server = open("memory://?max_bytes=100000");
    set(&server, "hot", b"v").await;
    for n in 0..1000 {
        set(&server, &n.to_string(), &[0; 1000]).await;
        assert!(get(&server, "hot").await.is_some());
    }
    let mut kept = 0;
    for n in 0..1000 {
        kept += usize::from(get(&server, &n.to_string()).await.is_some());
    }
    assert!((75..100).contains(&kept), "{kept}");
}

#[tokio::test]
async fn an_item_that_cannot_fit_changes_nothing() {
    let server = open("memory://?max_bytes=1000");
    set(&server, "key", b"v").await;
    let reply = one(&server, Op::Set { key: "key", value: &[0; 1000], ttl: None }).await;
    assert!(matches!(reply, Reply::Failed(_)));
    assert_eq!(get(&server, "key").await.unwrap(), b"v");
}

#[tokio::test]
async fn each_has_its_own_identity() {
    assert_ne!(open("memory://").identify().await, open("memory://").identify().await);
}
