//! The same few operations on other servers, transports and settings.

use std::time::{Duration, Instant};

use rapidash::Builder;
use rapidash::observe::AccessLog;
use rapidash_testkit::{Certificates, Cluster, Proxy, Server};

use crate::keys::{READS, WRITES};
use crate::models::Order;
use crate::plain::{Database, Sql};
use crate::rig::{Rig, Site};
use crate::support::durable;
use crate::support::measure::Load;
use crate::tables::{ORDERS, Table};
use crate::timing::{Deck, alone};
use crate::writes::{BY_IDS, ORDER};

const TABLE: Table = Table { rows: 10_000, ..ORDERS };

/// A round trip takes so long that few are needed.
const DISTANT: Load = alone(11, 4);

fn declare<DB: Database>(builder: Builder<DB>) -> Builder<DB> {
    builder.read_write::<Order>()
}

/// Runs cases by the ends of their names, and stops the rig.
async fn run<DB: Database>(site: &mut Site<'_, DB>, rig: &'static Rig<DB>, cases: &[&str]) {
    let mut deck = Deck::new(0..TABLE.rows);
    for case in cases {
        let (setup, kind) = case.rsplit_once('_').unwrap();
        let (reads, writes, keys) =
            if setup == "delay" { (DISTANT, DISTANT, 20) } else { (READS, WRITES, 200) };
        let outcome = match kind {
            "hit" => ORDER.hit(rig, deck.deal(keys), 1, reads).await,
            "in100" => BY_IDS.hit(rig, deck.deal(2000), 100, alone(31, 10)).await,
            "miss" => ORDER.miss(rig, &mut deck, 1, reads).await,
            _ => ORDER.update(rig, deck.deal(keys), || Order::VISITS.add(1), writes).await,
        };
        site.add(case, outcome);
    }
    rig.stop().await;
}

async fn run_on<DB: Database>(site: &mut Site<'_, DB>, stores: Vec<String>, cases: &[&str]) {
    let rig = Rig::start(&site.seed(&[&TABLE]).await, stores, &declare).await;
    run(site, rig, cases).await;
}

pub(crate) async fn rings<DB: Database>(site: &mut Site<'_, DB>) {
    let rings =
        [(1, ["servers1_hit", "servers1_in100"]), (16, ["servers16_hit", "servers16_in100"])];
    for (count, cases) in rings {
        let cases = site.wanted(&cases);
        if !cases.is_empty() {
            let stores: Vec<_> = (0..count).map(|_| durable(DB::STORE)).collect();
            run_on(site, stores.iter().map(Server::url).collect(), &cases).await;
        }
    }
}

pub(crate) async fn cluster<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(&["cluster_hit", "cluster_in100", "cluster_miss", "cluster_update"]);
    if !cases.is_empty() {
        let cluster = Cluster::steady();
        run_on(site, vec![cluster.url()], &cases).await;
    }
}

/// Only the link to the cache server is encrypted.
pub(crate) async fn tls<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(&["tls_hit", "tls_in100"]);
    if !cases.is_empty() {
        let files = Certificates::new("IP:127.0.0.1");
        let store = Server::builder(DB::STORE).tls(&files).start();
        let url = format!("{}?{}", store.url().replace("://", "s://"), files.query());
        run_on(site, vec![url], &cases).await;
    }
}

pub(crate) async fn logs<DB: Database>(site: &mut Site<'_, DB>) {
    let without = ["log_hit", "log_in100", "log_update"];
    let with = ["log_values_hit", "log_values_in100", "log_values_update"];
    for (values, cases) in [(false, without), (true, with)] {
        let cases = site.wanted(&cases);
        if cases.is_empty() {
            continue;
        }
        let (folder, store) = (tempfile::tempdir().unwrap(), durable(DB::STORE));
        let (url, path) = (site.seed(&[&TABLE]).await, folder.path().join("access.jsonl"));
        let logged = |it| declare(it).access_log(AccessLog::file(&path).values(values));
        run(site, Rig::start(&url, vec![store.url()], &logged).await, &cases).await;
        assert!(path.metadata().unwrap().len() > 0);
    }
}

/// Both sides reach every server through a proxy that holds each reply back.
pub(crate) async fn delay<DB: Database>(site: &mut Site<'_, DB>) {
    let cases = site.wanted(&["delay_hit", "delay_miss", "delay_update"]);
    if cases.is_empty() {
        return;
    }
    let (url, store) = (site.seed(&[&TABLE]).await, durable(DB::STORE));
    let links = [Proxy::start(site.server().port()).await, Proxy::start(store.port()).await];
    let rig = Rig::<DB>::start(&links[0].rewrite(&url), vec![links[1].url(&store)], &declare).await;
    links.iter().for_each(|link| link.set_delay(Duration::from_millis(1)));

    // The timer rounds the delay up to its next tick.
    let (mut connection, mut trips) = (rig.plain.acquire().await.unwrap(), Vec::new());
    for _ in 0..51 {
        let started = Instant::now();
        DB::run(&mut *connection, Sql("SELECT 1".into(), Vec::new())).await;
        trips.push(started.elapsed());
    }
    drop(connection);
    trips.sort();
    run(site, rig, &cases).await;
    site.report.table(&format!("A delayed round trip took {:.2?}.\n", trips[trips.len() / 2]));
}
