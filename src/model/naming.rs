//! The fixed names of generated claims.
//!
//! Whoever creates a pod's claim, and however often, it gets the same name, so `AlreadyExists`
//! prevents a second one. Names are stored data: the scheme must never change.

use super::{Name, Uid};

/// Kubernetes' own bound on the prefix, which leaves a name within 63 characters.
const MAX_PREFIX: usize = 57;
const SUFFIX_LENGTH: usize = 5;
/// No vowels, as in Kubernetes' random suffixes, so that none spells a word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// The name of the claim for one template entry of one pod or PodGroup.
pub fn generated_claim_name(pod: &str, entry: &str, uid: &Uid) -> Name {
    let length = pod.len() + entry.len() + 2;
    let prefix = if length <= MAX_PREFIX {
        format!("{pod}-{entry}-")
    } else {
        // A cut that ends on a dot would leave an invalid name.
        let cut = |name: &str| {
            let end = name.floor_char_boundary(name.len() * MAX_PREFIX / length);
            name[..end].trim_end_matches('.').to_owned()
        };
        format!("{}-{}", cut(pod), cut(entry)).trim_start_matches('-').to_owned()
    };
    format!("{prefix}{}", digest([&**uid, entry])).into()
}

/// A short digest of `parts` that is the same in every release.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Name {
    long_digest(parts)[..SUFFIX_LENGTH].into()
}

/// One that is too long for anybody to find two inputs for.
pub fn long_digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> Name {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(part.as_bytes());
        context.update(b"\0");
    }
    let hash = context.finish();
    hash.as_ref().iter().map(|byte| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_never_change() {
        assert_eq!(generated_claim_name("trainer", "gpu", &"uid-1".into()), "trainer-gpu-ngvp5");
        assert_eq!(generated_claim_name("trainer", "gpu", &"uid-2".into()), "trainer-gpu-gc54p");
    }

    #[test]
    fn long_names_are_cut_in_proportion_and_stay_valid() {
        let name = |pod: &str, entry: &str| generated_claim_name(pod, entry, &"u".into());
        let pod = "p".repeat(84);
        let entry = "e".repeat(28);
        assert_eq!(name(&pod, &entry), format!("{}-{}w8hk4", &pod[..42], &entry[..14]));
        let valid =
            regex::Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$").unwrap();
        for (dots, entry) in (0..126).flat_map(|dots| [(dots, "e"), (dots, entry.as_str())]) {
            let name = name(&format!("{}p", "p.".repeat(dots)), entry);
            assert!(name.len() <= 63 && valid.is_match(&name), "{name}");
        }
    }
}
