//! The formats of text that the API server enforces.

use crate::model::{Fault, is_label, is_label_value, is_qualified_name, is_subdomain};

fn is_driver(text: &str) -> bool {
    text.len() <= 63 && is_subdomain(&text.to_ascii_lowercase())
}

fn is_attribute(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("a", text));
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_driver(domain) && name.len() <= 32 && is_identifier
}

pub fn check(format: &str, text: &str) -> Result<(), Fault> {
    let (holds, expected) = match format {
        "label" => (is_label(text), "at most 63 lower-case letters, digits and dashes"),
        "subdomain" => (is_subdomain(text), "at most 253 lower-case letters, digits, dashes and dots"),
        "driver" => (is_driver(text), "a DNS name of at most 63 characters"),
        "pool" => (
            text.len() <= 253 && text.split('/').all(is_subdomain),
            "lower-case DNS names, joined by slashes",
        ),
        "attribute" => {
            (is_attribute(text), "[DOMAIN/]NAME, with at most 32 letters, digits and underscores in NAME")
        }
        "key" => (is_qualified_name(text), "a name as a label's key is, such as example.com/name"),
        "value" => (is_label_value(text), "at most 63 letters, digits, dashes, underscores and dots"),
        "short" => (text.len() <= 64, "at most 64 bytes long"),
        "semver" => {
            (text.len() <= 64 && semver::Version::parse(text).is_ok(), "a semantic version such as 1.2.3")
        }
        "operator" => (matches!(text, "Equal" | "Exists"), "Equal or Exists"),
        "effect" => (matches!(text, "None" | "NoSchedule" | "NoExecute"), "None, NoSchedule or NoExecute"),
        _ => return Ok(()),
    };
    if holds { Ok(()) } else { Err(Fault::new("", format!("{text:?} must be {expected}"))) }
}
