//! Deleting by prefix, which Memcached can do only by listing every key.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep};

use super::connection::{MetaConnection, NONCE_KEY};
use super::login;
use crate::store::manager::{Manager, require_success};
use crate::store::{Keys, Op, Result, unavailable, within};

/// The server has one crawler, which also has work of its own and waits for a growing hash table.
const CRAWLER_PATIENCE: Duration = Duration::from_secs(30);
const BUSY_PAUSE: Duration = Duration::from_millis(50);
const MAX_LINE: u64 = 4096;
const DELETE_BATCH: usize = 1000;

type Managed = Arc<Manager<MetaConnection>>;

pub(super) async fn run(server: &Managed, prefix: &str) -> Result<()> {
    // Deletes wait for the end of the list, as 1.6.18 holds item locks while it sends that.
    let mut keys = Vec::new();
    list(server, prefix, &mut |key| keys.push(key.to_owned())).await?;
    for keys in keys.chunks(DELETE_BATCH) {
        let ops: Vec<_> = keys.iter().map(|key| Op::Delete { key }).collect();
        require_success(within(server.timeout, server.run(None, &ops)).await?)?;
    }
    Ok(())
}

pub(super) async fn list(server: &Managed, prefix: &str, each: Keys<'_>) -> Result<()> {
    let started = Instant::now();
    while crawl(server, prefix, each).await? == Crawl::Busy {
        if started.elapsed() >= CRAWLER_PATIENCE {
            return Err(unavailable("the server's crawler stayed busy"));
        }
        sleep(BUSY_PAUSE).await;
    }
    Ok(())
}

/// How a list of keys ended.
#[derive(PartialEq)]
pub(super) enum Crawl {
    Complete,
    Busy,
}

/// Gives `each` the keys under `prefix`.
async fn crawl(server: &Managed, prefix: &str, each: Keys<'_>) -> Result<Crawl> {
    // The crawler may be slow, so a dead server is told from a busy one first.
    let ask = async {
        server.identify().await?;
        let mut socket = BufReader::new(login::dial(&server.target).await?.boxed());
        // `all` would walk the LRU lists, and miss items that move or are in use meanwhile.
        socket.write_all(b"lru_crawler metadump hash\r\n").await.map_err(unavailable)?;
        socket.flush().await.map_err(unavailable)?;
        Ok(socket)
    };
    let mut socket = within(server.timeout, ask).await?;
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut limited = (&mut socket).take(MAX_LINE);
        let read = async { limited.read_until(b'\n', &mut line).await.map_err(unavailable) };
        within(CRAWLER_PATIENCE, read).await?;
        if !line.ends_with(b"\n") {
            return Err(unavailable("the server's list of keys broke off"));
        }
        if let Some(end) = read_line(&line, prefix, each)? {
            return Ok(end);
        }
    }
}

/// What [`crawl`] returns, if this line ends the list.
pub(super) fn read_line(line: &[u8], prefix: &str, each: Keys<'_>) -> Result<Option<Crawl>> {
    let line = line.trim_ascii_end();
    if let Some(rest) = line.strip_prefix(b"key=") {
        let encoded = rest.split(|&byte| byte == b' ').next().unwrap_or_default();
        let key = percent_decode(encoded).decode_utf8_lossy();
        let ours = Op::Delete { key: &key }.rejection().is_none();
        if ours && key.starts_with(prefix) && key != NONCE_KEY {
            each(&key);
        }
    } else if line == b"END" {
        return Ok(Some(Crawl::Complete));
    } else if line.starts_with(b"BUSY") || line.starts_with(b"ERROR locked") {
        return Ok(Some(Crawl::Busy));
    } else if line != b"OK" {
        let answer = line.escape_ascii();
        return Err(unavailable(format!("`lru_crawler metadump` answered `{answer}`")));
    }
    Ok(None)
}
