//! One connection to Memcached, and what it knows of its server.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::command::{self, Request};
use super::pipeline::Pipeline;
use super::{login, parse};
use crate::store::address::Endpoint;
use crate::store::link::{Connection, unavailable};
use crate::store::{Identity, Op, Reply, StoreError, Token};

/// Holds a random number, since containers that start together share a pid and a start time.
pub(super) const NONCE_KEY: &str = "rapidash-server-identity";

/// What an item takes besides its value: a header and the longest key.
const ITEM_OVERHEAD: usize = 512;

/// A repeat needs a delete to land between two commands of one packet, so this many mean that
/// the server has no memory for the longer item.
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

    async fn open(endpoint: &Endpoint) -> Result<Self, StoreError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let pipeline = Pipeline::new(login::dial(endpoint).await?);
        let [max_item] = stats(&pipeline, b"stats settings\r\n", ["item_size_max"]).await?;
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            pipeline,
            max_value: (max_item as usize).saturating_sub(ITEM_OVERHEAD),
            clock: Mutex::new((0, Instant::now())),
        })
    }

    fn is_closed(&self) -> bool {
        self.pipeline.is_closed()
    }

    async fn identify(&self) -> Result<Identity, StoreError> {
        let asked = Instant::now();
        let stats = stats(&self.pipeline, b"stats\r\n", ["pid", "time", "uptime"]);
        let ([pid, time, uptime], nonce) =
            futures_util::future::try_join(stats, self.nonce()).await?;
        *self.clock.lock() = (time, asked);
        let started = time.wrapping_sub(uptime);
        Ok(xxh3_64(&[&pid.to_le_bytes(), &started.to_le_bytes(), &nonce[..]].concat()))
    }

    async fn run(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>, StoreError> {
        let mut replies = self.exchange(ops).await?;
        let missed =
            |op: &Op<'_>, reply: &Reply| matches!((op, reply), (Op::Append { .. }, Reply::Refused));
        for _ in 0..MAX_APPEND_REPEATS {
            let (again, slots): (Vec<_>, Vec<_>) =
                ops.iter().copied().zip(&mut replies).filter(|(op, r)| missed(op, r)).unzip();
            if again.is_empty() {
                return Ok(replies);
            }
            for (slot, reply) in slots.into_iter().zip(Box::pin(self.exchange(&again)).await?) {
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
    async fn exchange(&self, ops: &[Op<'_>]) -> Result<Vec<Reply>, StoreError> {
        let mut request = Request::new(ops.iter().map(Op::size).sum(), || self.server_time());
        // `Missing` holds the place of each answer that is to come from the server.
        let mut replies = Vec::with_capacity(ops.len());
        for op in ops {
            replies.push(self.answer_unsent(op).unwrap_or_else(|| {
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

    async fn nonce(&self) -> Result<Bytes, StoreError> {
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

async fn stats<const N: usize>(
    pipeline: &Pipeline,
    command: &[u8],
    names: [&str; N],
) -> Result<[u64; N], StoreError> {
    let frames = pipeline.send(command, 1).await?;
    let mut values = [0; N];
    for (value, name) in values.iter_mut().zip(names) {
        let found = frames.first().and_then(|frame| parse::stat(&frame.body, name));
        *value = found.ok_or_else(|| unavailable(format!("the server's stats lack `{name}`")))?;
    }
    Ok(values)
}
