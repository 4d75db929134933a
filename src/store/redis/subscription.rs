//! One channel's messages, as a stream that ends where one may have been missed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select;
use futures_util::stream::{self, StreamExt};
use redis::Value;
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::unconstrained;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{login_error, login_info};
use crate::store::address::Endpoint;
use crate::store::socket::Socket;
use crate::store::{Messages, Result, unavailable};

const PING_INTERVAL: Duration = Duration::from_secs(1);

/// How many bytes of messages may wait for the consumer.
const MAX_BACKLOG: usize = 8 * 1024 * 1024;
/// What a waiting message costs besides its bytes, which bounds their number too.
const MESSAGE_OVERHEAD: usize = 64;

/// A message, and its share of the backlog.
type Waiting = (Bytes, OwnedSemaphorePermit);

pub(super) async fn open(
    endpoint: &Endpoint,
    channel: &str,
    timeout: Duration,
) -> Result<Messages> {
    let socket = Socket::dial(endpoint).await?.boxed();
    let mut connection = PubSub::new(&login_info(endpoint), socket).await.map_err(login_error)?;
    connection.subscribe(channel).await.map_err(unavailable)?;
    let (requests, messages) = connection.split();
    let (sender, backlog) = mpsc::unbounded_channel();
    // A task, so that the backlog and the server are watched while the consumer is busy.
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        // The client's own queue has no bound, so each turn must empty it.
        let forward = unconstrained(forward(messages, sender));
        select(pin!(forward), pin!(ping_until_silent(requests, timeout))).await;
    }));
    let stream = stream::unfold((backlog, task), |(mut backlog, task)| async move {
        let (message, _share) = backlog.recv().await?;
        Some((message, (backlog, task)))
    });
    Ok(stream.fuse().boxed())
}

/// Returns when the connection closes or the backlog is full.
async fn forward(mut messages: PubSubStream, backlog: UnboundedSender<Waiting>) -> Option<()> {
    let room = Arc::new(Semaphore::new(MAX_BACKLOG));
    loop {
        let message = messages.next().await?;
        let payload = message.get_payload_bytes();
        let cost = u32::try_from(payload.len() + MESSAGE_OVERHEAD).ok()?;
        let share = room.clone().try_acquire_many_owned(cost).ok()?;
        backlog.send((Bytes::copy_from_slice(payload), share)).ok()?;
    }
}

async fn ping_until_silent(mut requests: PubSubSink, timeout: Duration) {
    let mut ticks = interval(PING_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let answer = tokio::time::timeout(timeout, requests.ping()).await;
        if !matches!(answer, Ok(Ok(Value::Array(_)))) {
            return;
        }
    }
}
