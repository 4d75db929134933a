//! A stream of bytes to a server.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::address::{Endpoint, Place};
use super::{Result, unavailable};

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

/// Plain TCP stands apart, so that it pays for no indirection.
pub(super) enum Socket {
    Tcp(TcpStream),
    Other(Box<dyn Duplex>),
}

impl Socket {
    /// Resolves the host anew, since a failover often moves its name.
    pub(super) async fn dial(endpoint: &Endpoint) -> Result<Self> {
        Self::connect(endpoint).await.map_err(unavailable)
    }

    async fn connect(endpoint: &Endpoint) -> io::Result<Self> {
        match &endpoint.place {
            Place::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(files) = &endpoint.tls {
                    let secured = Box::pin(super::tls::secure(socket, host, files)).await?;
                    return Ok(Self::Other(Box::new(secured)));
                }
                Ok(Self::Tcp(socket))
            }
            #[cfg(unix)]
            Place::Unix(path) => {
                Ok(Self::Other(Box::new(tokio::net::UnixStream::connect(path).await?)))
            }
            #[cfg(not(unix))]
            Place::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }

    pub(super) fn boxed(self) -> Box<dyn Duplex> {
        match self {
            Self::Tcp(socket) => Box::new(socket),
            Self::Other(socket) => socket,
        }
    }
}
