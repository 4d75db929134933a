//! Each fault of the proxy, seen from both ends of a connection.

use std::time::{Duration, Instant};

use rapidash_testkit::{Mode, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn connected() -> (Proxy, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().port()).await;
    let client = TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();
    (proxy, client, listener.accept().await.unwrap().0)
}

/// The next bytes, which are none once the peer has closed.
async fn next(socket: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = socket.read_buf(&mut bytes).await;
    bytes
}

async fn is_silent(socket: &mut TcpStream) -> bool {
    tokio::time::timeout(Duration::from_millis(50), next(socket)).await.is_err()
}

#[tokio::test]
async fn round_trips_are_counted_and_delayed() {
    let (proxy, mut client, mut server) = connected().await;
    proxy.set_delay(Duration::from_millis(20));
    let started = Instant::now();
    for _ in 0..2 {
        for part in [b"a", b"b"] {
            client.write_all(part).await.unwrap();
            assert_eq!(next(&mut server).await, part);
        }
        server.write_all(b"ok").await.unwrap();
        assert_eq!(next(&mut client).await, b"ok");
    }
    assert_eq!(proxy.round_trips(), 2);
    assert!(started.elapsed() >= Duration::from_millis(40));
}

#[tokio::test]
async fn a_black_hole_holds_and_a_refusal_closes() {
    let (proxy, mut client, mut server) = connected().await;
    proxy.set_mode(Mode::BlackHole);
    client.write_all(b"late").await.unwrap();
    assert!(is_silent(&mut server).await);
    proxy.set_mode(Mode::Pass);
    assert_eq!(next(&mut server).await, b"late");
    proxy.set_mode(Mode::Refuse);
    assert_eq!(next(&mut client).await, b"");
    let mut another = TcpStream::connect(("127.0.0.1", proxy.port())).await.unwrap();
    assert_eq!(next(&mut another).await, b"");
}

#[tokio::test]
async fn a_held_reply_is_lost_with_its_connection() {
    let (proxy, mut client, mut server) = connected().await;
    let pause = proxy.pause_reply_to(b"COMMIT");
    for part in [b"COM", b"MIT"] {
        client.write_all(part).await.unwrap();
        assert_eq!(next(&mut server).await, part);
    }
    server.write_all(b"ok").await.unwrap();
    pause.reached().await;
    assert!(is_silent(&mut client).await);
    pause.cut();
    drop(pause);
    assert_eq!(next(&mut client).await, b"");
}

#[tokio::test]
async fn a_held_request_arrives_after_its_client_has_gone() {
    let (proxy, mut client, mut server) = connected().await;
    let pause = proxy.pause_request(b"COMMIT");
    client.write_all(b"COMMIT").await.unwrap();
    pause.reached().await;
    pause.cut_client();
    assert_eq!(next(&mut client).await, b"");
    assert!(is_silent(&mut server).await);
    pause.resume();
    assert_eq!(next(&mut server).await, b"COMMIT");
    assert_eq!(next(&mut server).await, b"");
}
