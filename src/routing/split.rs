//! Spreads the reads of a last-level value over several servers.
//!
//! The value stays on its own server, and readers fill [short-lived copies](crate::hot_keys::split)
//! on others.

use super::keys::ParsedKey;
use super::router::Router;
use super::send::{OpResult, Purpose};
use crate::hot_keys::split::{COPY_TTL, SplitCopy, new_lease};
use crate::store::{Op, Reply, StoreError};

/// The servers of a value that is split this many ways: its own, and the next in its set.
fn servers_of_copies(router: &Router, set: &str, own: usize, ways: usize) -> Vec<usize> {
    let servers = router.servers_in(set);
    servers.range(own..).chain(servers.range(..own)).take(ways).copied().collect()
}

/// No name has a `~`, so this is never a value's own key.
fn copy_key(key: &str) -> String {
    [key, "~"].concat()
}

pub(super) async fn read(router: &Router, own: usize, key: &str, ways: usize) -> OpResult {
    let original = || router.send_one(own, Op::Get { key });
    let set = ParsedKey::new(key).map_or("", |key| key.set);
    let Some(server) =
        fastrand::choice(servers_of_copies(router, set, own, ways)).filter(|&server| server != own)
    else {
        return original().await;
    };
    let (key, ttl) = (&copy_key(key), Some(COPY_TTL));
    match router.send_one(server, Op::Get { key }).await {
        Ok(Reply::Found(item, token)) => match SplitCopy::parse(&item) {
            SplitCopy::Value(value) => return Ok(Reply::Found(item.slice_ref(value), token)),
            SplitCopy::Absent => return Ok(Reply::Missing),
            SplitCopy::Leased => return original().await,
        },
        Ok(Reply::Missing) => {}
        _ => return original().await,
    }
    let lease = new_lease();
    let leased = router.send_one(server, Op::Add { key, value: lease.as_bytes(), ttl }).await;
    let reply = original().await?;
    let value = &match &reply {
        Reply::Found(item, _) => SplitCopy::item(Some(item)),
        Reply::Missing => SplitCopy::item(None),
        _ => return Ok(reply),
    };
    if let Ok(Reply::Stored(token)) = &leased {
        // A copy that is not filled only sends its readers to the value's own server.
        let _ = router.send_one(server, Op::Swap { key, token, value, ttl }).await;
    }
    Ok(reply)
}

/// Runs last-level commands, and then deletes the copies of what they wrote. A `Set` or `Delete`
/// fails if a copy may be left. A conditional write keeps its answer, which its caller acts on.
pub(crate) async fn write(router: &Router, ops: Vec<(usize, Op<'_>)>) -> Vec<OpResult> {
    let mut copies = Vec::new();
    for (at, (own, op)) in ops.iter().enumerate().filter(|(_, (_, op))| op.is_write()) {
        if let Some((_, tracker)) = router.tracked(*own).filter(|(_, it)| it.0.has_splits())
            && let Some(key) = ParsedKey::new(op.key())
            && let ways @ 2.. = tracker.0.ways(&key.name())
        {
            let others = servers_of_copies(router, key.set, *own, ways).into_iter().skip(1);
            copies.extend(others.map(|server| (at, *op, server, copy_key(op.key()))));
        }
    }
    let mut replies = router.send_each(Purpose::Value, ops).await;
    copies.retain(|&(at, ..)| replies[at] != Ok(Reply::Refused));
    if copies.is_empty() {
        return replies;
    }
    let deletes = copies.iter().map(|(.., server, key)| (*server, Op::Delete { key })).collect();
    let outcomes = router.send_each(Purpose::Value, deletes).await;
    for (&(at, op, server, _), outcome) in copies.iter().zip(outcomes) {
        // A local copy may have been taken from a server's copy since the write.
        router.tracked(server).inspect(|(_, tracker)| tracker.0.forget(op.key()));
        if !matches!(outcome, Ok(Reply::Deleted | Reply::Missing))
            && matches!(op, Op::Set { .. } | Op::Delete { .. })
        {
            let why = format!("its copy on {} was not deleted", router.servers[server].name);
            replies[at] = Err(StoreError::Unavailable(why));
        }
    }
    replies
}
