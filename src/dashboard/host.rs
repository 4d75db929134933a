//! The guard against DNS rebinding, where a web site points its own name at loopback.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

pub(super) async fn only_local(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).map(|host| Authority::try_from(host.as_bytes()));
    if matches!(host, Some(Ok(host)) if is_local(&host)) {
        return next.run(request).await;
    }
    let error = "this dashboard listens on loopback, and the Host header is not local; \
        use localhost or 127.0.0.1, or mount Dashboard::router in a server of your own";
    (StatusCode::FORBIDDEN, axum::Json(serde_json::json!({ "error": error }))).into_response()
}

fn is_local(authority: &Authority) -> bool {
    let host = authority.host();
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    let is_loopback = address.is_ok_and(|address| address.to_canonical().is_loopback());
    (is_loopback || host.eq_ignore_ascii_case("localhost")) && !authority.as_str().contains('@')
}
