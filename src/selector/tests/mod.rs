mod limits;
mod properties;

use std::cell::Cell;

use super::{error::Result, *};
use crate::model::{Capacity, Device, PoolId, Revision, Scalar};

const TRUE: &str = include_str!("true.cel");
const REFUSED: &str = include_str!("refused.cel");
const FAILING: &str = include_str!("failing.cel");

fn cases(table: &str) -> impl Iterator<Item = &str> {
    table.lines().filter(|line| !line.is_empty() && !line.starts_with("//"))
}

fn slice_of(devices: Vec<Device>) -> Slice {
    Slice { pool: PoolId { driver: "gpu.test".into(), name: "pool".into() }, devices, ..Slice::default() }
}

fn gpu() -> Slice {
    let scalar = |name: &str, value| (name.into(), Attribute::Scalar(value));
    let amount = |name: &str, text: &str| {
        (name.into(), Capacity { value: text.parse().unwrap(), ..Default::default() })
    };
    let attributes = vec![
        scalar("ecc", Scalar::Bool(true)),
        scalar("firmware", Scalar::Version("2.10.0".into())),
        scalar("gpu.test/slot", Scalar::Int(3)),
        ("lanes".into(), Attribute::List(vec![Scalar::Int(4), Scalar::Int(8)])),
        scalar("model", Scalar::String("Tesla T4-16GB".into())),
        scalar("pci.test/root", Scalar::String("pci0000:00".into())),
        scalar("slot", Scalar::Int(99)),
    ];
    let capacity = vec![amount("memory", "16Gi"), amount("share", "500m")];
    slice_of(vec![Device { attributes, capacity, ..Device::default() }])
}

fn compile(text: &str) -> Result<Arc<Selector>> {
    Selectors::default().compile(&text.into())
}

fn verdict(text: &str) -> Result<bool> {
    compile(text)?.matches(&gpu(), 0)
}

/// The cases whose `error` does not contain their comment.
fn mismatches(table: &str, error: impl Fn(&str) -> Option<SelectorError>) -> Vec<String> {
    let mismatch = |case: &str| {
        let (text, expected) = case.split_once(" // ").unwrap();
        let found = error(text).map_or_else(|| "no error".into(), |error| error.to_string());
        (!found.contains(expected)).then(|| format!("{case}: {found}"))
    };
    cases(table).filter_map(mismatch).collect()
}

#[test]
fn true_expressions_match() {
    let wrong: Vec<_> =
        cases(TRUE).map(|text| (text, verdict(text))).filter(|(_, v)| *v != Ok(true)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn their_negations_do_not() {
    let wrong: Vec<_> = cases(TRUE).filter(|text| verdict(&format!("!({text})")) != Ok(false)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn ill_formed_expressions_do_not_compile() {
    let wrong = mismatches(REFUSED, |text| compile(text).err());
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn failures_name_their_cause() {
    let error = |text: &str| compile(text).unwrap_or_else(|e| panic!("{text}: {e}")).matches(&gpu(), 0).err();
    let wrong = mismatches(FAILING, error);
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn text_may_span_lines_of_either_kind() {
    assert_eq!(verdict("// Why\r\ntrue &&\r\n\ttrue\n"), Ok(true));
    assert!(
        verdict("true &&\n  * 1").unwrap_err().to_string().starts_with("syntax error at line 2, column 3")
    );
    assert!(verdict("").unwrap_err().to_string().starts_with("syntax error"));
}

#[test]
fn derived_attributes_are_scalars_or_lists_of_one_type() {
    let derive = |text| compile(text)?.derive(&gpu(), 0);
    let scalar = |value| Ok(Attribute::Scalar(value));
    assert_eq!(derive("device.attributes['gpu.test'].slot / 2"), scalar(Scalar::Int(1)));
    assert_eq!(derive("device.driver.split('.')[0]"), scalar(Scalar::String("gpu".into())));
    assert_eq!(derive("semver('v1.2', true)"), scalar(Scalar::Version("1.2.0".into())));
    assert_eq!(derive("[true]"), Ok(Attribute::List(vec![Scalar::Bool(true)])));
    for text in ["1.5", "1u", "[[1]]", "[dyn(1), dyn('a')]", "quantity('1')", "device"] {
        assert!(derive(text).is_err(), "{text}");
    }
}

#[test]
fn an_unreadable_attribute_is_named() {
    for attribute in [Attribute::Unknown, Attribute::Scalar(Scalar::Version("1.2".into()))] {
        let slice =
            slice_of(vec![Device { attributes: vec![("odd".into(), attribute)], ..Device::default() }]);
        let error =
            compile("device.attributes['gpu.test'].odd != 1").unwrap().matches(&slice, 0).unwrap_err();
        assert!(error.to_string().starts_with("attribute odd "), "{error}");
    }
}

#[test]
fn verdicts_belong_to_one_selector_device_and_revision() {
    let selectors = Selectors::default();
    let shared = selectors.compile(&"device.allowMultipleAllocations".into()).unwrap();
    let whole = selectors.compile(&"!device.allowMultipleAllocations".into()).unwrap();
    for period in [3, 5] {
        let slice =
            slice_of((0..300).map(|i| Device { shareable: i % period == 0, ..Device::default() }).collect());
        for index in (0..300).chain(0..300) {
            assert_eq!(shared.matches(&slice, index), Ok(index % period == 0));
            assert_eq!(whole.matches(&slice, index), Ok(index % period != 0));
        }
    }
}

#[test]
fn a_verdict_is_worked_out_once_and_errors_are_not_mixed_up() {
    let verdicts = Verdicts::default();
    let revision = Revision::default();
    let evaluations = Cell::new(0);
    let [first, second] = ["first", "second"].map(|cause| Err(SelectorError::new(cause)));
    let expected = [Ok(true), Ok(false), first.clone(), first, second];
    for (index, verdict) in expected.iter().enumerate().cycle().take(2 * expected.len()) {
        let evaluate = || {
            evaluations.update(|count| count + 1);
            verdict.clone()
        };
        assert_eq!(verdicts.recall(0, revision, index, &mut 0, |_| evaluate()), *verdict);
    }
    assert_eq!(evaluations.get(), expected.len() + 1, "only the second error is worked out again");
}

#[test]
fn the_caches_forget_what_is_least_used() {
    let selectors = Selectors::default();
    let compile = |text: &str| selectors.compile(&text.into()).unwrap();
    let used = compile("true");
    let unused = compile("false");
    for number in 0..MAX_PROGRAMS.get() {
        compile(&number.to_string());
        assert!(Arc::ptr_eq(&used, &compile("true")));
    }
    assert!(!Arc::ptr_eq(&unused, &compile("false")));

    let verdicts = Verdicts::default();
    let oldest = Revision::default();
    for revision in [oldest].into_iter().chain((0..verdicts::MAX_BLOCKS).map(|_| Revision::default())) {
        verdicts.recall(0, revision, 0, &mut 0, |_| Ok(true)).unwrap();
    }
    assert_eq!(verdicts.recall(0, oldest, 0, &mut 0, |_| Ok(false)), Ok(false));
}
