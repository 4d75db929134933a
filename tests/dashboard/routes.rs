//! What each route answers, and where.

use axum::Router;
use axum::extract::State;
use serde_json::json;

use super::*;

#[test]
fn the_default_address_is_loopback() {
    assert_eq!(Dashboard::DEFAULT_ADDRESS.to_string(), "127.0.0.1:7274");
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_are_in_prometheus_format_and_name_no_key() {
    let (cache, _folder) = cache(&["memory://"]).await;
    // Enough to make it hot, however soon the fill lands.
    read_user(&cache, 1, 5).await;
    while cache.stats().hits == 0 {
        read_user(&cache, 1, 1).await;
    }
    read_value(cache.remote(), "a\"b\\c\nd", "private-key", 9).await;
    let reply = get(serve(Dashboard::new(&cache)).await + "/metrics");
    assert_eq!(reply.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");

    let (text, metrics) = (&reply.text, cache.metrics());
    let hits = metrics.sum("rapidash_hits_total", &[]);
    let statements = metrics.sum("rapidash_database_seconds", &[]);
    assert!(hits > 0 && statements > 0);
    for line in [
        "# HELP rapidash_hits_total Reads that a cache level answered",
        "# TYPE rapidash_hits_total counter",
        "# TYPE rapidash_hot_keys gauge",
        "# TYPE rapidash_database_seconds histogram",
        "rapidash_hot_keys 2",
        r#"rapidash_misses_total{table="a\"b\\c\nd",index="remote",level="last"} 9"#,
        &format!(r#"rapidash_hits_total{{table="main.users",index="id",level="second"}} {hits}"#),
        &format!(r#"rapidash_database_seconds_bucket{{le="8.388608"}} {statements}"#),
        &format!(r#"rapidash_database_seconds_bucket{{le="+Inf"}} {statements}"#),
        &format!("rapidash_database_seconds_count {statements}"),
    ] {
        assert_eq!(text.lines().filter(|&found| found == line).count(), 1, "{line}\n{text}");
    }
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let value = line.rsplit(' ').next().unwrap();
        assert!(line.starts_with("rapidash_") && value.parse::<f64>().is_ok(), "{line}");
    }
    assert!(!text.contains("private-key"));
}

#[tokio::test(flavor = "multi_thread")]
async fn hot_keys_are_ranked_and_limited() {
    let remote = remote(exact());
    let url = serve(Dashboard::new(&remote)).await;
    assert_eq!(get(format!("{url}/hot-keys")).json()["keys"], json!([]));
    for (key, times) in [("c", 1), ("a", 9), ("b", 3)] {
        read_value(&remote, "k", key, times).await;
    }

    let reply = get(format!("{url}/hot-keys?limit=2&include_timeseries=&timeseries_points="));
    assert_eq!(reply.headers["cache-control"], "no-store");
    let report = reply.json();
    let counts = ["top_k", "total_keys", "actual_limit", "total_count"].map(|name| &report[name]);
    assert_eq!(json!(counts), json!([3, 3, 2, 13]));
    let row = |at: usize| {
        ["key", "count", "rank", "hot", "trend", "source"].map(|name| &report["keys"][at][name])
    };
    assert_eq!(json!(row(0)), json!(["k:a", 9, 1, true, "new", "keyspace"]));
    assert_eq!(json!(row(1)), json!(["k:b", 3, 2, false, "new", "keyspace"]));
    let top = &report["keys"][0];
    for time in [&report["timestamp"], &top["first_seen"], &top["last_seen"]] {
        let time = chrono::DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap();
        assert!((chrono::Utc::now() - time.to_utc()).num_seconds().abs() < 60);
    }
    assert!(report.get("time_series").is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_time_series_gives_the_last_windows() {
    // A pause over the ends of two windows can round a count up.
    let window = Duration::from_millis(100);
    let start = || remote(exact().window(window).history(1000).decay(0.99));
    let mut remote = start();
    until(async || {
        for _ in 0..50 {
            let started = Instant::now();
            read_value(&remote, "k", "a", 10).await;
            if started.elapsed() >= window / 2 {
                remote = start();
                return false;
            }
        }
        true
    })
    .await;
    let url = serve(Dashboard::new(&remote)).await;
    let windows = remote.hot_keys().series.len();
    until(async || remote.hot_keys().series.len() > windows + 2).await;
    let series = |points: usize| {
        let url = format!("{url}/hot-keys?include_timeseries=true&timeseries_points={points}");
        get(url).json()["time_series"].as_array().unwrap().clone()
    };

    let all = series(1000);
    let reads = |point: &Value| point["keys"]["k:a"].as_f64().unwrap();
    assert_eq!(all.iter().map(reads).sum::<f64>(), 500.0);
    assert!(all.is_sorted_by_key(|point| point["timestamp"].as_str()));
    for point in &all {
        assert_eq!(point["interval"], 0.1);
        assert!((point["rates"]["k:a"].as_f64().unwrap() - 10.0 * reads(point)).abs() < 0.01);
    }
    assert_eq!(series(2).iter().map(reads).collect::<Vec<_>>(), [0.0, 0.0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_parameter_is_named_with_its_fix() {
    let url = serve(Dashboard::new(&remote(exact()))).await;
    for (query, error) in [
        ("limit=0", "limit is \"0\"; give a whole number from 1"),
        ("limit=99999999999999999999999", "give a whole number"),
        ("timeseries_points=-1", "timeseries_points is \"-1\"; give a whole number"),
        ("include_timeseries=%FF", "give true or false"),
        ("limt=3", "\"limt\" is not a parameter; use limit,"),
    ] {
        let reply = get(format!("{url}/hot-keys?{query}"));
        assert_eq!(reply.status, 400);
        assert!(reply.json()["error"].as_str().unwrap().contains(error), "{}", reply.text);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_loopback_it_answers_only_gets_with_a_local_host() {
    let url = serve(Dashboard::new(&remote(exact()))).await;
    for path in ["/", "/metrics", "/hot-keys", "/snapshot"] {
        let url = format!("{url}{path}");
        let status = |host| send(Request::get(&url).header("host", host)).status;
        assert_eq!(["localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:1"].map(status), [200; 4]);
        let others = ["a.example", "localhost.example", "127.0.0.1.example", "a@localhost", "["];
        assert_eq!(others.map(status), [403; 5]);
        assert_eq!(send(Request::delete(&url)).status, 405);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_mounts_under_any_prefix_beside_any_state() {
    let dashboard = Dashboard::new(&remote(exact()));
    let app = Router::new()
        .route("/name", axum::routing::get(async |State(name): State<&'static str>| name))
        .nest("/plain", dashboard.clone().router())
        .nest("/slash/", dashboard.clone().router())
        .nest("/teams/{team}/cache", dashboard.clone().router())
        .nest_service("/both", dashboard.router())
        .with_state("shop");
    let url = serve_app(app).await;
    assert_eq!(get(format!("{url}/name")).text, "shop");
    for prefix in ["/plain", "/slash/", "/teams/7/cache", "/both", "/both/"] {
        let page = send(Request::get(format!("{url}{prefix}")).header("host", "shop.example"));
        assert!(page.text.contains("<title>Rapidash</title>"), "{prefix}: {}", page.status);
        let policy = page.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        for route in ["metrics", "hot-keys", "snapshot"] {
            assert_eq!(get(format!("{url}{}/{route}", prefix.trim_end_matches('/'))).status, 200);
        }
    }
}
