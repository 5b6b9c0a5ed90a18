//! Finds the word that a misspelt one was meant to be.

/// The known word from which `word` differs only by case, separators or one letter.
pub fn intended<'a>(word: &str, mut known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    if known.clone().any(|candidate| candidate == word) {
        return None;
    }
    let plain = word.replace(['-', '_', ' '], "").to_ascii_lowercase();
    known.find(|candidate| {
        candidate.len().abs_diff(plain.len()) <= 1
            && strsim::osa_distance(&plain, &candidate.to_ascii_lowercase()) <= 1
    })
}

/// The name that is most like `word`, unless over half of it would have to change.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = known.map(|name| (strsim::osa_distance(&word, name), name));
    let is_close = |(distance, name): &(usize, &str)| 2 * distance <= name.len() || name.contains(&word);
    distances.filter(is_close).min().map(|(_, name)| name)
}
