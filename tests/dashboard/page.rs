//! The page, in Chromium.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use rapidash_testkit::{Browser, Product, Server};

use super::*;

fn text(browser: &Browser, id: &str) -> String {
    browser.eval(&format!("document.getElementById('{id}').innerText")).as_str().unwrap().to_owned()
}

fn wait_for(browser: &Browser, id: &str, wanted: &str) {
    let wanted = Value::from(wanted);
    browser.wait_for(&format!("document.getElementById('{id}').innerText.includes({wanted})"));
}

fn open(url: &str) -> Browser {
    let browser = Browser::start();
    browser.open(url);
    wait_for(&browser, "connection", "Live");
    browser
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_follows_a_cache_offline_in_both_themes_and_by_keyboard() {
    let (cache, _folder) = cache(&["memory://"]).await;
    let app = Router::new().nest_service("/admin/cache", Dashboard::new(&cache).router());
    let url = serve_app(app).await + "/admin/cache";
    let browser = open(&url);
    assert_eq!(text(&browser, "tables").trim(), "Nothing has been read in this period.");
    assert_eq!(text(&browser, "rate"), "–");
    assert_eq!(text(&browser, "log-note"), "no table is followed");

    read_user(&cache, 1, 19).await;
    User::query().filter(User::NAME.eq("Ada")).fetch_all(&cache).await.unwrap();
    wait_for(&browser, "reasons", "no_index");
    assert_eq!(text(&browser, "reads"), "20");
    assert_eq!(text(&browser, "rate"), format!("{}.0%", 5 * cache.stats().hits));
    assert!(text(&browser, "tables").contains("main.users"));
    browser.wait_for("document.querySelector('#rate-chart .line')");

    read_value(cache.remote(), "<i>", "</script><b>\x1b[31m\u{202e}", 30).await;
    wait_for(&browser, "keys", r"</script><b>\u{1b}[31m\u{202e}");
    wait_for(&browser, "tables", "<i>");
    assert_eq!(browser.eval("document.querySelectorAll('code *').length"), 0);

    for (dark, page) in [(false, "rgb(246, 246, 244)"), (true, "rgb(16, 18, 20)")] {
        browser.set_dark(dark);
        assert_eq!(browser.eval("getComputedStyle(document.body).backgroundColor"), page);
    }

    for id in 2..12 {
        read_user(&cache, id, 1).await;
    }
    wait_for(&browser, "more", "Show 12");
    browser.press("{Tab}{ArrowRight}");
    assert_eq!(text(&browser, "reads-note"), "since the process started");
    browser.press("{Tab}{Enter}{Tab}{Home}");
    assert_eq!(text(&browser, "connection"), "Paused");
    assert!(text(&browser, "rate-legend").contains("s ago"));
    browser.press("{Tab}{Tab}{Enter}");
    assert_eq!(browser.eval("document.getElementById('keys').rows.length"), 12);

    browser.set_size(400, 800);
    browser.wait_for("document.documentElement.scrollWidth <= 400");
    browser.open(&format!("{url}/"));
    browser.eval("document.getElementById('whole').click()");
    wait_for(&browser, "reads", "60");
    let requests = browser.requests();
    assert!(requests.len() > 2 && requests.iter().all(|to| to.starts_with(&url)), "{requests:?}");
    assert_eq!(browser.errors(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_outlasts_a_lost_connection_and_a_restart() {
    let (listener, url) = listen().await;
    let listener = listener.into_std().unwrap();
    // It keeps the port between the two processes.
    let kept = listener.try_clone().unwrap();
    let remote = remote(exact());
    read_value(&remote, "old", "a", 40).await;
    // Ending a runtime closes its connections, as the end of a process would.
    let process = tokio::runtime::Runtime::new().unwrap();
    let dashboard = Dashboard::new(&remote);
    process.spawn(async { dashboard.serve_on(TcpListener::from_std(listener).unwrap()).await });
    let browser = open(&url);
    assert_eq!(text(&browser, "up"), "1 of 1");

    process.shutdown_background();
    wait_for(&browser, "connection", "Connection lost");
    assert!(text(&browser, "keys").contains("old:a"));

    let (cache, _folder) = cache(&[]).await;
    tokio::spawn(Dashboard::new(&cache).serve_on(TcpListener::from_std(kept).unwrap()));
    wait_for(&browser, "notice", "has restarted");
    assert_eq!(text(&browser, "connection"), "Live");
    wait_for(&browser, "reads-note", "in the last");
    assert_eq!(text(&browser, "reads"), "0");
    assert_eq!(text(&browser, "servers").trim(), "This cache has no servers.");
    assert!(!text(&browser, "keys").contains("old:a"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_says_when_the_application_turns_it_away() {
    let refusal = Arc::new(Mutex::new(None::<StatusCode>));
    let seen = refusal.clone();
    let login = from_fn(move |request: Request, next: Next| {
        let refusal = *seen.lock().unwrap();
        async move {
            match refusal {
                Some(status) => status.into_response(),
                None => next.run(request).await,
            }
        }
    });
    let browser = open(&serve_app(Dashboard::new(&remote(exact())).router().layer(login)).await);
    *refusal.lock().unwrap() = Some(StatusCode::FORBIDDEN);
    wait_for(&browser, "notice", "HTTP 403");
    *refusal.lock().unwrap() = None;
    wait_for(&browser, "connection", "Live");
    assert_eq!(browser.eval("document.getElementById('notice').hidden"), true);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_shows_which_server_has_died() {
    let servers = [Product::Redis, Product::Memcached].map(Server::start);
    let [alive, dead] = servers.each_ref().map(Server::url);
    let (cache, _folder) = cache(&[&alive, &dead]).await;
    let url = serve(Dashboard::new(&cache)).await;
    let browser = open(&url);
    assert_eq!(text(&browser, "up"), "2 of 2");

    servers[1].kill();
    let fenced = format!(r#"rapidash_server_health{{server="{dead}",state="fenced"}} 1"#);
    until(async || {
        for id in 1..=50 {
            read_user(&cache, id, 1).await;
        }
        cache.invalidate_query(User::query()).await.unwrap();
        get(format!("{url}/metrics")).text.contains(&fenced)
    })
    .await;
    wait_for(&browser, "servers", "Fenced");
    assert_eq!(text(&browser, "up"), "1 of 2");
    let rows = text(&browser, "servers");
    let cells = |name: &str| -> Vec<_> {
        let from = &rows[rows.find(name).unwrap()..];
        from.split(['\t', '\n']).filter(|cell| !cell.is_empty()).collect()
    };
    assert_eq!(cells(&alive)[1..3], ["Up", "Closed"], "{rows}");
    assert!(cells(&alive)[5].ends_with('s'), "no median in {rows}");
    assert!(cells(&dead)[1] == "Fenced" && cells(&dead)[4] != "0", "{rows}");

    // A cache's remote knows the same from its gauges.
    browser.open(&serve(Dashboard::new(cache.remote())).await);
    wait_for(&browser, "servers", "Fenced");
    assert_eq!(text(&browser, "up"), "1 of 2");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run scripts/test"]
async fn it_shows_the_size_and_lag_of_the_change_log() {
    let (pool, _folder) = database().await;
    let builder = Cache::builder(pool.clone()).install_triggers().servers(["memory://"]);
    let cache = builder.read_write::<User>().warm_up().await.unwrap();
    let url = serve(Dashboard::new(&cache)).await;
    let browser = open(&url);
    assert_eq!([text(&browser, "log"), text(&browser, "log-note")], ["0", "records, no lag"]);

    // Two records of a minute ago, which no relay can delete.
    let stuck = "BEGIN;
        CREATE TRIGGER stuck BEFORE DELETE ON rapidash_changes BEGIN SELECT RAISE(ABORT, 'stuck'); END;
        DELETE FROM users WHERE id <= 2;
        UPDATE rapidash_changes SET written_ms = written_ms - 60000;
        COMMIT";
    sqlx::raw_sql(stuck).execute(&pool).await.unwrap();
    wait_for(&browser, "log-note", "records, lag ");
    assert_eq!(text(&browser, "log"), "2");
    let log = &get(format!("{url}/snapshot")).json()["log"];
    assert!(log["lag"].as_f64().unwrap() > 59.0 && log["backlog"] == false, "{log}");
    assert_eq!(browser.errors(), [""; 0]);
}
