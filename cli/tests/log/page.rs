//! The page, in a browser.

use rapidash_testkit::Browser;
use serde_json::json;

use crate::shop::{LOG, MARKUP, POINTS};
use crate::{line, run, summary};

/// Runs `check` on the page of `log`, which must ask for nothing and report no error.
fn on_page(log: &str, check: impl FnOnce(&Browser)) {
    let folder = tempfile::tempdir().unwrap();
    let page = format!("{}/log.html", folder.path().display());
    let ran = run(&["--html", &page], log);
    assert!(ran.ok, "{}", ran.err);
    let (browser, url) = (Browser::start(), format!("file://{page}"));
    browser.open(&url);
    check(&browser);
    assert_eq!(browser.errors(), [""; 0]);
    assert_eq!(browser.requests(), [url]);
}

#[track_caller]
fn assert_shows(browser: &Browser, css: &str, text: &str) {
    let shown = browser.eval(&format!("document.querySelector('{css}').textContent"));
    assert!(shown.as_str().unwrap().contains(text), "{text} is not in {shown}");
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn the_summary_leads_to_the_steps_in_light_and_dark() {
    on_page(&LOG, |browser| {
        assert_shows(browser, "#totals", &format!("{} hit", summary(&*LOG)["reads"]["hit"]));
        assert_shows(browser, "#not-served", "Declare an index");
        assert_shows(browser, "#repeats", "8 times in one transaction");
        browser.click("#repeats .finding");
        assert_shows(browser, "#details", "main.users");

        let reds = |dark| {
            browser.set_dark(dark);
            ["color", "backgroundColor"].map(|part| {
                let red = format!("parseInt(getComputedStyle(document.body).{part}.slice(4))");
                browser.eval(&red).as_u64().unwrap()
            })
        };
        let ([ink, paper], [dark_ink, dark_paper]) = (reds(false), reds(true));
        assert!(ink < 64 && paper > 192 && dark_ink > 192 && dark_paper < 64);

        browser.set_size(400, 800);
        browser.wait_for("document.documentElement.scrollWidth === 400");
    });
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn the_keyboard_alone_searches_filters_and_shows_values() {
    on_page(&LOG, |browser| {
        browser.press("/");
        browser.press("no such text");
        browser.wait_for("document.querySelector('#matches').textContent.startsWith('0 ')");
        browser.press("{Escape}grace{Enter}");
        assert_shows(browser, "#details", "\"Grace\"");
        assert_shows(browser, "#details", "<secret>");

        browser.press("/{Escape}{Tab}b{Tab}{Tab}{Home}");
        assert_eq!(browser.eval("document.activeElement.id"), "diagram");
        assert_shows(browser, "#details", "Declare an index");
        browser.press("{ArrowDown}");
        assert_shows(browser, "#details", "stash → db");
    });
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn a_call_is_drawn_around_its_trips() {
    on_page(&LOG, |browser| {
        let labels =
            "[...document.querySelectorAll('.row .label')].map(label => label.textContent)";
        let labels: Vec<String> = serde_json::from_value(browser.eval(labels)).unwrap();
        assert_eq!(labels[..4], ["select", "get", "lease", "select"]);
        assert!(labels[4..6].contains(&"miss".to_owned()), "{labels:?}");
    });
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn logged_text_stays_text() {
    let hostile = json!({
        "tx": MARKUP, "command": MARKUP, "outcome": "bypass", "reason": MARKUP, "table": MARKUP,
        "sql": "/*script*/ /*data*/ \x1b", "at": u64::MAX, "us": u64::MAX,
    });
    on_page(&(LOG.clone() + &line(hostile)), |browser| {
        browser.press(&format!("/{POINTS}{{Enter}}"));
        assert_shows(browser, "#details", &format!(r"{MARKUP}\u001b[2J\u{{9b}}\u{{202e}}"));
        assert_shows(browser, "#details", &POINTS.to_string());
        browser.click("#slowest .finding");
        assert_shows(browser, "#details", MARKUP);
        assert_shows(browser, "#slowest", r"/*script*/ /*data*/ \u{1b}");
        assert_eq!(browser.eval("document.querySelectorAll('b').length"), 0);
    });
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn a_long_log_draws_only_what_is_in_view() {
    let step = |n: u64| {
        let ends = r#""from":"app","to":"stash","command":"get","outcome":"hit""#;
        format!("{{\"rapidash\":1,\"at\":{n},\"us\":1,\"tx\":\"a-{n}\",{ends}}}\n")
    };
    on_page(&(1..=200_001).map(step).collect::<String>(), |browser| {
        assert_shows(browser, "#notes", "first 200,000");
        browser.press("/{Enter}{End}");
        assert_shows(browser, "#details", "a-200000");
        assert_shows(browser, "#diagram", "a-200000");
        assert!(browser.eval("document.querySelectorAll('.row').length").as_u64() < Some(100));
    });
}

#[test]
#[ignore = "needs Chromium; run scripts/test"]
fn an_empty_log_says_so() {
    on_page("", |browser| {
        browser.press("/{Enter}{End}{ArrowUp}");
        assert_shows(browser, "#diagram", "The log has no steps");
    });
}
