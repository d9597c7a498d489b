//! Just enough of URLs to compare origins and follow redirects.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::http::Uri;

/// What people and servers leave unescaped but a request line cannot carry.
const NEVER_LITERAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\');
const NOT_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An absolute `http` or `https` address. It prints without its user name and password.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(Uri);

impl Url {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.split('#').next()?;
        let url = Self(utf8_percent_encode(text, NEVER_LITERAL).to_string().parse().ok()?);
        let port = url.host_and_port().strip_prefix(url.host())?;
        let valid = matches!(url.scheme(), "http" | "https")
            && !url.host().is_empty()
            && (port.is_empty() || url.0.port_u16().is_some());
        valid.then_some(url)
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    fn scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or_default()
    }

    fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }

    fn host_and_port(&self) -> &str {
        self.authority().rsplit('@').next().unwrap_or_default()
    }

    fn query_suffix(&self) -> String {
        self.0.query().map(|query| format!("?{query}")).unwrap_or_default()
    }

    pub(crate) fn is_https(&self) -> bool {
        self.scheme() == "https"
    }

    pub(crate) fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    pub(crate) fn same_origin(&self, other: &Self) -> bool {
        self.scheme() == other.scheme() && self.host().eq_ignore_ascii_case(other.host()) && self.port() == other.port()
    }

    /// The address for messages: a query often holds a signature.
    pub(crate) fn without_secrets(&self) -> String {
        format!("{}://{}{}", self.scheme(), self.host_and_port(), self.0.path())
    }

    /// The last segment of the path, decoded.
    pub(crate) fn file_name(&self) -> String {
        percent_decode_str(self.0.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
    }

    /// The decoded rest of the path, if this address lies beneath `base`.
    pub(crate) fn beneath(&self, base: &Self) -> Option<String> {
        let rest = self.0.path().strip_prefix(base.0.path().trim_end_matches('/'))?.strip_prefix('/')?;
        self.same_origin(base).then(|| percent_decode_str(rest).decode_utf8_lossy().into_owned())
    }

    /// Appends `path`, which is plain text, and `query`, which is empty or starts with `?`.
    pub(crate) fn child(&self, path: &str, query: &str) -> Option<Self> {
        let base = self.0.path().trim_end_matches('/');
        self.join(&format!("{base}/{}{query}", utf8_percent_encode(path, NOT_IN_PATH)))
    }

    /// Another file in the same folder, with the same query.
    pub(crate) fn sibling(&self, name: &str) -> Option<Self> {
        self.join(&format!("./{}{}", utf8_percent_encode(name, NOT_IN_PATH), self.query_suffix()))
    }

    /// Resolves a `Location` header (RFC 3986, section 5.2).
    pub(crate) fn join(&self, location: &str) -> Option<Self> {
        let (path, query) = location.split_at(location.find(['?', '#']).unwrap_or(location.len()));
        if path.split('/').next().is_some_and(|first| first.contains(':')) {
            return Self::parse(location);
        }
        if path.starts_with("//") {
            return Self::parse(&format!("{}:{location}", self.scheme()));
        }
        let here = self.0.path();
        let merged = match path.chars().next() {
            None => here.to_owned(),
            Some('/') => path.to_owned(),
            Some(_) => format!("{}/{path}", here.rsplit_once('/')?.0),
        };
        let mut segments = Vec::new();
        for segment in merged.split('/').skip(1) {
            match segment {
                "." => {}
                ".." => drop(segments.pop()),
                _ => segments.push(segment),
            }
        }
        Self::parse(&format!("{}://{}/{}{query}", self.scheme(), self.authority(), segments.join("/")))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.without_secrets(), self.query_suffix())
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.without_secrets())
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn joins_the_examples_of_rfc_3986() {
        let base = Url::parse("http://a/b/c/d;p?q").unwrap();
        for (location, expected) in [
            ("g", "http://a/b/c/g"),
            ("./g", "http://a/b/c/g"),
            ("g/", "http://a/b/c/g/"),
            ("/g", "http://a/g"),
            ("//g", "http://g/"),
            ("?y", "http://a/b/c/d;p?y"),
            ("g?y#s", "http://a/b/c/g?y"),
            ("../g", "http://a/b/g"),
            ("../../../g", "http://a/g"),
            ("g?y/../x", "http://a/b/c/g?y/../x"),
        ] {
            assert_eq!(base.join(location).unwrap().to_string(), expected);
        }
        assert_eq!(base.join("g:h"), None);
    }

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        let same = |other| Url::parse("https://hub.test").unwrap().same_origin(&Url::parse(other).unwrap());
        assert!(same("https://HUB.test:443/x"));
        for other in ["http://hub.test:443", "https://hub.test:444", "https://a.hub.test", "https://hub.test@b.test"] {
            assert!(!same(other), "{other}");
        }
        assert_eq!(Url::parse("https://hub.test:99999/"), None);
    }
}
