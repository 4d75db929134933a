//! A keyspace's remote tier.

use std::ops::Range;
use std::sync::Arc;

use super::record::{Codec, Header, NO_LOCK, Record, checksum};
use super::slot::{Item, Slot};
use super::tags::{self, Generations, Tokens, generation_key};
use crate::last_level::notices::{Notice, Subject, channel};
use crate::last_level::remote::Remote;
use crate::last_level::routed_key::{RoutedKey, confirm_all, name_in, name_of};
use crate::routing::keys::ItemKind;
use crate::routing::{Accept, Router};
use crate::store::{Op, Reply};
use crate::{Error, ErrorKind, Result};

pub(super) struct RemoteTier<V> {
    pub(super) remote: Remote,
    /// The keyspace's server set and name, as keys hold them.
    pub(super) scope: String,
    /// Tells this instance's notices from others'.
    pub(super) sender: u64,
    pub(super) codec: Codec<V>,
    pub(super) compress_above: usize,
    pub(super) generations: Generations,
}

pub(super) struct RemoteRead<V> {
    /// It may have expired.
    pub(super) record: Option<Record<V>>,
    /// `None` if its server did not answer.
    pub(super) slot: Option<Slot>,
}

/// A key and its new record, or `None` to delete it.
pub(super) type Write<'a, V> = (&'a str, Option<&'a Record<V>>);

/// What an item was written under.
pub(super) struct Written<'a> {
    pub(super) key: &'a str,
    pub(super) slot: Slot,
    pub(super) tags: Vec<(String, u64)>,
}

/// Whether a write has come since a key was claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Validity {
    Current,
    Superseded,
    /// A server did not say.
    Unknown,
}

pub(super) fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "the key's cache server did not answer")
}

impl<V> RemoteTier<V> {
    fn route(&self, router: &Router, kind: ItemKind, keys: &[&str]) -> Result<Vec<RoutedKey>> {
        let (mut routed, mut name) = (Vec::with_capacity(keys.len()), String::new());
        for key in keys {
            name = name_in(name, &self.scope, key);
            routed.push(RoutedKey::of(router, kind, &name)?);
        }
        Ok(routed)
    }

    /// Every place where some process reads the item.
    fn places(&self, router: &Router, kind: ItemKind, key: &str) -> Result<Vec<RoutedKey>> {
        let name = name_of(&self.scope, key);
        let (read, other) = RoutedKey::for_writes(router, kind, [name])?;
        Ok(other.into_iter().flatten().chain(read).collect())
    }

    pub(super) async fn read(&self, keys: &[&str], accept: Accept) -> Result<Vec<RemoteRead<V>>> {
        let router = self.remote.router();
        let mut seen = self.presume_empty(&router, keys).await?;
        let gets = seen.iter().flat_map(|it| &it.slot).map(|slot| slot.place.get()).collect();
        let mut replies = router.get(accept, gets).await.into_iter();
        for seen in &mut seen {
            let Some(slot) = &mut seen.slot else { continue };
            match replies.next() {
                Some(Ok(Reply::Found(item, token))) => {
                    slot.token = Some(token);
                    slot.item = Header::parse(&item).filter(|item| item.0.terms == slot.terms);
                    let item = slot.item.as_ref().filter(|item| item.0.version != 0);
                    seen.record = item.and_then(|(header, body)| self.codec.record(header, body));
                }
                Some(Ok(Reply::Missing)) => {}
                _ => seen.slot = None,
            }
        }
        if seen.iter().flat_map(|it| &it.record).any(|record| !record.tags.is_empty()) {
            Box::pin(self.check_tags(&router, &mut seen)).await?;
        }
        Ok(seen)
    }

    /// As if a read had found no items. Swapping such a slot fails if it has one by then.
    pub(super) async fn presume_empty(
        &self,
        router: &Arc<Router>,
        keys: &[&str],
    ) -> Result<Vec<RemoteRead<V>>> {
        let routed = self.route(router, ItemKind::KeyspaceEntry, keys)?;
        let generations = self.generations.of(router, &self.scope, &routed).await;
        let slot = |place: RoutedKey| {
            let terms = generations[place.server]? ^ self.codec.type_id;
            Some(Slot { router: router.clone(), place, terms, token: None, item: None })
        };
        Ok(routed.into_iter().map(|place| RemoteRead { record: None, slot: slot(place) }).collect())
    }

    async fn check_tags(&self, router: &Router, seen: &mut [RemoteRead<V>]) -> Result<()> {
        let tags_of = |seen: &RemoteRead<V>| seen.slot.as_ref().map(Slot::tags).unwrap_or_default();
        let tags: Vec<_> = seen.iter().flat_map(tags_of).map(|(tag, _)| tag).collect();
        let current = self.tag_tokens(router, tags, None).await?;
        for seen in seen {
            if seen.slot.as_ref().is_some_and(|slot| slot.predates(&current)) {
                seen.record = None;
            } else if tags_of(seen).iter().any(|(tag, _)| !current.contains_key(tag)) {
                *seen = RemoteRead { record: None, slot: None };
            }
        }
        Ok(())
    }

    /// Tells for each key whether an item in that slot, with those tags, would still be read. A swap
    /// does not show that: tags, `clear` and ring changes leave the item itself alone.
    pub(super) async fn validities(&self, items: &[Written<'_>]) -> Result<Vec<Validity>> {
        let router = self.remote.router();
        let keys: Vec<_> = items.iter().map(|item| item.key).collect();
        let tags = items.iter().flat_map(|item| &item.tags).map(|(tag, _)| tag.clone()).collect();
        let tokens = self.tag_tokens(&router, tags, None).await?;
        let current = self.presume_empty(&router, &keys).await?;
        let validity = |Written { slot, tags, .. }: &Written<'_>, now: Slot| {
            let mut holds = now.place.key == slot.place.key && now.terms == slot.terms;
            for (tag, own) in tags {
                holds = holds && tokens.get(tag)? == own;
            }
            Some(if holds { Validity::Current } else { Validity::Superseded })
        };
        let known = items.iter().zip(current).map(|(item, now)| validity(item, now.slot?));
        Ok(known.map(|validity| validity.unwrap_or(Validity::Unknown)).collect())
    }

    /// The tags' tokens, each made or kept to last for `life`, which starts now.
    pub(super) async fn renew_tags(&self, tags: Vec<String>, life: Range<u64>) -> Result<Tokens> {
        self.tag_tokens(&self.remote.router(), tags, Some((life.start, life.end))).await
    }

    /// The tags' tokens, less those that are unreachable. See [`tags::fetch`] for `needed`.
    async fn tag_tokens(
        &self,
        router: &Router,
        mut tags: Vec<String>,
        needed: Option<(u64, u64)>,
    ) -> Result<Tokens> {
        tags.sort();
        tags.dedup();
        let names: Vec<_> = tags.iter().map(String::as_str).collect();
        let routed = self.route(router, ItemKind::Tag, &names)?;
        let found = tags::fetch(router, &routed, needed).await;
        Ok(tags.into_iter().zip(found).filter_map(|(tag, token)| Some((tag, token?))).collect())
    }

    pub(super) fn item(&self, terms: u64, record: &Record<V>, tokens: &Tokens) -> Result<Item> {
        let (body, compressed) = self.codec.body(record.value.as_deref(), self.compress_above)?;
        let tags = record.tags.iter().map(|tag| Some((tag.clone(), *tokens.get(tag)?)));
        let tags = tags.collect::<Option<_>>().ok_or_else(unreachable)?;
        let Record { version, fresh_until, expires, .. } = *record;
        let (load_lock, checksum) = (NO_LOCK, checksum(&body));
        let header =
            Header { terms, load_lock, version, fresh_until, expires, tags, compressed, checksum };
        Ok(Item { bytes: header.item(&body)?, expires })
    }

    /// Fails if the record could never be stored.
    pub(super) fn check(&self, record: &Record<V>) -> Result<()> {
        let tokens = record.tags.iter().map(|tag| (tag.clone(), u64::MAX)).collect();
        self.item(u64::MAX, record, &tokens).map(drop)
    }

    fn notice(&self, subject: Subject<'_>) -> Vec<u8> {
        let keyspace = self.scope.rsplit('/').next().unwrap_or_default();
        Notice { sender: self.sender, keyspace, subject }.to_bytes()
    }

    /// Sets or deletes keys whatever they hold, which also ends any load lock on them.
    pub(super) async fn write(&self, writes: &[Write<'_, V>], now: u64) -> Result<()> {
        let router = self.remote.router();
        let names = writes.iter().map(|write| name_of(&self.scope, write.0));
        let (routed, others) = RoutedKey::for_writes(&router, ItemKind::KeyspaceEntry, names)?;
        let records = || writes.iter().filter_map(|write| write.1);
        let needed = records().map(|record| (now, record.expires)).max();
        let tags = records().flat_map(|record| record.tags.clone()).collect();
        let tokens = self.tag_tokens(&router, tags, needed).await?;
        let stored_at = if needed.is_some() { &routed[..] } else { &[] };
        let generations = self.generations.of(&router, &self.scope, stored_at).await;

        let (mut items, mut unreached) = (Vec::new(), false);
        for (((key, record), place), other) in writes.iter().zip(routed).zip(others) {
            let terms = generations[place.server].map(|generation| generation ^ self.codec.type_id);
            let item = record.map(|it| self.item(terms.ok_or_else(unreachable)?, it, &tokens));
            let item = match item.transpose() {
                // The other servers' keys are still written, and this one's old value goes if it can.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    unreached = true;
                    None
                }
                item => item?,
            };
            items.push((place, item, self.notice(Subject::Key(key)), other));
        }
        let (channel, mut ops) = (&channel(&router), Vec::new());
        for (place, item, message, other) in &items {
            ops.push(item.as_ref().map_or(place.delete(), |it| place.set(&it.bytes, it.ttl(now))));
            ops.push((place.server, Op::Publish { channel, message }));
            ops.extend(other.iter().map(RoutedKey::delete));
        }
        confirm_all(&router, ops).await?;
        if unreached { Err(unreachable()) } else { Ok(()) }
    }

    /// Follows a [`swap`](super::slot::swap) that changed the key: ends the copies that others might read.
    pub(super) async fn changed(&self, slot: &Slot, key: &str) -> Result<()> {
        // The ring may have switched since the slot was read.
        let router = self.remote.router();
        let mut others = self.places(&router, ItemKind::KeyspaceEntry, key)?;
        others.retain(|place| place.key != slot.place.key);
        delete_all(&router, &others).await?;
        self.announce(Subject::Key(key)).await
    }

    /// Tells other processes to drop their copies, through any one server that answers.
    pub(super) async fn announce(&self, subject: Subject<'_>) -> Result<()> {
        let router = self.remote.router();
        let (channel, message) = (&channel(&router), &self.notice(subject));
        let mut outcome = Ok(());
        for server in router.servers_in(&self.remote.0.set) {
            let publish = vec![(server, Op::Publish { channel, message })];
            outcome = confirm_all(&router, publish).await.map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Deletes a tag's token, or else the keyspace's generations. Other processes go on trusting the
    /// old generations for up to their TTL.
    pub(super) async fn invalidate(&self, tag: Option<&str>) -> Result<()> {
        let router = self.remote.router();
        if let Some(tag) = tag {
            return delete_all(&router, &self.places(&router, ItemKind::Tag, tag)?).await;
        }
        let servers = router.servers_in(&self.remote.0.set).into_iter();
        let keys = servers.map(|server| generation_key(&router, server, &self.scope));
        delete_all(&router, &keys.collect::<Vec<_>>()).await
    }
}

async fn delete_all(router: &Router, routed: &[RoutedKey]) -> Result<()> {
    confirm_all(router, routed.iter().map(RoutedKey::delete).collect()).await.map(drop)
}
