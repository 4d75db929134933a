//! Lanes and arrows in the console.

use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use crate::shop::{LOG, MARKUP};
use crate::{command, feed, line, run};

#[test]
fn every_step_is_a_line_under_the_header() {
    let ran = run(&[], &*LOG);
    assert_eq!((ran.ok, &*ran.err), (true, ""));
    assert_eq!(ran.out.lines().count(), LOG.lines().count() + 1);
    for drawn in [
        "  app    stash    cache    db  command    outcome ",
        "  app ─▶ stash      │      │   select     hit ",
        "   │     stash ─▶ cache    │   get        missing ",
        "   │     stash ─────┼────▶ db  update     ok ",
        "  app ◀─ stash      │      │   load       ok ",
        "no_index  main.orders  WHERE",
    ] {
        assert!(ran.out.contains(drawn), "{drawn} is not in\n{}", ran.out);
    }
}

#[test]
fn a_line_has_its_time_duration_and_keys() {
    let step = json!({
        "at": 1_798_887_723_456_789_u64, "us": 1260, "tx": "abcdef-1234", "command": "get",
        "outcome": "mixed", "outcomes": { "hit": 1, "miss": 1 }, "table": "ranks",
        "keys": ["eu", "us"], "count": 2, "values": [7, null],
    });
    assert_eq!(
        run(&[], line(step)).out.lines().nth(1).unwrap(),
        "11:02:03.456  cdef-1234  app ─▶ stash      │      │   get        mixed      1.3 ms  \
         1 hit, 1 miss  ranks  eu us  2 keys  = 7, null"
    );
}

#[test]
fn logged_text_never_reaches_the_terminal_as_codes() {
    let mut log = LOG.clone();
    let code = "\x1b[2J\n";
    for field in ["tx", "command", "outcome", "reason", "table", "sql"] {
        log += &line(json!({ field: code }));
    }
    log += &line(json!({ "keys": [code], "outcomes": { code: 1 } }));
    let coloured = feed(command(&[]).env("CLICOLOR_FORCE", "1"), &log).out;
    assert!(coloured.contains("\x1b[32mhit") && !coloured.contains("\x1b[2J"));
    assert!(!coloured.contains(['\u{9b}', '\u{202e}']));
    assert_eq!(coloured.lines().count(), log.lines().count() + 1);

    let plain = run(&[], &log).out;
    assert!(plain.contains(&format!(r"{MARKUP}\u001b[2J\u{{9b}}\u{{202e}}")), "{plain}");
    assert!(!plain.contains('\x1b') && !plain.contains("hunter2"));
}

#[test]
fn a_pipe_is_drawn_while_it_is_open() {
    let mut child = command(&["-"]).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    write!(stdin, "{}foreign\n{{\"half", line(json!({ "table": "users" }))).unwrap();
    let (send, drawn) = mpsc::channel();
    std::thread::spawn(move || send.send(BufReader::new(stdout).lines().nth(1)));
    let drawn = drawn.recv_timeout(Duration::from_secs(60)).unwrap().unwrap().unwrap();
    assert!(drawn.ends_with("users"), "{drawn}");
    drop(stdin);
    assert!(child.wait().unwrap().success());
}
