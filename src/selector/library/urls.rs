//! Kubernetes' URL library. It follows Go in keeping a URL as written, whereas the `url` crate
//! normalises hosts, ports and paths and has no URLs that are only a path.

use std::{collections::BTreeMap, net::Ipv6Addr, sync::Arc};

use super::{Call, Library};
use crate::selector::{
    error::{Result, fail},
    types::*,
    value::{Map, Url, Value},
};

const URL: Type = Type::plain(Kind::Url);

pub fn declare(library: &mut Library) {
    library.function("url", &[STRING], URL, |c| match Url::parse(c.text(0)?) {
        Some(url) => Ok(Value::Url(Arc::new(url))),
        None => fail!("not an absolute URL or path: {:?}", c.text(0)?),
    });
    library.function("isURL", &[STRING], BOOL, |c| Ok(Url::parse(c.text(0)?).is_some().into()));
    library.method("getScheme", &[URL], STRING, |c| Ok(c.url(0)?.scheme.as_str().into()));
    library.method("getHost", &[URL], STRING, |c| Ok(c.url(0)?.host.as_str().into()));
    library.method("getHostname", &[URL], STRING, |c| {
        Ok(split_port(&c.url(0)?.host).0.trim_matches(['[', ']']).into())
    });
    library.method("getPort", &[URL], STRING, |c| Ok(split_port(&c.url(0)?.host).1.into()));
    library.method("getEscapedPath", &[URL], STRING, |c| Ok(escaped(&c.url(0)?.path).as_str().into()));
    library.method("getQuery", &[URL], map(STRING, list(STRING)), query);
}

impl Url {
    /// The text must be valid as the target of a request, which has no fragment, and is then read with one.
    pub fn parse(text: &str) -> Option<Self> {
        Self::read(text, text)?;
        Self::read(text, text.split_once('#').map_or(text, |(before, _)| before))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn read(text: &str, target: &str) -> Option<Self> {
        let (scheme, rest) =
            target.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", target));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
                rest.split_at(rest.find('/').unwrap_or(rest.len()))
            }
            _ if rest.starts_with('/') || target == "*" => ("", rest),
            // As in `mailto:someone`, the rest is opaque.
            _ if !scheme.is_empty() => ("", ""),
            _ => return None,
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_valid = !target.contains(|c: char| c.is_ascii_control())
            && user.chars().all(|c| is_plain(c) || c == '%' || c == '@')
            && is_host(host)
            && [user, path].into_iter().all(has_valid_escapes);
        is_valid.then(|| Self {
            text: scheme.to_ascii_lowercase() + &text[scheme.len()..],
            scheme: scheme.to_ascii_lowercase(),
            host: host.into(),
            path: path.into(),
            query: query.into(),
        })
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// Whether it needs no escape in any part of a URL that Go checks.
fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._~!$&'()*+,;=:".contains(c)
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    let is_name = match name.strip_prefix('[') {
        Some(inner) => inner.strip_suffix(']').is_some_and(|inner| {
            inner.split_once("%25").map_or(inner, |(address, _)| address).parse::<Ipv6Addr>().is_ok()
        }),
        None => name.chars().all(|c| is_plain(c) || !c.is_ascii() || "<>\"".contains(c)),
    };
    is_name && port.bytes().all(|b| b.is_ascii_digit())
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""))
}

fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}

/// A path that needs no escapes stays as written. Any other is escaped more thoroughly.
fn escaped(path: &str) -> String {
    if path.chars().all(|c| is_plain(c) || "/@[]%".contains(c)) {
        return path.into();
    }
    let escape = |byte: u8| match char::from(byte) {
        c if c.is_ascii_alphanumeric() || "-._~$&+,/:;=@%".contains(c) => c.to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.bytes().map(escape).collect()
}

fn query(call: &mut Call) -> Result<Value> {
    let query = &call.url(0)?.query;
    call.meter.charge(query.len() as u64)?;
    let mut values = BTreeMap::<_, Vec<Value>>::new();
    for pair in query.split('&').filter(|pair| !pair.contains(';') && has_valid_escapes(pair)) {
        for (key, value) in url::form_urlencoded::parse(pair.as_bytes()) {
            values.entry(key).or_default().push(Value::from(&*value));
        }
    }
    let entries = values.into_iter().map(|(key, values)| (Value::from(&*key), values.into_iter().collect()));
    Ok(Map::new(entries.collect())?.into())
}
