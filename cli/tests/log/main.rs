//! `rapidash log`, on logs that the library wrote.

mod console;
mod input;
mod page;
mod shop;
mod summary;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

struct Ran {
    ok: bool,
    out: String,
    err: String,
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rapidash"));
    command.arg("log").args(arguments).env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let (mut child, input) = (command.spawn().unwrap(), input.as_ref().to_vec());
    let mut stdin = child.stdin.take().unwrap();
    // A command that refuses its arguments reads nothing.
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Ran { ok: output.status.success(), out, err }
}

fn run(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    feed(&mut command(arguments), input)
}

fn summary(input: impl AsRef<[u8]>) -> Value {
    let ran = run(&["--json"], input);
    assert!(ran.ok, "{}", ran.err);
    serde_json::from_str(&ran.out).unwrap()
}

/// A line for what the library cannot be made to write on demand: a hit, but for `changes`.
fn line(changes: Value) -> String {
    let mut step = json!({
        "rapidash": 1, "at": 0, "us": 10, "tx": "abcdef-1", "from": "app", "to": "stash",
        "command": "select", "outcome": "hit",
    });
    step.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{step}\n")
}
