//! Label selectors, as kubectl's `-l` takes them.

use std::{str::FromStr, sync::LazyLock};

use regex::Regex;

use crate::model::{Operator, Requirement};

/// The requirements of one `-l` or `--node-selector`, all of which must hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelectorFlag(pub Vec<Requirement>);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read {0:?}; expected KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (A,B) or KEY notin (A,B), joined by commas"
)]
/// The rest of a selector, from the first term that cannot be read.
pub struct SelectorFlagError(String);

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) ^\s* (?: ! \s* (?<absent>[\w./-]+) | (?<key>[\w./-]+)
        (?: \s* (?<compare>==?|!=|<|>) \s* (?<value>[\w.-]*) | \s+ (?<set>in|notin) \s* \( (?<values>[\w.,\s-]*) \) )? ) \s* (?:,|$)";
    Regex::new(pattern).expect("the pattern is valid")
});

impl FromStr for SelectorFlag {
    type Err = SelectorFlagError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut rest = text.trim();
        let mut requirements = Vec::new();
        while !rest.is_empty() {
            let term = TERM.captures(rest).ok_or_else(|| SelectorFlagError(rest.into()))?;
            let part = |name| term.name(name).map(|found| found.as_str());
            let operator = match part("compare").or(part("set")) {
                None if part("absent").is_some() => Operator::DoesNotExist,
                None => Operator::Exists,
                Some("!=" | "notin") => Operator::NotIn,
                Some("<") => Operator::Lt,
                Some(">") => Operator::Gt,
                Some(_) => Operator::In,
            };
            let values = part("value").or(part("values")).into_iter().flat_map(|values| values.split(','));
            let key = part("key").or(part("absent")).unwrap_or_default().into();
            requirements.push(Requirement {
                key,
                operator,
                values: values.map(|value| value.trim().into()).collect(),
            });
            rest = &rest[term.get_match().end()..];
        }
        Ok(Self(requirements))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let labels = [("example.com/pool", "gpu"), ("rack", "7"), ("empty", "")]
            .map(|(k, v)| (k.into(), v.into()))
            .into_iter()
            .collect();
        let matches = |text: &str| text.parse::<SelectorFlag>().unwrap().0.iter().all(|r| r.matches(&labels));
        for text in [
            "",
            "rack",
            "!spot",
            "example.com/pool=gpu, rack == 7",
            "rack in (6, 7),spot notin (a)",
            "rack!=8",
            "rack>6",
            "empty=",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in
            ["spot", "!rack", "rack=8", "rack=7,spot", "rack notin (7,8)", "rack!=7", "rack<7", "rack="]
        {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn names_what_it_cannot_read() {
        for (text, rest) in [("a=b,c d", "c d"), ("a in (b", "a in (b"), ("=b", "=b"), ("a=b=c", "a=b=c")] {
            assert_eq!(text.parse::<SelectorFlag>().unwrap_err().0, rest);
        }
    }
}
