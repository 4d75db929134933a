//! `rapidash servers add` and `remove`.

use anyhow::Result;
use rapidash::__admin::AdminClient;
use rapidash::Backend;
use serde_json::json;

use crate::connect::{Access, Errand};
use crate::output;

/// Change the ring of cache servers for every process
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rapidash servers add redis://cache-3:6379
  rapidash servers remove redis://cache-1:6379")]
pub(crate) struct Args {
    #[command(subcommand)]
    change: Change,
    #[command(flatten)]
    access: Access,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Add a server that answers, or give one a new weight
    ///
    /// No password is stored. Each process logs in as it does to its first server of the same kind.
    #[command(after_help = "\
Examples:
  rapidash servers add memcached://cache-3:11211 --weight 2
  rapidash servers add redis://cache-4:6379 --set sessions --config rapidash.toml")]
    Add {
        /// The server. Without a login, it takes that of --config or --server
        url: String,
        /// The server set, if not the main one
        #[arg(long, value_name = "NAME")]
        set: Option<String>,
        /// Its share of the set, from 1 to 100
        #[arg(long, default_value_t = 1, value_name = "N")]
        weight: u32,
    },
    /// Take a server out, and return once the ring does without it
    #[command(after_help = "\
Examples:
  rapidash servers remove memcached://cache-1:11211
  rapidash servers remove redis://cache-4:6379 --set sessions")]
    Remove {
        /// The server, which need not answer
        url: String,
        /// Only from this server set; '' is the main one
        #[arg(long, value_name = "NAME")]
        set: Option<String>,
    },
}

impl Errand for Args {
    fn access(&self) -> &Access {
        &self.access
    }

    async fn run<DB: Backend>(&self, client: &AdminClient<DB>, json: bool) -> Result<()> {
        let spinner = output::spinner("Waiting for the ring to change");
        let (result, line) = match &self.change {
            Change::Add { url, set, weight } => {
                let set = set.as_deref().unwrap_or_default();
                let name = client.add_server(url, set, *weight).await?;
                let line = format!("{name} is in {}, with weight {weight}.", describe(set));
                (json!({ "added": name, "set": set, "weight": weight }), line)
            }
            Change::Remove { url, set } => {
                let name = client.remove_server(url, set.as_deref()).await?;
                let line = match set {
                    Some(set) => format!("{name} has left {}.", describe(set)),
                    None => format!("{name} has left the ring, and can be shut down."),
                };
                (json!({ "removed": name, "set": set }), line)
            }
        };
        drop(spinner);
        output::done(json, &result, &line)
    }
}

fn describe(set: &str) -> String {
    if set.is_empty() { "the main set".to_owned() } else { format!("the set {set}") }
}
