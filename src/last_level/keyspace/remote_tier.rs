//! A keyspace's remote tier.

use super::record::{Codec, Header, Record, checksum};
use super::slot::{Item, Slot, ttl};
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

/// What an item was written under.
pub(super) struct Written<'a> {
    pub(super) key: &'a str,
    pub(super) slot: &'a Slot,
    pub(super) tags: Vec<(String, u64)>,
}

pub(super) fn unreachable() -> Error {
    Error::new(ErrorKind::Unavailable, "the key's cache server did not answer")
}

impl<V> RemoteTier<V> {
    fn route_all<'a>(
        &self,
        router: &Router,
        kind: ItemKind,
        keys: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<RoutedKey>> {
        let (mut routed, mut name) = (Vec::with_capacity(keys.size_hint().0), String::new());
        for key in keys {
            name = name_in(name, &self.scope, key);
            routed.push(RoutedKey::of(router, kind, &name)?);
        }
        Ok(routed)
    }

    fn both(
        &self,
        router: &Router,
        kind: ItemKind,
        key: &str,
    ) -> Result<(RoutedKey, Option<RoutedKey>)> {
        RoutedKey::both(router, kind, &name_of(&self.scope, key))
    }

    pub(super) async fn read(&self, keys: &[&str], accept: Accept) -> Result<Vec<RemoteRead<V>>> {
        let router = self.remote.router();
        let routed = self.route_all(&router, ItemKind::KeyspaceEntry, keys.iter().copied())?;
        let generations = self.generations.of(&router, &self.scope, &routed).await;
        let asked = routed.iter().filter(|place| generations[place.server].is_some());
        let mut replies = router.get(accept, asked.map(RoutedKey::get).collect()).await.into_iter();

        let mut seen = Vec::with_capacity(keys.len());
        for place in routed {
            let slot = generations[place.server].and_then(|generation| {
                let terms = generation ^ self.codec.type_id;
                let (item, token) = match replies.next()?.ok()? {
                    Reply::Found(item, token) => {
                        (Header::parse(&item).filter(|item| item.0.terms == terms), Some(token))
                    }
                    Reply::Missing => (None, None),
                    _ => return None,
                };
                Some(Slot { router: router.clone(), place, terms, token, item })
            });
            let item = slot
                .as_ref()
                .and_then(|slot| slot.item.as_ref())
                .filter(|item| item.0.version != 0);
            seen.push(RemoteRead {
                record: item.and_then(|(header, body)| self.codec.record(header, body)),
                slot,
            });
        }
        if seen
            .iter()
            .any(|seen| seen.record.as_ref().is_some_and(|record| !record.tags.is_empty()))
        {
            Box::pin(self.check_tags(&router, &mut seen)).await?;
        }
        Ok(seen)
    }

    /// As if a read had found no items. Swapping such a slot fails if it has one by then.
    pub(super) async fn presume_empty(&self, keys: &[&str]) -> Result<Vec<RemoteRead<V>>> {
        let router = self.remote.router();
        let routed = self.route_all(&router, ItemKind::KeyspaceEntry, keys.iter().copied())?;
        let generations = self.generations.of(&router, &self.scope, &routed).await;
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
    /// does not show that: tags, `clear` and ring changes leave the item itself alone. `None` if a
    /// server did not answer.
    pub(super) async fn still_hold(&self, items: &[Written<'_>]) -> Result<Vec<Option<bool>>> {
        let router = self.remote.router();
        let routed =
            self.route_all(&router, ItemKind::KeyspaceEntry, items.iter().map(|item| item.key))?;
        let tags = items.iter().flat_map(|item| &item.tags).map(|(tag, _)| tag.clone());
        let tokens = self.tag_tokens(&router, tags.collect(), None).await?;
        let generations = self.generations.of(&router, &self.scope, &routed).await;
        let holds = |(Written { slot, tags, .. }, place): (&Written<'_>, &RoutedKey)| {
            let terms = generations[place.server]? ^ self.codec.type_id;
            let placed = place.key == slot.place.key && terms == slot.terms;
            tags.iter().try_fold(placed, |holds, (tag, own)| Some(holds && tokens.get(tag)? == own))
        };
        Ok(items.iter().zip(&routed).map(holds).collect())
    }

    /// The tags' tokens, less those that are unreachable. See [`tags::fetch`] for `needed`.
    pub(super) async fn tag_tokens(
        &self,
        router: &Router,
        mut tags: Vec<String>,
        needed: Option<(u64, u64)>,
    ) -> Result<Tokens> {
        tags.sort();
        tags.dedup();
        let routed = self.route_all(router, ItemKind::Tag, tags.iter().map(String::as_str))?;
        let found = tags::fetch(router, &routed, needed).await;
        Ok(tags.into_iter().zip(found).filter_map(|(tag, token)| Some((tag, token?))).collect())
    }

    fn item(&self, terms: u64, record: &Record<V>, tokens: &Tokens) -> Result<Item> {
        let (body, compressed) = self.codec.body(record.value.as_deref(), self.compress_above)?;
        let tags = record
            .tags
            .iter()
            .map(|tag| Some((tag.clone(), *tokens.get(tag)?)))
            .collect::<Option<_>>()
            .ok_or_else(unreachable)?;
        let Record { version, fresh_until, expires, .. } = *record;
        let (load_lock, checksum) = ((0, 0), checksum(&body));
        let header =
            Header { terms, load_lock, version, fresh_until, expires, tags, compressed, checksum };
        Ok(Item { bytes: header.item(&body)?, expires })
    }

    pub(super) fn item_for(
        &self,
        slot: &Slot,
        record: &Record<V>,
        tokens: &Tokens,
    ) -> Result<Item> {
        self.item(slot.terms, record, tokens)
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
    pub(super) async fn write(
        &self,
        writes: &[(&str, Option<&Record<V>>)],
        now: u64,
    ) -> Result<()> {
        let router = self.remote.router();
        let routed =
            writes.iter().map(|write| self.both(&router, ItemKind::KeyspaceEntry, write.0));
        let (routed, others): (Vec<_>, Vec<_>) = routed.collect::<Result<_>>()?;
        let records = || writes.iter().filter_map(|write| write.1);
        let last = records().map(|record| record.expires).max();
        let tokens = self
            .tag_tokens(
                &router,
                records().flat_map(|record| record.tags.clone()).collect(),
                last.map(|last| (now, last)),
            )
            .await?;
        let generations = self
            .generations
            .of(&router, &self.scope, if last.is_some() { &routed } else { &[] })
            .await;

        let (mut items, mut unreached) = (Vec::new(), false);
        for (((key, record), place), other) in writes.iter().zip(routed).zip(others) {
            let terms = generations[place.server].map(|generation| generation ^ self.codec.type_id);
            let item = match record
                .map(|record| self.item(terms.ok_or_else(unreachable)?, record, &tokens))
                .transpose()
            {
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
            ops.push(item.as_ref().map_or(place.delete(), |it| place.set(&it.bytes, ttl(it, now))));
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
        let (read, other) = self.both(&router, ItemKind::KeyspaceEntry, key)?;
        let others = other.into_iter().chain([read]).filter(|place| place.key != slot.place.key);
        delete_all(&router, &others.collect::<Vec<_>>()).await?;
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

    pub(super) async fn drop_tag(&self, tag: &str) -> Result<()> {
        let router = self.remote.router();
        let (read, other) = self.both(&router, ItemKind::Tag, tag)?;
        delete_all(&router, &other.into_iter().chain([read]).collect::<Vec<_>>()).await
    }

    /// Other processes go on trusting the old generations for up to their TTL.
    pub(super) async fn drop_generations(&self) -> Result<()> {
        let router = self.remote.router();
        let servers = router.servers_in(&self.remote.0.set).into_iter();
        let keys = servers.map(|server| generation_key(&router, server, &self.scope));
        delete_all(&router, &keys.collect::<Vec<_>>()).await
    }
}

async fn delete_all(router: &Router, routed: &[RoutedKey]) -> Result<()> {
    confirm_all(router, routed.iter().map(RoutedKey::delete).collect()).await.map(drop)
}
