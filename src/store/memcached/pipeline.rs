//! Many callers on one socket.
//!
//! Replies come in the order of requests. A request joins the queue and the output in one step,
//! and only the connection's own task reads, so a caller that goes away cannot shift a reply.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::select;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::output::Output;
use super::parse::{self, Status};
use crate::store::socket::Socket;
use crate::store::{Result, StoreError, unavailable};

/// How many bytes of requests may be unanswered before further callers wait.
const MAX_QUEUED: usize = 8 * 1024 * 1024;
/// A request counts as at least this large, which bounds their number too.
const MIN_COST: usize = 2 * 1024;
const READ_BUFFER: usize = 32 * 1024;
const MIN_READ: usize = 4 * 1024;
const KEPT_WRITE_BUFFER: usize = 256 * 1024;

/// One reply. Its body is a slice of the read buffer.
#[derive(Debug)]
pub(super) struct Frame {
    pub(super) status: Status,
    pub(super) cas: u64,
    pub(super) body: Bytes,
}

pub(super) type Frames = SmallVec<[Frame; 1]>;

struct Waiter {
    expected: usize,
    cost: usize,
    frames: Frames,
    caller: oneshot::Sender<Frames>,
}

#[derive(Default)]
struct Queue {
    waiters: VecDeque<Waiter>,
    output: Vec<u8>,
    /// The task has output to write, so nobody else may.
    flushing: bool,
    /// The last read answered several callers, who are likely to ask again together.
    crowded: bool,
    closed: Option<StoreError>,
}

struct Shared {
    socket: Output,
    queue: Mutex<Queue>,
    room: Semaphore,
    has_output: Notify,
}

pub(super) struct Pipeline {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

impl Pipeline {
    pub(super) fn new(socket: Socket) -> Self {
        match socket {
            Socket::Tcp(socket) => {
                let (reader, writer) = socket.into_split();
                Self::start(reader, Output::Tcp(writer))
            }
            Socket::Other(socket) => {
                let (reader, writer) = tokio::io::split(socket);
                Self::start(reader, Output::Other(writer.into()))
            }
        }
    }

    fn start(reader: impl AsyncRead + Send + Unpin + 'static, socket: Output) -> Self {
        let shared = Arc::new(Shared {
            socket,
            queue: Mutex::default(),
            room: Semaphore::new(MAX_QUEUED),
            has_output: Notify::new(),
        });
        let closer = Closer(shared.clone());
        let task = tokio::spawn(async move {
            let shared = &closer.0;
            let (read, write) = (pin!(shared.read(reader)), pin!(shared.write()));
            let (Err(cause), _) = select(read, write).await.factor_first();
            shared.close(cause);
        });
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.shared.room.is_closed()
    }

    /// Sends `request`, and returns exactly `expected` replies.
    pub(super) async fn send(&self, request: &[u8], expected: usize) -> Result<Frames> {
        if expected == 0 {
            return Ok(Frames::new());
        }
        let shared = &*self.shared;
        let cost = request.len().clamp(MIN_COST, MAX_QUEUED);
        // The room is given back with the reply, whether or not the caller still waits.
        shared.room.acquire_many(cost as u32).await.map_err(|_| shared.cause())?.forget();
        let (caller, replies) = oneshot::channel();
        shared.enqueue(request, Waiter { expected, cost, frames: Frames::new(), caller });
        replies.await.map_err(|_| shared.cause())
    }
}

/// Fails the waiting callers if the task is dropped with its runtime.
struct Closer(Arc<Shared>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close(unavailable("the connection's runtime shut down"));
    }
}

impl Shared {
    fn enqueue(&self, mut request: &[u8], waiter: Waiter) {
        let mut queue = self.queue.lock();
        if queue.closed.is_some() {
            return;
        }
        // A lone caller has nobody to batch with, so it saves the hop to the task. If its write
        // fails, the task meets the same error.
        if queue.waiters.is_empty() && !queue.flushing && !queue.crowded {
            request = &request[self.socket.write_now(request)..];
        }
        queue.waiters.push_back(waiter);
        if request.is_empty() {
            return;
        }
        queue.output.extend_from_slice(request);
        if !mem::replace(&mut queue.flushing, true) {
            drop(queue);
            self.has_output.notify_one();
        }
    }

    async fn write(&self) -> Result<Infallible> {
        let mut batch = Vec::new();
        loop {
            self.has_output.notified().await;
            loop {
                // Callers that are ready to run get to add their requests to this write.
                tokio::task::yield_now().await;
                mem::swap(&mut batch, &mut self.queue.lock().output);
                self.socket.write_all(&batch).await.map_err(unavailable)?;
                batch.clear();
                batch.shrink_to(KEPT_WRITE_BUFFER);
                let mut queue = self.queue.lock();
                if queue.output.is_empty() {
                    queue.flushing = false;
                    break;
                }
            }
        }
    }

    async fn read(&self, mut socket: impl AsyncRead + Unpin) -> Result<Infallible> {
        let mut input = BytesMut::new();
        let mut frames = Vec::new();
        let mut answered = Vec::new();
        loop {
            if input.capacity() - input.len() < MIN_READ {
                input.reserve(READ_BUFFER.max(input.len()));
            }
            if socket.read_buf(&mut input).await.map_err(unavailable)? == 0 {
                return Err(unavailable("the server closed the connection"));
            }
            while let Some(frame) = take_frame(&mut input)? {
                frames.push(frame);
            }
            self.assign(&mut frames, &mut answered)?;
            self.room.add_permits(answered.iter().map(|waiter| waiter.cost).sum());
            for waiter in answered.drain(..) {
                let _ = waiter.caller.send(waiter.frames);
            }
        }
    }

    /// Moves `frames` to their waiters, and those who then have all of theirs to `answered`.
    fn assign(&self, frames: &mut Vec<Frame>, answered: &mut Vec<Waiter>) -> Result<()> {
        let mut queue = self.queue.lock();
        for frame in frames.drain(..) {
            let waiter = queue.waiters.front_mut();
            let waiter = waiter.ok_or_else(|| unavailable("the server sent a reply unasked"))?;
            waiter.frames.reserve_exact(waiter.expected - waiter.frames.len());
            waiter.frames.push(frame);
            if waiter.frames.len() == waiter.expected {
                answered.extend(queue.waiters.pop_front());
            }
        }
        queue.crowded = answered.len() > 1;
        Ok(())
    }

    fn close(&self, cause: StoreError) {
        let mut queue = self.queue.lock();
        queue.closed.get_or_insert(cause);
        let waiters = mem::take(&mut queue.waiters);
        drop(queue);
        // Closed before the callers wake, so that a retry gets a new connection.
        self.room.close();
        drop(waiters);
    }

    fn cause(&self) -> StoreError {
        self.queue.lock().closed.clone().unwrap_or_else(|| unavailable("the connection closed"))
    }
}

pub(super) fn take_frame(input: &mut BytesMut) -> Result<Option<Frame>> {
    let parsed = parse::reply(input).map_err(|_| {
        let start = input[..input.len().min(60)].escape_ascii();
        unavailable(format!("expected a reply of Memcached 1.6.18 or later, but got `{start}`"))
    })?;
    let Some(parse::Parsed { status, cas, body, length }) = parsed else { return Ok(None) };
    input.advance(body.start);
    let bytes = if body.is_empty() { Bytes::new() } else { input.split_to(body.len()).freeze() };
    input.advance(length - body.end);
    Ok(Some(Frame { status, cas, body: bytes }))
}
