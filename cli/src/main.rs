//! The `rapidash` command.

mod connect;
mod failure;
mod generate;
mod log;
mod migrate;
mod operate;
mod output;
mod servers;
mod status;
mod top;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Generates structs for Rapidash, draws its access logs, and operates a running cache.
#[derive(Parser)]
#[command(
    name = "rapidash",
    version,
    after_help = "\
Examples:
  export DATABASE_URL=postgres://app@localhost/shop
  rapidash gen > src/models.rs
  rapidash migrate
  rapidash status"
)]
struct Cli {
    /// Print JSON rather than text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Gen(generate::Args),
    Migrate(migrate::Args),
    Status(status::Args),
    Invalidate(operate::Invalidate),
    Mode(operate::SetMode),
    Servers(servers::Args),
    Verify(verify::Args),
    Log(log::Args),
    Top(top::Args),
    /// Print a shell's completion script
    #[command(after_help = "\
Examples:
  rapidash completions bash > ~/.local/share/bash-completion/completions/rapidash
  rapidash completions fish > ~/.config/fish/completions/rapidash.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { json, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return failure::usage(&error),
    };
    let done = match command {
        Command::Gen(args) => connect::run(args, json).await,
        Command::Migrate(args) => connect::run(args, json).await,
        Command::Status(args) => connect::visit(args, json).await,
        Command::Invalidate(args) => connect::visit(args, json).await,
        Command::Mode(args) => connect::visit(args, json).await,
        Command::Servers(args) => connect::visit(args, json).await,
        Command::Verify(args) => connect::visit(args, json).await,
        Command::Log(args) => log::run(args, json),
        Command::Top(args) => top::run(args, json),
        Command::Completions { shell } => completions(shell),
    };
    done.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // Into memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rapidash", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
