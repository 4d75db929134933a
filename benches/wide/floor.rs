//! What a cache server takes for one bare command on each of many keys. A write needs two such
//! passes, one on either side of its commit, and a miss needs two before it may read the database.

use std::time::Instant;

use rapidash_testkit::Product;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::durable;
use crate::support::measure::median;
use crate::support::report::Report;

const KEYS: usize = 10_000;
const ROUNDS: usize = 21;

/// A get that misses, an add and a delete, in the order in which they can be repeated.
fn commands(store: Product, key: &str) -> [Vec<u8>; 3] {
    let mark = "seventeen-letters";
    if store == Product::Memcached {
        let add = format!("ms {key} {} T10 ME q\r\n{mark}\r\n", mark.len());
        return [format!("mg {key} v q\r\n"), add, format!("md {key} q\r\n")]
            .map(String::into_bytes);
    }
    [&["GET", key][..], &["SET", key, mark, "NX", "EX", "10"], &["DEL", key]]
        .map(|words| redis::Cmd::new().arg(words).get_packed_command())
}

pub(crate) async fn run(report: &mut Report) {
    if !report.wants("floor") {
        return;
    }
    let mut table = format!("{:<12}{:>10}{:>10}{:>10}\n", "10,000 keys", "get", "add", "delete");
    for (store, last, answer) in
        [(Product::Memcached, "mn\r\n", "MN"), (Product::Redis, "PING\r\n", "+PONG")]
    {
        let mut passes = [const { Vec::new() }; 3];
        for n in 0..KEYS {
            let key = format!("rd1:0123456789abcdef:r:public.orders:id:{n}");
            passes.iter_mut().zip(commands(store, &key)).for_each(|(pass, it)| pass.extend(it));
        }
        passes.iter_mut().for_each(|pass| pass.extend(last.bytes()));

        let server = durable(store);
        let socket = TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (reader, mut writer) = socket.into_split();
        let (mut lines, mut times) = (BufReader::new(reader).lines(), [const { Vec::new() }; 3]);
        for _ in 0..ROUNDS {
            for (pass, times) in passes.iter().zip(&mut times) {
                let started = Instant::now();
                let replies = async {
                    while let Some(line) =
                        lines.next_line().await.unwrap().filter(|it| it != answer)
                    {
                        assert!(["$-1", "+OK", ":1"].contains(&line.as_str()), "{line}");
                    }
                };
                tokio::join!(writer.write_all(pass), replies).0.unwrap();
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
        }
        let [get, add, delete] = times.map(|mut times| median(&mut times));
        let name = format!("{store:?}");
        table += &format!("{name:<12}{get:>7.1} ms{add:>7.1} ms{delete:>7.1} ms\n");
    }
    report.table(&table);
}
