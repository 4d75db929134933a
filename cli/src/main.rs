//! The `rapidash` command.

mod log;
mod top;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Generates structs for Rapidash, draws its access logs, and operates a running cache.
#[derive(Parser)]
#[command(name = "rapidash", version)]
struct Cli {
    /// Print JSON rather than text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Log(log::Args),
    Top(top::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let done = match command {
        Command::Log(args) => log::run(args, json),
        Command::Top(args) => top::run(args, json),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io = error.downcast_ref::<std::io::Error>();
    io.is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}
