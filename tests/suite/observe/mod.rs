//! Metrics, spans and the access log.

mod log;
mod meters;
mod secrets;

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use rapidash::observe::Step;

/// Keeps what is written to it.
#[derive(Clone, Default)]
struct Tape(Arc<Mutex<Vec<u8>>>);

impl Tape {
    fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap()
    }

    fn steps(&self) -> Vec<Step> {
        self.take().lines().map(|line| Step::parse(line.as_bytes()).unwrap()).collect()
    }

    /// Takes all of this thread's spans and events while the guard lives.
    fn subscribe(&self) -> tracing::subscriber::DefaultGuard {
        // While `tracing` knows of one subscriber only, another thread's can turn an event off for all.
        static SECOND: OnceLock<tracing::Dispatch> = OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        let tape = self.clone();
        let format = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        tracing::subscriber::set_default(format.with_writer(move || tape.clone()).finish())
    }
}

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
