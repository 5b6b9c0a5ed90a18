//! The formats that Kubernetes requires of names, and of labels' keys and values.

const MAX_LABEL: usize = 63;
const MAX_SUBDOMAIN: usize = 253;

/// Whether it starts and ends with one of the `letters`, and has only those and `marks` between.
fn is_word(text: &str, letters: fn(char) -> bool, marks: &str) -> bool {
    text.starts_with(letters)
        && text.ends_with(letters)
        && text.chars().all(|c| letters(c) || marks.contains(c))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

/// Whether it is a DNS label of RFC 1123.
pub fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_dns_word(text)
}

/// Whether it is a DNS subdomain of RFC 1123.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN && text.split('.').all(is_dns_word)
}

/// Whether it can be a label's value, other than the empty one.
pub fn is_label_value(text: &str) -> bool {
    text.len() <= MAX_LABEL && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether it can be a label's key.
pub fn is_qualified_name(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("a", text));
    is_subdomain(domain) && is_label_value(name)
}
