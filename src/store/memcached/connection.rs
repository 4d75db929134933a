//! One connection to Memcached, and what it knows of its server.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_util::future::try_join;
use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::command::{self, Request};
use super::pipeline::Pipeline;
use super::{login, parse};
use crate::store::address::Endpoint;
use crate::store::manager::Connection;
use crate::store::{Identity, MAX_VALUE, Op, Reply, Result, Token, unavailable};

/// Holds a random number, since containers that start together share a pid and a start time.
pub(super) const NONCE_KEY: &str = "rapidash-server-identity";

/// What an item takes besides its value: a header and the longest key.
const ITEM_OVERHEAD: usize = 512;

/// The default of `-I`, and the least that it can be.
const USUAL_ITEM_LIMIT: usize = 1024 * 1024;
const LEAST_ITEM_LIMIT: usize = 1024;

/// A repeat needs another client's command to land between two of ours, so this many mean that the
/// server has no memory for the longer item.
const MAX_APPEND_REPEATS: usize = 32;

pub(super) struct MetaConnection {
    /// Unique in this process.
    id: u64,
    pipeline: Pipeline,
    max_value: usize,
    /// The server's Unix time, and when we asked for it.
    clock: Mutex<(u64, Instant)>,
}

impl Connection for MetaConnection {
    type Target = Endpoint;

    async fn open(endpoint: &Endpoint) -> Result<Self> {
        let mut connection = Self::dial(endpoint).await?;
        let limit = match connection.stats(b"stats settings\r\n", ["item_size_max"]).await {
            Ok([limit]) => limit as usize,
            Err(_) => {
                // The reply to an unknown command ends the connection.
                connection = Self::dial(endpoint).await?;
                // Fails for a server that is of no use anyway, before it is sent anything large.
                connection.identify().await?;
                connection.find_item_limit().await?
            }
        };
        Ok(Self { max_value: limit.saturating_sub(ITEM_OVERHEAD), ..connection })
    }

    fn is_closed(&self) -> bool {
        self.pipeline.is_closed()
    }

    async fn identify(&self) -> Result<Identity> {
        let asked = Instant::now();
        let stats = self.stats(b"stats\r\n", ["pid", "time", "uptime"]);
        let ([pid, time, uptime], nonce) = try_join(stats, self.nonce()).await?;
        *self.clock.lock() = (time, asked);
        let started = time.wrapping_sub(uptime);
        Ok(xxh3_64(&[&pid.to_le_bytes(), &started.to_le_bytes(), &nonce[..]].concat()))
    }

    async fn run(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>> {
        let mut replies = self.exchange(ops).await?;
        let missed =
            |op: &Op<'_>, reply: &Reply| matches!((op, reply), (Op::Append { .. }, Reply::Refused));
        for repeat in 0..MAX_APPEND_REPEATS {
            let (again, slots): (Vec<_>, Vec<_>) =
                ops.iter().copied().zip(&mut replies).filter(|(op, r)| missed(op, r)).unzip();
            if again.is_empty() {
                return Ok(replies);
            }
            // A rewrite can lose to other writers, but theirs leave an item that takes an append.
            let answers = match repeat % 2 {
                0 => Box::pin(self.rewrite(&again)).await?,
                _ => Box::pin(self.exchange(&again)).await?,
            };
            for (slot, reply) in slots.into_iter().zip(answers) {
                *slot = reply;
            }
        }
        for (_, reply) in ops.iter().zip(&mut replies).filter(|(op, r)| missed(op, r)) {
            *reply = Reply::Failed("the server would not append to the item".into());
        }
        Ok(replies)
    }
}

impl MetaConnection {
    async fn dial(endpoint: &Endpoint) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pipeline: Pipeline::new(login::dial(endpoint).await?),
            max_value: MAX_VALUE,
            clock: Mutex::new((0, Instant::now())),
        })
    }

    /// For a server that does not tell its settings. A swap of an absent item stores nothing, and
    /// fails only if it is too large.
    async fn find_item_limit(&self) -> Result<usize> {
        let token = &Token::Version { id: 1, connection: self.id };
        let mut limit = USUAL_ITEM_LIMIT;
        while limit > LEAST_ITEM_LIMIT {
            let value = &vec![0; limit - ITEM_OVERHEAD];
            let swap = Op::Swap { key: "rapidash-item-limit", token, value, ttl: None };
            if self.exchange_unless(&[swap], |_| None).await? == [Reply::Refused] {
                break;
            }
            limit /= 2;
        }
        Ok(limit)
    }

    /// Appends by compare-and-swap, as the server will not append to an item that extstore has
    /// moved to flash. Answers `Refused` where the item has gone or changed.
    async fn rewrite(&self, appends: &[Op<'_>]) -> Result<Vec<Reply>> {
        let gets: Vec<_> = appends.iter().map(|op| Op::Get { key: op.key() }).collect();
        let mut replies = self.exchange(&gets).await?;
        for (op, reply) in appends.iter().zip(&mut replies) {
            match reply {
                Reply::Found(item, _) => *item = [item, op.payload()].concat().into(),
                _ => *reply = Reply::Refused,
            }
        }
        let swaps = appends.iter().zip(&replies).filter_map(|pair| match pair {
            (&Op::Append { key, ttl, .. }, Reply::Found(value, token)) => {
                Some(Op::Swap { key, token, value, ttl: Some(ttl) })
            }
            _ => None,
        });
        // Records may take an item past `MAX_VALUE`, so only the server's own limit holds.
        let swaps: Vec<_> = swaps.collect();
        let outcomes = self.exchange_unless(&swaps, |op| op.larger_than(self.max_value)).await?;
        let swapped = replies.iter_mut().filter(|reply| matches!(reply, Reply::Found(..)));
        for (reply, outcome) in swapped.zip(outcomes) {
            match (reply, outcome) {
                (Reply::Found(_, token), Reply::Stored(new)) => *token = new,
                (reply, outcome) => *reply = outcome,
            }
        }
        Ok(replies)
    }

    fn exchange(&self, ops: &[Op<'_>]) -> impl Future<Output = Result<Vec<Reply>>> {
        self.exchange_unless(ops, |op| self.answer_unsent(op))
    }

    /// Sends the ops for which `unsent` has no answer.
    async fn exchange_unless(
        &self,
        ops: &[Op<'_>],
        unsent: impl Fn(&Op<'_>) -> Option<Reply>,
    ) -> Result<Vec<Reply>> {
        let mut request = Request::new(ops.iter().map(Op::size).sum(), || self.server_time());
        // `Missing` holds the place of each answer that is to come from the server.
        let mut replies = Vec::with_capacity(ops.len());
        for op in ops {
            replies.push(unsent(op).unwrap_or_else(|| {
                request.push(op);
                Reply::Missing
            }));
        }
        let mut frames = self.pipeline.send(&request.bytes, request.commands).await?.into_iter();
        for (op, reply) in ops.iter().zip(&mut replies) {
            if matches!(reply, Reply::Missing) {
                *reply = command::answer(op, &mut frames, self.id)?;
            }
        }
        Ok(replies)
    }

    fn answer_unsent(&self, op: &Op<'_>) -> Option<Reply> {
        if op.is_publish() {
            return Some(Reply::Done);
        }
        op.rejection().or_else(|| op.larger_than(self.max_value)).or_else(|| match op.token()? {
            Token::Version { connection, .. } if *connection == self.id => None,
            _ => Some(Reply::Refused),
        })
    }

    fn server_time(&self) -> u64 {
        let (time, asked) = *self.clock.lock();
        time.saturating_add(asked.elapsed().as_secs() + 1)
    }

    /// The numbers with these names, from the reply to a `stats` command.
    async fn stats<const N: usize>(&self, command: &[u8], names: [&str; N]) -> Result<[u64; N]> {
        let frames = self.pipeline.send(command, 1).await?;
        let mut values = [0; N];
        for (value, name) in values.iter_mut().zip(names) {
            let lacks = || unavailable(format!("the server's stats lack `{name}`"));
            *value = parse::stat(&frames[0].body, name).ok_or_else(lacks)?;
        }
        Ok(values)
    }

    async fn nonce(&self) -> Result<Bytes> {
        // Reading comes first: on a full server even a refused add evicts something.
        let get = Op::Get { key: NONCE_KEY };
        let mut replies = self.exchange(&[get]).await?;
        if replies == [Reply::Missing] {
            let value = &RandomState::new().hash_one(self.id).to_le_bytes();
            replies = self.exchange(&[Op::Add { key: NONCE_KEY, value, ttl: None }, get]).await?;
        }
        match replies.pop() {
            Some(Reply::Found(_, Token::Version { id: 0, .. })) => {
                Err(unavailable("the server has CAS turned off; start it without -C"))
            }
            Some(Reply::Found(nonce, _)) => Ok(nonce),
            _ => Err(unavailable("the server has no memory for a new item")),
        }
    }
}
