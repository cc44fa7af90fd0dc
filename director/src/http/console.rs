//! The browser console's files. They hold no data, so they need no token.

use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::IntoResponse;
use laneyard_api::Code;
use rust_embed::Embed;

use super::{Reply, refuse};

/// A debug build reads these from the checkout, so that an edit needs only a reload.
#[derive(Embed)]
#[folder = "../web-ui/src"]
struct Files;

const PAGE: &str = "index.html";
/// Trusted types with no policy leave no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

fn media_type(name: &str) -> &'static str {
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}

/// Serves what no other route has taken. The page does its own routing, so a browser gets it at
/// any path, while a program that has mistyped one gets a problem.
pub(super) async fn serve(method: Method, uri: Uri, headers: HeaderMap) -> Reply {
    let text = |name| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let wants_page = uri.path() == "/" || text(header::ACCEPT).contains("text/html");
    let name = uri.path().strip_prefix("/assets/").or(wants_page.then_some(PAGE));
    let is_plain = |name: &&str| name.split('/').all(|it| !it.is_empty() && !it.starts_with('.'));
    let name = name.filter(is_plain).filter(|_| [Method::GET, Method::HEAD].contains(&method));
    let Some((name, file)) = name.and_then(|name| Some((name, Files::get(name)?))) else {
        return Err(refuse(Code::NotFound, "the API is under /api/v1; see /docs".into()));
    };
    let etag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..16]));
    let is_cached = text(header::IF_NONE_MATCH).contains(&etag);
    let rules = [
        (header::CONTENT_TYPE, media_type(name)),
        (header::ETAG, &etag),
        // The files must all be of one version, so each is checked before it is used.
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok(match is_cached {
        true => (StatusCode::NOT_MODIFIED, rules).into_response(),
        false => (rules, file.data).into_response(),
    })
}
