//! Asks a dashboard for its hot keys.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rapidash::observe::printable;
use serde::Deserialize;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Uri;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub(super) struct Report {
    pub(super) timestamp: String,
    pub(super) total_keys: u64,
    pub(super) total_count: u64,
    pub(super) threshold: u64,
    pub(super) keys: Vec<Key>,
}

#[derive(Deserialize)]
pub(super) struct Key {
    pub(super) key: String,
    pub(super) count: u64,
    pub(super) rank: u64,
    pub(super) trend: String,
    pub(super) hot: bool,
    pub(super) source: String,
}

pub(super) struct Client {
    agent: Agent,
    /// It may hold a password.
    uri: Uri,
    /// The dashboard's URL without its login.
    pub(super) shown: String,
}

impl Client {
    pub(super) fn new(url: &str, limit: u32) -> Result<Self> {
        // The same cryptography as for the database, so that only one library of it is built.
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // No message quotes a bad URL, as there is no telling which part of it is a password.
        let bad = |fault: &str| anyhow!("the URL {fault}; give one like {}", super::DEFAULT_URL);
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !matches!(scheme, "http" | "https") {
            return Err(bad("is not a dashboard's, which starts with http:// or https://"));
        }
        let (login, place) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        if login.contains(['/', '?', '#']) {
            bail!("the URL has /, ? or # before an @; percent-encode them, as %2F, %3F and %23");
        }
        if place.contains(['?', '#']) {
            return Err(bad("has a query or a fragment"));
        }
        let place = place.trim_end_matches('/').trim_end_matches("/hot-keys");
        let uri = format!("{scheme}://{login}{place}/hot-keys?limit={limit}").parse::<Uri>();
        let uri = uri.map_err(|_| bad("is malformed"))?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(|| bad("has no host"))?;
        if uri.port_u16().is_none() && place.strip_prefix(host).is_some_and(|s| s.starts_with(':'))
        {
            return Err(bad("has a port that is not a number up to 65535"));
        }

        let mut config = Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        // A proxy's loopback is not this machine's.
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        if host == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
            config = config.proxy(None);
        }
        let shown = printable(&format!("{scheme}://{place}"));
        Ok(Self { agent: config.build().new_agent(), uri, shown })
    }

    /// The report, and the whole reply that it came in.
    pub(super) fn fetch(&self) -> Result<(Report, Value)> {
        let shown = &self.shown;
        let silent = |error| {
            let cause = match error {
                // These may quote the URL.
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => "the URL is malformed".to_owned(),
                ureq::Error::Io(error) => printable(&error.to_string()),
                error => printable(&error.to_string()),
            };
            anyhow!(
                "no dashboard answers at {shown}: {cause}; \
                 run Dashboard::new(&cache).serve() in the application, or give its dashboard's URL"
            )
        };
        let mut response = self.agent.get(&self.uri).call().map_err(silent)?;
        let body = response.body_mut().read_to_vec().map_err(silent)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let status = response.status();
        let fix = match (status.as_u16(), reply["error"].as_str()) {
            (200, _) => match Report::deserialize(&reply) {
                Ok(report) => return Ok((report, reply)),
                Err(_) => {
                    "that is no hot-key report, so give the URL of the dashboard's page".into()
                }
            },
            (401, _) => "give a login that it accepts, as in https://user:password@host".into(),
            (_, Some(error)) => printable(error),
            _ => "give the URL of the dashboard's page, with its prefix".into(),
        };
        bail!("{shown}/hot-keys answered {status}; {fix}")
    }
}
