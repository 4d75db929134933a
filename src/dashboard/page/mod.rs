//! `/`: the page, as one document, so that it works wherever it is mounted.

use std::hash::{BuildHasher, RandomState};

use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::{Html, IntoResponse};

const HTML: &str = include_str!("index.html");
const STYLE: &str = include_str!("style.css");
/// They share one scope, and each uses only those before it.
const SCRIPT: &str = concat!(
    include_str!("format.js"),
    include_str!("model.js"),
    include_str!("charts.js"),
    include_str!("tables.js"),
    include_str!("main.js"),
);

pub(super) async fn answer() -> impl IntoResponse {
    // The system seeds this hasher, so its output cannot be guessed.
    let random = RandomState::new();
    let nonce = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'self'; require-trusted-types-for 'script'"
    );
    let style = format!("<style nonce=\"{nonce}\">{STYLE}</style>");
    let script = format!("<script type=\"module\" nonce=\"{nonce}\">{SCRIPT}</script>");
    let page = HTML.replace("<!-- style -->", &style).replace("<!-- script -->", &script);
    ([(CONTENT_SECURITY_POLICY, policy), (REFERRER_POLICY, "no-referrer".to_owned())], Html(page))
}
