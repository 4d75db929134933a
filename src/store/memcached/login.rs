//! Logging in to a Memcached that has an authentication file.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::store::address::{Credentials, Endpoint};
use crate::store::socket::{Duplex, Socket};
use crate::store::{Result, unavailable};

const ACCEPTED: &[u8] = b"STORED\r\n";

pub(super) async fn dial(endpoint: &Endpoint) -> Result<Socket> {
    let mut socket = Socket::dial(endpoint).await?;
    if let Some(credentials) = &endpoint.credentials {
        let stream: &mut dyn Duplex = match &mut socket {
            Socket::Tcp(stream) => stream,
            Socket::Other(stream) => stream,
        };
        if !is_accepted(stream, credentials).await.map_err(unavailable)? {
            return Err(unavailable("it refused the user or password"));
        }
    }
    Ok(socket)
}

async fn is_accepted(stream: &mut dyn Duplex, login: &Credentials) -> std::io::Result<bool> {
    let secret = format!("{} {}", login.user, login.password);
    // A server that asks for no login takes this for an item, so it has expired already.
    let request = format!("set rapidash-login 0 -1 {}\r\n{secret}\r\n", secret.len());
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut reply = [0; ACCEPTED.len()];
    stream.read_exact(&mut reply).await?;
    Ok(reply == ACCEPTED)
}
