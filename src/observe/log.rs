//! The access log: callers add lines to a bounded buffer, and a thread writes it out.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Lane, Meter, Step};
use crate::clock::unix_micros;
use crate::{Error, ErrorKind, Result};

/// Steps that find this much waiting are dropped.
const MAX_BUFFERED: usize = 8 << 20;

/// The thread looks this often, which spares callers the system call that would wake it.
const PERIOD: Duration = Duration::from_millis(20);

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

type Shared = Arc<Mutex<dyn Write + Send>>;

/// Where to log every step between the application, the library, cache servers and the database.
///
/// A request never waits for the log. While 8 MiB are unwritten, steps are dropped and counted.
///
/// ```
/// use rapidash::{Remote, observe::AccessLog};
///
/// let log = AccessLog::console().values(true);
/// let remote = Remote::builder(["memory://"]).access_log(log).build()?;
/// # Ok::<(), rapidash::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct AccessLog {
    target: Target,
    values: bool,
}

#[derive(Clone)]
enum Target {
    Console,
    File(PathBuf),
    Writer(Shared),
}

impl AccessLog {
    /// Draws each step on standard error, in colour if that is a terminal.
    pub fn console() -> Self {
        Self { target: Target::Console, values: false }
    }

    /// Appends JSON Lines to a file, which several processes may share. A new one is readable only
    /// by its owner.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { target: Target::File(path.into()), values: false }
    }

    /// Writes JSON Lines to anything, such as standard output or a rotating file.
    pub fn writer(writer: impl Write + Send + 'static) -> Self {
        Self { target: Target::Writer(Arc::new(Mutex::new(writer))), values: false }
    }

    /// Adds rows and statements' arguments, except `#[rapidash(secret)]` columns. Last-level values
    /// are added too, unless the cache has such a column: then only their sizes are.
    pub fn values(self, values: bool) -> Self {
        Self { values, ..self }
    }

    pub(super) fn open(&self, dropped: Arc<Meter>) -> Result<Sink> {
        let output: Shared = match &self.target {
            Target::Console => Arc::new(Mutex::new(Console)),
            Target::Writer(writer) => writer.clone(),
            Target::File(path) => {
                let mut options = std::fs::File::options();
                #[cfg(unix)]
                std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
                let opening = format!("opening the access log {}", path.display());
                let file = options.create(true).append(true).open(path);
                Arc::new(Mutex::new(
                    file.map_err(|e| Error::caused(ErrorKind::Config, opening, e))?,
                ))
            }
        };
        let queue = Arc::new(Mutex::new(Queue::default()));
        let (drained, lost) = (queue.clone(), dropped.clone());
        let thread = std::thread::Builder::new().name("rapidash-log".into());
        let thread = thread
            .spawn(move || drain(&drained, &output, &lost))
            .map_err(|error| Error::caused(ErrorKind::Config, "starting the access log", error))?;
        Ok(Sink { queue, dropped, thread: thread.thread().clone(), values: self.values })
    }
}

impl std::fmt::Debug for AccessLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AccessLog").field("values", &self.values).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// Since the last line that said so.
    dropped: u64,
    flushes: Vec<oneshot::Sender<()>>,
    closed: bool,
}

pub(super) struct Sink {
    queue: Arc<Mutex<Queue>>,
    dropped: Arc<Meter>,
    thread: Thread,
    pub(super) values: bool,
}

impl Sink {
    pub(super) fn push(&self, step: &Step) {
        let line = line(step);
        let mut queue = self.queue.lock();
        if queue.lines.len() < MAX_BUFFERED {
            queue.lines.extend(line);
        } else {
            queue.dropped += 1;
            self.dropped.add(1);
        }
    }

    pub(super) async fn flush(&self) {
        let (written, hear) = oneshot::channel();
        self.queue.lock().flushes.push(written);
        self.thread.unpark();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, hear).await;
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.queue.lock().closed = true;
        self.thread.unpark();
    }
}

fn line(step: &Step) -> Vec<u8> {
    let mut line = Vec::with_capacity(512);
    // Its maps have only text keys, and writing to memory cannot fail.
    let _ = serde_json::to_writer(&mut line, step);
    line.push(b'\n');
    line
}

fn drain(queue: &Mutex<Queue>, output: &Shared, lost: &Meter) {
    let mut failing = false;
    loop {
        let Queue { mut lines, dropped, flushes, closed } = std::mem::take(&mut *queue.lock());
        if dropped > 0 {
            let mut gap = Step::new(Lane::Stash, Lane::Stash, "dropped");
            (gap.at, gap.outcome, gap.count) = (unix_micros(), "failed".into(), Some(dropped));
            lines.extend(line(&gap));
        }
        if !lines.is_empty() {
            let mut output = output.lock();
            let written = output.write_all(&lines).and_then(|()| output.flush());
            if let Err(error) = &written {
                lost.add(lines.iter().filter(|&&byte| byte == b'\n').count());
                if !failing {
                    tracing::warn!(%error, "the access log cannot be written");
                }
            }
            failing = written.is_err();
        }
        drop(flushes);
        if closed {
            return;
        }
        std::thread::park_timeout(PERIOD);
    }
}

/// Draws whole lines of JSON.
struct Console;

impl Write for Console {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let steps = lines.split(|&byte| byte == b'\n').flat_map(Step::parse);
        let drawn: String = steps.map(|step| step.draw(colour) + "\n").collect();
        io::stderr().write_all(drawn.as_bytes()).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
