//! The writing half of a connection.

use std::io;

use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::Mutex;

use crate::store::socket::Duplex;

pub(super) enum Output {
    Tcp(OwnedWriteHalf),
    /// Only the connection's task writes to it.
    Other(Mutex<WriteHalf<Box<dyn Duplex>>>),
}

impl Output {
    /// Writes what can go without waiting, and returns how much that was.
    pub(super) fn write_now(&self, bytes: &[u8]) -> usize {
        match self {
            Self::Tcp(socket) => socket.try_write(bytes).unwrap_or(0),
            Self::Other(_) => 0,
        }
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Tcp(socket) => {
                while !bytes.is_empty() {
                    socket.writable().await?;
                    match socket.try_write(bytes) {
                        Ok(written) => bytes = &bytes[written..],
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(())
            }
            Self::Other(stream) => {
                let mut stream = stream.lock().await;
                stream.write_all(bytes).await?;
                stream.flush().await
            }
        }
    }
}
