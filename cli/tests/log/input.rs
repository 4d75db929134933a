//! Input that is not a tidy log.

use std::fs::{self, File};

use serde_json::json;

use crate::shop::LOG;
use crate::{command, line, run, summary};

#[test]
fn a_file_reads_like_a_pipe_however_it_was_saved() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), run(&["--json"], &*LOG).out);
    let path = folder.path().join("saved.jsonl");
    let prefixed = LOG.lines().map(|line| format!("web-1 | {line}\n")).collect();
    for saved in
        [format!("\u{feff}{}\r\n", LOG.replace('\n', "\r\n")), LOG.trim_end().to_owned(), prefixed]
    {
        fs::write(&path, saved).unwrap();
        let ran = run(&["--json", path.to_str().unwrap()], "");
        assert_eq!((&ran.out, &*ran.err), (&expected, ""));
    }
}

#[test]
fn other_lines_are_counted_and_skipped() {
    let mut log = b"listening\n\n{\"level\":\"info\"}\n\xff\xfe{\n{\"rapidash\":2}\n".to_vec();
    log.extend(line(json!({ "sql": "x".repeat(17 << 20) })).bytes().chain(LOG.bytes()));
    let summary = summary(&log);
    assert_eq!(summary["skipped"], json!({ "foreign": 3, "newer": 1, "too_long": 1 }));
    assert_eq!(summary["steps"], LOG.lines().count());
    let err = run(&[], &log).err;
    assert!(err.contains("skipped 3 lines not from") && err.contains("line 5: the log"), "{err}");
}

#[test]
fn input_without_steps_fails_with_the_cause() {
    for (arguments, input, cause) in [
        (&[][..], "hello\n", "standard input has no steps"),
        (&["--json"], "{\"rapidash\":2}\n", "format 2, and this build reads 1; upgrade"),
        (&["no-such.jsonl"], "", "opening no-such.jsonl"),
    ] {
        let ran = run(arguments, input);
        assert!(!ran.ok && ran.out.is_empty() && ran.err.contains(cause), "{}", ran.err);
    }
    assert_eq!(summary("")["reads"]["hit_rate"], json!(null));
}

#[test]
fn the_largest_numbers_saturate() {
    let most = u64::MAX;
    let step = json!({ "at": most, "us": most, "count": most, "level": "last", "outcome": "miss", "sql": "S" });
    let log = line(step).repeat(6);
    let summary = summary(&log);
    for total in ["/end", "/calls/us", "/reads/miss", "/not_served/0/count", "/repeats/0/us"] {
        assert_eq!(summary.pointer(total).unwrap(), most, "{total}");
    }
    assert_eq!(run(&[], &log).out.lines().count(), 7);
}

#[test]
fn the_page_never_replaces_a_log() {
    let folder = tempfile::tempdir().unwrap();
    let [log, link] = ["log", "link"].map(|name| format!("{}/{name}", folder.path().display()));
    // The step is too far in for the file to be known by its content.
    let text = "\n".repeat(2 << 20) + &line(json!({}));
    fs::write(&log, &text).unwrap();
    fs::hard_link(&log, &link).unwrap();
    assert!(run(&["--html", &link, &log], "").err.contains("would overwrite the log"));
    let redirected = command(&["--html", &log]).stdin(File::open(&log).unwrap()).output().unwrap();
    assert!(!redirected.status.success() && fs::read_to_string(&log).unwrap() == text);

    fs::write(&log, &*LOG).unwrap();
    assert!(run(&["--html", &log], &*LOG).err.contains("would overwrite the log"));

    fs::write(&log, b"\x1f\x8b compressed").unwrap();
    assert!(run(&["--html", &log], &*LOG).err.contains("would overwrite"));
    assert!(run(&["--html", &format!("{log}/page")], "").err.contains("cannot write"));
    fs::write(&log, &*LOG).unwrap();

    let page = format!("{log}.html");
    for _ in 0..2 {
        assert!(run(&["--html", &page, &log], "").ok);
    }
}
