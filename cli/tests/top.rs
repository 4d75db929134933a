//! `rapidash top`, against dashboards and servers that each test starts.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::thread::JoinHandle;
use std::time::Duration;

use rapidash::hot_keys::HotKeyOptions;
use rapidash::{Dashboard, Keyspace, Remote};
use serde_json::Value;

const HOSTILE: &str = "</script><b>\x1b[2J\u{9b}\u{202e}";

/// Whether it succeeded, and all that it printed.
fn top(arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rapidash"));
    let output = command.arg("top").args(arguments).env_remove("CLICOLOR_FORCE").output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn failure(arguments: &[&str]) -> String {
    let (succeeded, text) = top(arguments);
    assert!(!succeeded && !text.contains("panicked"), "{text}");
    text
}

async fn dashboard(reads: &[(&str, usize)]) -> String {
    let options = HotKeyOptions::default().sample(1).threshold(5).window(Duration::from_secs(3600));
    let remote = Remote::builder(["memory://"]).hot_keys(options).build().unwrap();
    let values = Keyspace::<str, u8>::builder("k").remote(&remote).build();
    for &(key, times) in reads {
        for _ in 0..times {
            values.get(key).await.unwrap();
        }
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(Dashboard::new(&remote).serve_on(listener));
    url
}

/// The address of a server that answers once, and the request's head.
fn answer_once(status: &str, body: &str) -> (String, JoinHandle<String>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let reply = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let lines = BufReader::new(&socket).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        socket.write_all(reply.as_bytes()).unwrap();
        head.join("\n")
    });
    (address, server)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_gets_one_plain_table() {
    let url = dashboard(&[("a", 6), (HOSTILE, 3), ("c", 1)]).await;
    let (succeeded, text) = top(&[&url, "--limit", "2"]);
    assert!(succeeded && text.starts_with(&url), "{text}");
    let table = [
        "2 of 3 ranked keys, 10 recent reads, hot from 5",
        "",
        "RANK        READS   SHARE             HOT  TREND    SOURCE    KEY",
        "   1            6   60.0% ━━━━━━━━━━  hot  new      keyspace  k:a",
        r"   2            3   30.0% ━━━━━       -    new      keyspace  k:</script><b>\u{1b}[2J\u{9b}\u{202e}",
    ];
    assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), table);
}

#[tokio::test(flavor = "multi_thread")]
async fn json_keeps_keys_whole_and_holds_no_terminal_code() {
    let (_, text) = top(&[&dashboard(&[(HOSTILE, 3)]).await, "--json"]);
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["keys"][0]["key"], format!("k:{HOSTILE}"));
    assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_url_may_be_written_in_several_ways() {
    let url = dashboard(&[]).await;
    for url in [format!("{url}/"), format!("{url}/hot-keys"), url.replace("http://", "")] {
        let (succeeded, text) = top(&[&url, "--once"]);
        assert!(succeeded && text.contains("No key has been read"), "{text}");
    }
    assert!(failure(&[&format!("{url}/wrong")]).contains("404 Not Found; give the URL"));
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_is_redrawn_in_place_and_in_colour() {
    let url = dashboard(&[("a", 6)]).await;
    // `script` gives it a terminal.
    let on_terminal = |flags: &str, no_color: &str| {
        let line = format!("timeout --foreground 3 \"$PROGRAM\" top {url} {flags}");
        let mut script = Command::new("script");
        script.args(["-qc", &line, "/dev/null"]).env("PROGRAM", env!("CARGO_BIN_EXE_rapidash"));
        script.envs([("TERM", "xterm"), ("NO_COLOR", no_color), ("SHELL", "/bin/sh")]);
        String::from_utf8(script.output().unwrap().stdout).unwrap()
    };
    let live = on_terminal("--interval 0.1", "");
    assert!(live.matches("\x1b[H").count() > 1 && live.contains("\x1b[33m"), "{live:?}");
    let plain = on_terminal("--interval 0.1", "1");
    assert!(plain.matches("\x1b[H").count() > 1 && !plain.contains("\x1b[33m"), "{plain:?}");
    let once = on_terminal("--once", "");
    assert!(once.matches("k:a").count() == 1 && !once.contains("\x1b[H"), "{once:?}");
}

#[test]
fn a_password_is_sent_and_never_shown() {
    let (address, server) = answer_once("401 Unauthorized", "");
    let text = failure(&[&format!("http://ada:s3cret@{address}/cache")]);
    assert!(text.contains("give a login") && !text.contains("s3cret"), "{text}");
    assert!(server.join().unwrap().contains("Basic YWRhOnMzY3JldA=="));

    // Bound but not listening, so the port is this test's and nothing answers.
    let silent = tokio::net::TcpSocket::new_v4().unwrap();
    silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = silent.local_addr().unwrap();
    for (url, error) in [
        (
            format!("http://ada:s3cret@{address}"),
            &*format!("no dashboard answers at http://{address}"),
        ),
        (format!("http://ada:s3cret/x@{address}"), "percent-encode"),
        (format!("http://ada:s3cret x@{address}"), "malformed"),
        (format!("redis://ada:s3cret@{address}"), "starts with http://"),
        (format!("http://{address}?password=s3cret"), "has a query"),
    ] {
        let text = failure(&[&url]);
        assert!(text.contains(error) && !text.contains("s3cret"), "{text}");
    }
}

#[test]
fn a_strange_reply_is_an_error_in_plain_text() {
    for (status, body, error) in [
        ("200 OK", "<html>", "no hot-key report"),
        ("200 OK", r#"{"keys": 7}"#, "no hot-key report"),
        ("500 Oops", r#"{"error": "\u001b[2J"}"#, r"\u{1b}[2J"),
    ] {
        let text = failure(&[&answer_once(status, body).0]);
        assert!(text.contains(error) && !text.contains('\x1b'), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_options_are_refused() {
    let url = dashboard(&[]).await;
    for seconds in ["0", "NaN", "1e99", "soon"] {
        assert!(failure(&[&url, "--interval", seconds]).contains("give seconds from 0.1 to 3600"));
    }
    assert!(failure(&[&url, "--limit", "0"]).contains("--limit"));
}

#[test]
fn help_gives_examples_and_the_dashboards_own_default() {
    let (_, help) = top(&["--help"]);
    assert!(help.contains("Examples:"));
    assert!(help.contains(&format!("http://{}]", Dashboard::DEFAULT_ADDRESS)), "{help}");
}
