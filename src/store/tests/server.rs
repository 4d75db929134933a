//! Chunks, retries, the timeout and the breaker, over a store that fails on cue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::store::StoreError::{Timeout, Unavailable, WrongServer};
use crate::store::{BreakerState, Identity, Op, Reply, Server, ServerOptions, Store, StoreError};

const GET: [Op<'_>; 1] = [Op::Get { key: "key" }];
const BROKEN: StoreError = Unavailable(String::new());

/// Gives its errors in turn, of which `Timeout` hangs. After them it fails each command.
#[derive(Default)]
struct Scripted {
    errors: Mutex<VecDeque<StoreError>>,
    batches: Mutex<Vec<usize>>,
}

impl Store for Scripted {
    fn run<'a>(
        &'a self,
        _: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        self.batches.lock().push(ops.len());
        let error = self.errors.lock().pop_front();
        Box::pin(async move {
            match error {
                Some(Timeout) => std::future::pending().await,
                Some(error) => Err(error),
                None => Ok(vec![Reply::Failed("full".into()); ops.len()]),
            }
        })
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        Box::pin(async { Ok(7) })
    }

    fn purge<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async { Ok(()) })
    }
}

fn scripted(errors: impl Into<VecDeque<StoreError>>) -> (Server, Arc<Scripted>) {
    let store = Arc::new(Scripted { errors: Mutex::new(errors.into()), ..Scripted::default() });
    (Server::new("test", store.clone(), &ServerOptions::default()), store)
}

#[tokio::test(start_paused = true)]
async fn batches_are_split_by_count_and_by_bytes() {
    let (server, store) = scripted([]);
    assert_eq!(server.run(None, &[]).await, Ok(vec![]));
    assert_eq!(server.run(None, &GET.repeat(2050)).await.unwrap().len(), 2050);
    let large = Op::Set { key: "key", value: &vec![0; 400_000], ttl: None };
    assert_eq!(server.run(None, &[large; 3]).await.unwrap().len(), 3);
    assert_eq!(*store.batches.lock(), [1024, 1024, 2, 2, 1]);
    assert_eq!(server.round_trips(), 5);
}

#[tokio::test(start_paused = true)]
async fn retries_are_limited_and_share_one_timeout() {
    let (server, store) = scripted([BROKEN, BROKEN, BROKEN, Timeout, BROKEN, WrongServer]);
    assert_eq!(server.run(None, &GET).await, Err(BROKEN));
    let started = Instant::now();
    assert_eq!(server.run(None, &GET).await, Err(Timeout));
    assert_eq!(started.elapsed(), ServerOptions::default().timeout);
    assert_eq!(server.run(None, &GET).await, Err(BROKEN), "the first attempt may have run");
    assert_eq!(store.batches.lock().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_stops_calls_but_not_the_probe() {
    let (server, store) = scripted(vec![Timeout; 5]);
    for _ in 0..50 {
        server.run(None, &GET).await.unwrap_err();
    }
    assert_eq!((server.breaker_state(), store.batches.lock().len()), (BreakerState::Open, 5));
    assert_eq!(server.identify().await, Ok(7));
    sleep(Duration::from_secs(1)).await;
    for _ in 0..3 {
        server.run(None, &GET).await.unwrap();
    }
    assert_eq!(server.breaker_state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn wrong_servers_and_failed_commands_leave_the_breaker_closed() {
    let (server, store) = scripted(vec![WrongServer; 30]);
    for call in 0..60 {
        assert_eq!(server.run(None, &GET).await.is_ok(), call >= 30);
    }
    assert_eq!((server.breaker_state(), store.batches.lock().len()), (BreakerState::Closed, 60));
}
