//! Spreads the reads of a last-level value over several servers.
//!
//! The value stays on its own server, and readers fill short-lived copies on others. A reader leases
//! the copy, then reads the value, then swaps the lease for it. A writer changes the value and then
//! deletes every copy, which also voids any lease that was taken before the change.

use super::gets::tracked;
use super::send::Answer;
use super::{Purpose, View};
use crate::hot_keys::names::Name;
use crate::hot_keys::split::{ABSENT, COPY_TTL, PRESENT, new_lease};
use crate::store::{Op, Reply, StoreError};

/// The servers of a value that is split this many ways: its own, and the next in its set.
fn homes(view: &View, set: &str, own: usize, ways: usize) -> Vec<usize> {
    let servers = view.servers_in(set);
    servers.range(own..).chain(servers.range(..own)).take(ways).copied().collect()
}

/// No name has a `~`, so this is never a value's own key.
fn copy_key(key: &str) -> String {
    [key, "~"].concat()
}

pub(super) async fn read(view: &View, own: usize, key: &str, ways: usize) -> Answer {
    let original = || view.send_one(own, Op::Get { key });
    let set = Name::stored(key.as_bytes()).map_or("", |name| name.set);
    let Some(server) = fastrand::choice(homes(view, set, own, ways)).filter(|&home| home != own)
    else {
        return original().await;
    };
    let (key, ttl) = (&copy_key(key), Some(COPY_TTL));
    match view.send_one(server, Op::Get { key }).await {
        Ok(Reply::Found(item, token)) if item.first() == Some(&PRESENT) => {
            return Ok(Reply::Found(item.slice(1..), token));
        }
        Ok(Reply::Found(item, _)) if *item == [ABSENT] => return Ok(Reply::Missing),
        Ok(Reply::Missing) => {}
        _ => return original().await,
    }
    let lease = new_lease();
    let leased = view.send_one(server, Op::Add { key, value: lease.as_bytes(), ttl }).await;
    let reply = original().await?;
    let value = &match &reply {
        Reply::Found(item, _) => [&[PRESENT][..], item].concat(),
        Reply::Missing => vec![ABSENT],
        _ => return Ok(reply),
    };
    if let Ok(Reply::Stored(token)) = &leased {
        // A copy that is not filled only sends its readers to the value's own server.
        let _ = view.send_one(server, Op::Swap { key, token, value, ttl }).await;
    }
    Ok(reply)
}

/// Runs last-level commands, and then deletes the copies of what they wrote. A `Set` or `Delete`
/// fails if a copy may be left. A conditional write keeps its answer, which its caller acts on.
pub(crate) async fn write(view: &View, ops: Vec<(usize, Op<'_>)>) -> Vec<Answer> {
    let mut copies = Vec::new();
    for (at, (own, op)) in ops.iter().enumerate().filter(|(_, (_, op))| op.is_write()) {
        if let Some((_, tracker)) = tracked(view, *own).filter(|(_, it)| it.0.has_splits())
            && let Some(name) = Name::stored(op.key().as_bytes())
            && let ways @ 2.. = tracker.0.ways(&name)
        {
            let others = homes(view, name.set, *own, ways).into_iter().skip(1);
            copies.extend(others.map(|server| (at, *op, server, copy_key(op.key()))));
        }
    }
    let mut replies = view.send_each(Purpose::Value, ops).await;
    copies.retain(|&(at, ..)| replies[at] != Ok(Reply::Refused));
    if copies.is_empty() {
        return replies;
    }
    let deletes = copies.iter().map(|(.., server, key)| (*server, Op::Delete { key })).collect();
    let outcomes = view.send_each(Purpose::Value, deletes).await;
    for (&(at, op, server, _), outcome) in copies.iter().zip(outcomes) {
        // A local copy may have been taken from a server's copy since the write.
        tracked(view, server).inspect(|(_, tracker)| tracker.0.forget(op.key()));
        if !matches!(outcome, Ok(Reply::Deleted | Reply::Missing))
            && matches!(op, Op::Set { .. } | Op::Delete { .. })
        {
            let why = format!("its copy on {} was not deleted", view.servers[server].name);
            replies[at] = Err(StoreError::Unavailable(why));
        }
    }
    replies
}
