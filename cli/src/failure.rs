//! Reports errors, without the URLs that they might quote.

use std::io::Write;
use std::process::ExitCode;

use rapidash::observe::printable;

use crate::output::BAD;

const HIDDEN: &str = "<URL>";

/// Prints help, or what is wrong with the arguments.
pub(crate) fn usage(error: &clap::Error) -> ExitCode {
    let text = error.render().to_string();
    // clap quotes an argument that is out of place.
    let hidden = hide(&text, |_| true);
    let _ = match error.use_stderr() && hidden != text {
        true => write!(anstream::stderr(), "{hidden}"),
        false => error.print(),
    };
    ExitCode::from(u8::try_from(error.exit_code()).unwrap_or(2))
}

pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    // The reader, such as `head`, has seen enough.
    let io = error.downcast_ref::<std::io::Error>();
    if io.is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let mut text = error.to_string();
    // The library's and sqlx's errors already end with their causes.
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    // A URL that can hold no login is a server's name, which the message needs.
    let text = hide(&text, |url| url.contains('@') || url.contains("password"));
    let lines: Vec<_> = text.lines().map(printable).collect();
    let _ = writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {}", lines.join("\n"));
    ExitCode::FAILURE
}

/// Takes the URLs among this process's arguments out of `text`.
fn hide(text: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let mut text = text.to_owned();
    for argument in std::env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let option = argument.split_once('=').filter(|(name, _)| name.starts_with("--"));
        let value = option.map_or(&*argument, |(_, value)| value);
        if value.contains("://") && is_secret(value) {
            text = text.replace(value, HIDDEN);
        }
    }
    text
}
