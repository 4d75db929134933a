//! Variables in URLs, and passwords out of sight.

use super::{environment, example, read, refusal};
use crate::config::secret::expand;

#[test]
fn variables_are_encoded_where_they_are_credentials() {
    let encoded = "hunter2%2F%40%3A%23%3F%25%24%7BX%7D";
    for (template, url) in [
        ("redis://:${REDIS_PASSWORD}@${HOST}/1", format!("redis://:{encoded}@cache:7000/1")),
        ("redis://${REDIS_PASSWORD}:a$b@c", format!("redis://{encoded}:a$b@c")),
        ("redis://c?x=${REDIS_PASSWORD}", format!("redis://c?x={encoded}")),
        ("${SESSIONS_URL}", environment("SESSIONS_URL").unwrap()),
    ] {
        assert_eq!(expand(template, &environment), Ok(url));
    }
}

#[test]
fn an_unusable_variable_is_named() {
    for (name, why) in [("ABSENT", "not set"), ("EMPTY", "empty"), ("BYTES", "not UTF-8")] {
        assert_eq!(
            refusal(format!("servers = ['redis://:${{{name}}}@cache']")),
            format!(
                "app.toml, line 1: `servers[0]` needs the environment variable `{name}`, which is {why}"
            )
        );
    }
}

#[test]
fn passwords_are_never_shown() {
    for text in [
        "servers = ['<url>'",
        "servers = [<url>]",
        "servers = '<url>'",
        "servers = [['<url>']]",
        "servers = ['<url>:port']",
        "servers = ['${BROKEN_URL}']",
        "servers = ['redis://:${hunter2@cache']",
        "servers = [{ '<url>' = 2 }]",
        "servres = ['<url>']",
        "timeout = '<url>'",
        "values_on = '<url>'",
        "breaker = '<url>'",
        "defaults.locking = '<url>'",
        "[tables.'<url>']",
        "<url> = 1",
    ] {
        let error = refusal(text.replace("<url>", "redis://:hunter2@cache"));
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
    let config = read(example()).unwrap();
    let shown = format!("{config:#?} {:?} {:?}", config.remote(), config.remote_on("sessions"));
    assert!(shown.contains("cache-1") && !shown.contains("hunter2"), "{shown}");
}
