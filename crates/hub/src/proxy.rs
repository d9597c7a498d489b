//! Which proxy carries a request. ureq's own reading of the variables ignores the scheme and drops bad values silently.

use std::net::IpAddr;

use crate::{HubError, Result, Url};

#[derive(Clone, Default)]
pub(crate) struct Proxies {
    http: Option<(&'static str, String)>,
    https: Option<(&'static str, String)>,
    exempt: String,
}

impl Proxies {
    pub fn from_vars(var: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &'static str| Some((name, var(&name.to_ascii_lowercase()).or_else(|| var(name))?));
        Self {
            http: either_case("HTTP_PROXY").or_else(|| either_case("ALL_PROXY")),
            https: either_case("HTTPS_PROXY").or_else(|| either_case("ALL_PROXY")),
            exempt: either_case("NO_PROXY").map(|(_, list)| list.to_ascii_lowercase()).unwrap_or_default(),
        }
    }

    pub fn route(&self, url: &Url) -> Result<Option<ureq::Proxy>> {
        let Some((name, address)) = (if url.is_https() { &self.https } else { &self.http }) else { return Ok(None) };
        let host = url.host().trim_matches(['[', ']']).to_ascii_lowercase();
        if self.exempt.split([',', ' ']).any(|entry| exempts(entry, &host, url.port())) {
            return Ok(None);
        }
        let reason = "write it as http://host:port or socks5://host:port";
        ureq::Proxy::new(address).map(Some).map_err(|_| HubError::BadSetting { name, reason: reason.into() })
    }
}

/// Whether one entry of `NO_PROXY` covers the host: `*`, a domain or address with an optional port, or a CIDR range.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        let (shared, width) = match (network.parse(), host.parse()) {
            (Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b))) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
            (Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b))) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits: u32| bits <= width && shared >= bits);
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    let name = name.trim_matches(['[', ']']).trim_start_matches(['*', '.']);
    let under = |domain| host.strip_suffix(domain).is_some_and(|sub| sub.ends_with('.'));
    entry == "*" || entry == host || (!name.is_empty() && (name == host || under(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_ports_and_ranges() {
        for entry in ["*", "hub.test", ".hub.test", "*.hub.test", "cdn.hub.test", "hub.test:443"] {
            assert!(exempts(entry, "cdn.hub.test", 443), "{entry}");
        }
        for entry in ["", "ub.test", "hub.test:80", "cdn", "10.0.0.0/8"] {
            assert!(!exempts(entry, "cdn.hub.test", 443), "{entry}");
        }
        assert!(exempts("10.0.0.0/8", "10.2.3.4", 80) && !exempts("10.0.0.0/8", "11.0.0.1", 80));
        assert!(exempts("::1", "::1", 80) && exempts("[::1]:80", "::1", 80));
    }

    #[test]
    fn each_scheme_has_its_own_proxy_and_falls_back_to_all_proxy() {
        let proxies = Proxies::from_vars(|name| match name {
            "https_proxy" => Some("http://lower:1".into()),
            "HTTPS_PROXY" => Some("http://upper:1".into()),
            "ALL_PROXY" => Some("socks5://all:1".into()),
            _ => None,
        });
        let host = |url| proxies.route(&Url::parse(url).unwrap()).unwrap().unwrap().host().to_owned();
        assert_eq!(host("https://hub.test"), "lower");
        assert_eq!(host("http://hub.test"), "all");
    }
}
