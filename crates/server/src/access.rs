//! Who may call: API keys, web pages' origins, and the names of a server on loopback.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use ring::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use crate::Access;
use crate::error::{ApiError, Result};

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn lists(allowed: &[String], name: &str) -> bool {
    allowed.iter().any(|known| known == "*" || known.trim_end_matches('/').eq_ignore_ascii_case(name))
}

impl Access {
    /// A web page can point a name of its own at loopback, and then count as the server's own origin.
    pub(crate) fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        let Some(host) = text(headers, header::HOST) else { return Ok(()) };
        let name = host.parse::<Authority>().map_or(host.into(), |authority| authority.host().to_ascii_lowercase());
        let is_own_address = name
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback() || address.is_unspecified());
        if is_own_address
            || name == "localhost"
            || name.ends_with(".localhost")
            || lists(&self.hosts, &name)
            || lists(&self.hosts, host)
        {
            return Ok(());
        }
        let message = format!(
            "this server is on loopback and does not answer to the host {name:.80}; start it with --allow-host for that name"
        );
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }

    /// The origin of another site's page, if one sent the request and may.
    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
        let Some(origin) = text(headers, header::ORIGIN) else { return Ok(None) };
        if lists(&self.origins, origin) {
            return Ok(headers.get(header::ORIGIN).cloned());
        }
        let own = origin.split_once("://").zip(text(headers, header::HOST));
        if own.is_some_and(|((_, authority), host)| authority.eq_ignore_ascii_case(host)) {
            return Ok(None);
        }
        let message =
            format!("pages from {origin:.80} may not call this server; start it with --allow-origin for that origin");
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }

    pub(crate) fn check_key(&self, headers: &HeaderMap) -> Result<()> {
        let bearer = text(headers, header::AUTHORIZATION).map(|value| match value.split_once(' ') {
            Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => key.trim(),
            _ => value,
        });
        // Digests have one length, so not even a key's length shows in the time taken.
        let hash = |key: &str| digest(&SHA256, key.as_bytes());
        let pairs = bearer
            .into_iter()
            .chain(text(headers, "x-api-key"))
            .flat_map(|given| self.keys.iter().map(move |key| (given, key)));
        let is_known =
            pairs.fold(Choice::from(0), |found, (given, key)| found | hash(given).as_ref().ct_eq(hash(key).as_ref()));
        if self.keys.is_empty() || is_known.into() {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
        ))
    }
}

/// Lets the page at `origin` read a reply, and send the headers that it asked to.
pub fn allow_origin(origin: HeaderValue, asked: Option<HeaderValue>, reply: &mut HeaderMap) {
    reply.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    reply.extend(asked.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    for (name, value) in [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "Retry-After"),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
        (header::VARY, "Origin"),
    ] {
        reply.insert(name, HeaderValue::from_static(value));
    }
}
