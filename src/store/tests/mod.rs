mod address;
mod contract;
mod faults;
mod memcached;
mod memory;
mod notifications;
mod redis;
mod replicated;
mod server;
mod transports;

use std::time::Duration;

use super::{Address, Op, Reply, Server, ServerOptions, Token};

const MINUTE: Duration = Duration::from_secs(60);

/// With a timeout that a busy machine does not reach.
fn open(url: &str) -> Server {
    open_with(url, 10 * Duration::from_secs(1))
}

fn open_with(url: &str, timeout: Duration) -> Server {
    let address = Address::parse(url).unwrap();
    let options = ServerOptions { timeout, ..ServerOptions::default() };
    Server::new(address.name(), address.open(timeout), &options)
}

fn documented_acl_rules() -> &'static str {
    let page = include_str!("../../../docs/topologies.md");
    page.lines().find(|line| line.starts_with("~*")).unwrap()
}

async fn one(server: &Server, op: Op<'_>) -> Reply {
    server.run(None, &[op]).await.unwrap().remove(0)
}

async fn set(server: &Server, key: &str, value: &[u8]) -> Token {
    token(one(server, Op::Set { key, value, ttl: None }).await)
}

async fn get(server: &Server, key: &str) -> Option<Vec<u8>> {
    value(&one(server, Op::Get { key }).await).map(<[u8]>::to_vec)
}

fn value(reply: &Reply) -> Option<&[u8]> {
    match reply {
        Reply::Found(value, _) => Some(value),
        Reply::Missing => None,
        other => panic!("expected an item or none, got {other:?}"),
    }
}

fn token(reply: Reply) -> Token {
    match reply {
        Reply::Found(_, token) | Reply::Stored(token) => token,
        other => panic!("expected a token, got {other:?}"),
    }
}
