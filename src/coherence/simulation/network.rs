//! One process's way to one cache server, on which requests and replies are delayed and lost.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::machine::{Command, Machine};
use super::process::Host;
use crate::coherence::entry::Log;
use crate::store::{Identity, Op, Reply, Store, StoreError};

#[derive(Clone)]
pub(super) struct Wire {
    pub(super) host: Arc<Host>,
    pub(super) machine: Arc<Mutex<Machine>>,
    /// A position in `STORES`, or `None` for the process's own memory.
    pub(super) store: Option<usize>,
}

fn reset() -> StoreError {
    StoreError::Unavailable("the connection was reset".into())
}

impl Wire {
    /// Lets a message through, or else breaks the connection or goes silent.
    async fn cross(&self) -> Result<(), StoreError> {
        let (host, world) = (&self.host, &self.host.world);
        host.stumble();
        host.awake().await;
        if self.store.is_some() && (host.is_cut(self.store) || world.chance(world.plan.store_loss))
        {
            return if world.chance(0.5) { Err(reset()) } else { std::future::pending().await };
        }
        Ok(())
    }

    async fn step(&self, to: Identity, key: &str, command: &Command) -> Result<Reply, StoreError> {
        let world = &self.host.world;
        world.delay(world.plan.slow_store).await;
        let mut machine = self.machine.lock();
        if machine.identity != to {
            return Err(reset());
        }
        let reply = machine.apply(world, key, command);
        let (process, store) = (self.host.id, self.store);
        trace!(world, "p{process} on {store:?}, {key}: {}", describe(command, &reply));
        Ok(reply)
    }

    async fn serve(&self, to: Identity, key: &str, command: Command) -> Result<Reply, StoreError> {
        let versioned = self.machine.lock().versioned;
        match command {
            Command::Append(record, ttl) if versioned => loop {
                self.step(to, key, &Command::Add(Bytes::new(), ttl)).await?;
                if self.step(to, key, &Command::Extend(record.clone())).await? != Reply::Refused {
                    return self.step(to, key, &Command::GetAndTouch(ttl)).await;
                }
            },
            command => self.step(to, key, &command).await,
        }
    }
}

impl Store for Wire {
    fn run<'a>(
        &'a self,
        expect: Option<Identity>,
        ops: &'a [Op<'a>],
    ) -> BoxFuture<'a, Result<Vec<Reply>, StoreError>> {
        Box::pin(async move {
            self.cross().await?;
            let (world, identity) = (&self.host.world, self.machine.lock().identity);
            if expect.is_some_and(|expect| expect != identity) {
                return Err(StoreError::WrongServer);
            }
            let batch: Vec<_> =
                ops.iter().map(|op| (op.key().to_owned(), Command::of(op))).collect();
            let wire = self.clone();
            // A task, since what has been sent takes effect whether or not the caller still waits.
            let served = tokio::spawn(async move {
                let mut replies = Vec::new();
                for (key, command) in batch {
                    replies.push(wire.serve(identity, &key, command).await?);
                }
                Ok(replies)
            });
            self.cross().await?;
            let replies = served.await.unwrap();
            if matches!(ops, [Op::Get { .. }]) && world.chance(world.plan.late_reply) {
                tokio::time::sleep(world.up_to(world.plan.step * 10)).await;
            }
            world.delay(world.plan.slow_store).await;
            self.host.awake().await;
            replies
        })
    }

    fn identify(&self) -> BoxFuture<'_, Result<Identity, StoreError>> {
        Box::pin(async move {
            self.cross().await?;
            let (world, identity) = (&self.host.world, self.machine.lock().identity);
            if world.chance(world.plan.slow_store) {
                tokio::time::sleep(world.long_time()).await;
            }
            Ok(identity)
        })
    }

    fn purge<'a>(&'a self, _: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        unreachable!("nothing flushes")
    }
}

fn describe(command: &Command, reply: &Reply) -> String {
    let tag = |bytes: &Bytes| bytes.first().map_or('-', |&tag| char::from(tag));
    let command = match command {
        Command::Get | Command::GetAndTouch(_) => "get".to_owned(),
        Command::Set(value, _) => format!("set {}", tag(value)),
        Command::Add(value, _) => format!("add {}", tag(value)),
        Command::Swap(_, value, _) => format!("swap for {}", tag(value)),
        Command::DeleteIf(_) => "delete".to_owned(),
        Command::Append(record, _) | Command::Extend(record) => format!("append {}", tag(record)),
    };
    match reply {
        Reply::Found(bytes, _) => {
            format!("{command} finds {:x?}", Log::parse(bytes, 0).map(Log::entry))
        }
        Reply::Stored(_) => command,
        reply => format!("{command} is {reply:?}"),
    }
}
