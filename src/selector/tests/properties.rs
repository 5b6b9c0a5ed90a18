use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use super::{FAILING, REFUSED, TRUE, cases, compile, gpu, verdict};
use crate::selector::pattern::Pattern;

const EXTREMES: [&str; 16] = [
    "0",
    "-1",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615u",
    "0.0/0.0",
    "''",
    "'é%s'",
    "[]",
    "[dyn(1),dyn('')]",
    "null",
    "device",
    "quantity('-1e29')",
    "duration('2562047h')",
    "timestamp('0001-01-01T00:00:00Z')",
    "optional.none()",
];

fn samples() -> Vec<&'static str> {
    [TRUE, REFUSED, FAILING].into_iter().flat_map(cases).flat_map(|case| case.split(" && ")).collect()
}

/// Whatever the text, there is a value or an error of one line.
fn assert_answers(text: &str) {
    if let Err(error) = compile(text).and_then(|selector| selector.derive(&gpu(), 0)) {
        let error = error.to_string();
        assert!(!error.is_empty() && !error.contains(char::is_control), "{text}: {error:?}");
        assert!(!error.contains("cannot be parsed"), "the parser gave way on {text}");
    }
}

/// The places of the integer and string literals in `text`, roughly.
fn literals(text: &str) -> Vec<std::ops::Range<usize>> {
    let pattern = Pattern::compile(r"'[^']*'|\b\d+\b").unwrap();
    pattern.regex.find_iter(text).map(|found| found.range()).collect()
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gets_an_answer(text in r#"(.|[-!?:.,()\[\]{}'"\\`<=>&|0-9a-fxur ]){0,30}"#) {
        assert_answers(&text);
    }

    #[test]
    fn spliced_expressions_get_an_answer(a in select(samples()), b in select(samples()), i: Index, j: Index) {
        let head = a.floor_char_boundary(i.index(a.len()));
        let tail = b.floor_char_boundary(j.index(b.len()));
        assert_answers(&[&a[..head], &b[tail..]].concat());
    }

    #[test]
    fn extreme_arguments_get_an_answer(text in select(samples()), extreme in select(&EXTREMES)) {
        for place in literals(text) {
            assert_answers(&format!("{}dyn({extreme}){}", &text[..place.start], &text[place.end..]));
        }
    }

    #[test]
    fn any_pattern_gets_an_answer(source in r"[\\\\()\[\]{}^$|?*+:,QEpPxdb01é-]{0,12}") {
        assert_answers(&format!("'a1é'.findAll(r'{source}')"));
    }

    #[test]
    fn a_quoted_pattern_matches_its_own_text(text in "[ -&(-DF-~é]{0,12}") {
        prop_assert_eq!(verdict(&format!(r"r'{text}'.matches(r'^\Q{text}\E$')")), Ok(true));
    }

    #[test]
    fn quantities_add_and_compare_like_integers(a: i64, b: i64) {
        let sum = i128::from(a) + i128::from(b);
        let order = a.cmp(&b) as i8;
        let adds = format!("quantity('{a}').add({b}) == quantity('{sum}')");
        prop_assert_eq!(verdict(&format!("{adds} && quantity('{a}').compareTo(quantity('{b}')) == {order}")), Ok(true));
    }
}
