//! Sends the `GET`s of concurrent callers as one `MGET`, which costs client and server far less
//! than the same commands in a pipeline.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};
use tokio::sync::oneshot::{self, Receiver};

use crate::store::{Result, mismatch, unavailable};

type Answer = Result<Value>;

/// Below this many callers, a batch would save less than its task costs.
const MIN_CALLERS: usize = 4;

#[derive(Default)]
pub(super) struct GetCoalescer {
    callers: AtomicUsize,
    /// The batch that has not been sent yet.
    open: Arc<Mutex<Option<Batch>>>,
}

struct Batch {
    mget: Cmd,
    waiters: Vec<oneshot::Sender<Answer>>,
}

struct Caller<'a>(&'a AtomicUsize);

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl GetCoalescer {
    pub(super) async fn get(&self, socket: &MultiplexedConnection, key: &str) -> Answer {
        let others = self.callers.fetch_add(1, Relaxed);
        let _caller = Caller(&self.callers);
        if others < MIN_CALLERS {
            let mut get = Cmd::with_capacity(2, 3 + key.len());
            get.arg("GET").arg(key);
            return socket.clone().send_packed_command(&get).await.map_err(unavailable);
        }
        self.join(socket, key, others).await.unwrap_or_else(|_| Err(mismatch()))
    }

    fn join(&self, socket: &MultiplexedConnection, key: &str, expected: usize) -> Receiver<Answer> {
        let (waiter, answer) = oneshot::channel();
        let mut open = self.open.lock();
        let first = open.is_none();
        let batch = open.get_or_insert_with(|| {
            let mut mget = Cmd::with_capacity(expected, expected * key.len());
            mget.arg("MGET");
            Batch { mget, waiters: Vec::with_capacity(expected) }
        });
        batch.mget.arg(key);
        batch.waiters.push(waiter);
        drop(open);
        if first {
            // A task, so that the batch goes out even if its first caller is cancelled.
            tokio::spawn(send(self.open.clone(), socket.clone()));
        }
        answer
    }
}

async fn send(open: Arc<Mutex<Option<Batch>>>, mut socket: MultiplexedConnection) {
    // Lets the callers that are ready to run join first.
    tokio::task::yield_now().await;
    let Some(Batch { mget, mut waiters }) = open.lock().take() else { return };
    // The task ends with its last caller, or a silent server would collect them without bound.
    let all_gone = |context: &mut Context<'_>| {
        let gone = waiters.iter_mut().all(|waiter| waiter.poll_closed(context).is_ready());
        if gone { Poll::Ready(()) } else { Poll::Pending }
    };
    let reply = pin!(socket.send_packed_command(&mget));
    let Either::Left((reply, _)) = select(reply, poll_fn(all_gone)).await else { return };
    match reply.map_err(unavailable) {
        Ok(Value::Array(values)) if values.len() == waiters.len() => {
            for (waiter, value) in waiters.into_iter().zip(values) {
                let _ = waiter.send(Ok(value));
            }
        }
        failure => waiters.into_iter().for_each(|waiter| drop(waiter.send(failure.clone()))),
    }
}
