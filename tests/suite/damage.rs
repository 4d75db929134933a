//! Items that something else has overwritten on a real server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde::{Deserialize, Serialize};

use crate::support::*;

matrix!(store_servers: a_damaged_row_is_read_from_the_database, a_damaged_value_is_a_miss, a_damaged_keyspace_entry_is_loaded_again);

const GARBAGE: &[u8] = b"\xff\x00garbage\r\nEND\r\n";

/// One item, reached around the library.
struct Item {
    socket: BufReader<TcpStream>,
    key: String,
    redis: bool,
}

impl Item {
    fn ending_in(server: &Server, end: &str) -> Self {
        let redis = server.product() == Product::Redis;
        let list = if redis { "KEYS *" } else { "lru_crawler metadump hash" };
        // The crawler may be busy.
        let key = (0..100).find_map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let listing = server.command(list).replace("%3A", ":");
            listing
                .split(['\r', '\n', '=', ' '])
                .find(|word| word.ends_with(end))
                .map(str::to_owned)
        });
        let socket = BufReader::new(TcpStream::connect(("127.0.0.1", server.port())).unwrap());
        Self { socket, key: key.expect(end), redis }
    }

    /// The first line of the reply.
    fn ask(&mut self, request: &[u8]) -> String {
        self.socket.get_mut().write_all(&[request, b"\r\n"].concat()).unwrap();
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    fn get(&mut self) -> Vec<u8> {
        let key = &self.key;
        let request = if self.redis { format!("GET {key}") } else { format!("mg {key} v") };
        let line = self.ask(request.as_bytes());
        let length: usize = line.trim_start_matches(['$', 'V', 'A', ' ']).parse().unwrap();
        let mut bytes = vec![0; length + 2];
        self.socket.read_exact(&mut bytes).unwrap();
        bytes[..length].to_vec()
    }

    fn set(&mut self, bytes: &[u8]) {
        let (key, length) = (&self.key, bytes.len());
        let head = match self.redis {
            true => format!("*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n${length}\r\n", key.len()),
            false => format!("ms {key} {length}\r\n"),
        };
        let line = self.ask(&[head.as_bytes(), bytes].concat());
        assert!(line == "+OK" || line == "HD", "{line}");
    }
}

async fn a_damaged_row_is_read_from_the_database<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(1);
    let cache = world.users().await;
    warm(&cache, User::find(1), &[user(1, "a@x", 10, 0)]).await;
    let mut item = Item::ending_in(&servers[0], "users:id:1");
    let whole = item.get();
    // The stamp and the four columns are kept, so that a reader goes on to the rows.
    let (stamp, columns) = (&whole[..9], &whole[18..52]);
    let entry = |flag: u8, rows: &[u8]| {
        let length = (1 + columns.len() + rows.len()) as u64;
        [stamp, &length.to_be_bytes(), &[flag], columns, rows].concat()
    };
    assert_eq!(entry(0, &whole[52..]), whole);
    let damaged = [
        GARBAGE.to_vec(),
        whole[..whole.len() - 1].to_vec(),
        [stamp, &[0xff; 8]].concat(),
        entry(0, GARBAGE),
        entry(0, &whole[52..whole.len() - 1]),
        entry(0, b"\x94\xdd\xff\xff\xff\xff"),
        entry(1, b"\xff\xff\xff\xff\x00"),
        entry(1, b"\x00\x00\x80\x00\x00"),
        // 16 bytes by its own account, and no rows in fact.
        entry(1, b"\x10\x00\x00\x00\x00"),
    ];
    for (n, bytes) in (1..).zip(damaged) {
        item.set(&bytes);
        let (found, used) = counting(&cache, User::find(1).fetch_all(&cache)).await;
        assert_eq!((found.unwrap(), used.queries), (vec![user(1, "a@x", 10, n - 1)], 1), "{n}");
        item.set(&bytes);
        set_n(&cache, 1, n).await;
        warm(&cache, User::find(1), &[user(1, "a@x", 10, n)]).await;
    }
    assert_eq!(cache.stats().fences, 0);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Chain {
    End(Vec<String>),
    Link(Box<Chain>),
}

fn chain() -> Chain {
    Chain::End(vec!["text".into()])
}

/// MessagePack that claims four billion items, and some that nests as deep as an item allows.
fn greedy_values() -> [Vec<u8>; 2] {
    [b"\x81\x00\xdd\xff\xff\xff\xff".to_vec(), b"\x81\x01".repeat(400_000)]
}

async fn a_damaged_value_is_a_miss<DB: TestDb>(mut world: World<DB>) {
    let servers = world.own_servers(1);
    let cache = world.builder().warm_up().await.unwrap();
    cache.set("motd", &chain()).await.unwrap();
    let mut item = Item::ending_in(&servers[0], ":motd");
    let whole = item.get();
    let bodies = [GARBAGE.to_vec(), whole[1..whole.len() - 1].to_vec()];
    let items = bodies.into_iter().chain(greedy_values()).map(|body| [&whole[..1], &body].concat());
    for bytes in items.chain([GARBAGE.to_vec(), Vec::new()]) {
        item.set(&bytes);
        assert_eq!(cache.get::<Chain>("motd").await.unwrap(), None);
    }
    item.set(&whole);
    assert_eq!(cache.get("motd").await.unwrap(), Some(chain()));
}

async fn a_damaged_keyspace_entry_is_loaded_again<DB: TestDb>(mut world: World<DB>) {
    type Header = (u64, (u64, u64), u64, u64, u64, Vec<(String, u64)>, bool, u32);
    let servers = world.own_servers(1);
    let cache = world.builder().warm_up().await.unwrap();
    let chains = cache.keyspace::<str, Chain>("chains").build();
    chains.set("motd", chain()).await.unwrap();
    let mut item = Item::ending_in(&servers[0], "motd");
    let whole = item.get();
    // With a right checksum, so that a reader goes on to the body.
    let entry = |compressed: bool, body: &[u8]| {
        let mut header: Header = rmp_serde::from_read(&whole[1..]).unwrap();
        (header.6, header.7) = (compressed, xxhash_rust::xxh3::xxh3_64(body) as u32);
        [&whole[..1], &rmp_serde::to_vec(&header).unwrap(), body].concat()
    };
    assert_eq!(entry(false, &rmp_serde::to_vec_named(&chain()).unwrap()), whole);
    let damaged = [
        GARBAGE.to_vec(),
        whole[..whole.len() - 1].to_vec(),
        entry(true, b"\xff\xff\xff\xff\x00"),
        entry(true, b"\x00\x00\x00\x01\x00"),
    ];
    for bytes in damaged.into_iter().chain(greedy_values().map(|body| entry(false, &body))) {
        item.set(&bytes);
        assert!(chains.get("motd").await.unwrap().is_none());
        let loaded = chains.get_or_load("motd", async || Ok::<_, String>(chain())).await;
        assert_eq!(*loaded.unwrap(), chain());
        assert_eq!(*chains.get("motd").await.unwrap().unwrap(), chain());
    }
}
