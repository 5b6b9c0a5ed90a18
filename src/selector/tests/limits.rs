use std::thread;

use super::{Result, verdict};

/// On the stack that the threads of a Tokio runtime get.
fn on_small_stack(text: String) -> Result<bool> {
    thread::Builder::new().stack_size(2 << 20).spawn(move || verdict(&text)).unwrap().join().unwrap()
}

fn assert_fails(text: &str, expected: &str) {
    let error = on_small_stack(text.into()).map_err(|error| error.to_string());
    assert!(error.as_ref().is_err_and(|error| error.contains(expected)), "{text:.80}: {error:?}");
}

/// Binds `x` to `start`, and then so many times to `step`.
fn rebound(start: &str, step: &str, times: usize, body: &str) -> String {
    format!("cel.bind(x,{start},{}{body}{})", format!("cel.bind(x,{step},").repeat(times), ")".repeat(times))
}

#[test]
fn length_is_limited_to_ten_kibibytes() {
    assert_eq!(verdict(&format!("{:10240}", "true")), Ok(true));
    assert_fails(&format!("{:10241}", "true"), "10241 bytes long, and the limit is 10240");
    assert_eq!(on_small_stack(format!("{}true", "false||".repeat(1400))), Ok(true));
}

#[test]
fn nesting_works_up_to_its_limit_and_is_refused_beyond() {
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("true?true:", ""),
        ("", ".driver"),
        ("", "+dyn(1)"),
        ("[1].map(x,", ")"),
        ("[1].all(x,y,", ")"),
    ] {
        let nested =
            |depth| format!("dyn({}dyn(device){})!=1||true", open.repeat(depth), close.repeat(depth));
        assert_eq!(on_small_stack(nested(240)), Ok(true), "{open}{close}");
        assert_fails(&nested(260), "nested more than 250 deep");
        assert_fails(&nested(10_000 / (open.len() + close.len())), "nested more than 250 deep");
    }
}

#[test]
fn kinds_of_nesting_do_not_add_up_to_an_overflow() {
    assert_fails(&format!("{}true{}", "!(false||true&&".repeat(240), ")".repeat(240)), "nested");
    assert_eq!(
        on_small_stack(format!("{}true{}", "[1].all(x,true&&".repeat(240), ")".repeat(240))),
        Ok(true)
    );
    assert_fails(&"(".repeat(10_240), "nested");
    let printed = format!("{}'%s'.format([x])!=''{}", "[1].all(y,true&&".repeat(230), ")".repeat(230));
    let deep = format!("{}x{}", "[".repeat(120), "]".repeat(120));
    assert_eq!(on_small_stack(rebound("device.driver", &deep, 2, &printed)), Ok(true));
    assert_fails(
        &rebound("device", &format!("{}x{}", "[".repeat(100), "]".repeat(100)), 45, "x==x"),
        "nested",
    );
}

#[test]
fn an_error_is_short_whatever_it_quotes() {
    let error = verdict(&format!("{{'a':true}}['{}']", "é".repeat(4000))).unwrap_err().to_string();
    assert!(error.starts_with("no such key: é") && error.len() < 1024, "{error}");
}

#[test]
fn runaway_expressions_meet_the_cost_limit() {
    let long = |body| rebound("'ab'", "x+x", 15, body);
    for text in [
        "cel.bind(l, lists.range(1000), l.all(a, l.all(b, l.all(c, true)))) || true",
        "cel.bind(l, lists.range(1000), l.all(a, l.all(b, 1 / (a - a) == b)))",
        "cel.bind(unused, lists.range(9223372036854775807), true)",
        "lists.range(10000).distinct() != []",
        "sets.equivalent(lists.range(10000), lists.range(10000))",
        "lists.range(1000).exists(i, 'a'.matches(string(i)))",
        &rebound("'ab'", "x+x", 60, "x==''"),
        &rebound("[1]", "x+x", 60, "x==[]"),
        &rebound("1", "[x,x]", 100, "x==x"),
        &rebound("'a'", "{'a':x,'b':x}", 100, "'%s'.format([x])==''"),
        &long("x.replace('', x)==''"),
        &long("x.split('').join(x)==''"),
        &long("x.findAll('a.*c|b')==[]"),
        &long("x.matches('[ab]*a[ab]{1000}c')"),
    ] {
        assert_fails(text, "the cost limit of 1000000 is exceeded");
    }
}

#[test]
fn heavy_expressions_within_the_limit_run() {
    assert_eq!(
        verdict("cel.bind(l, lists.range(32), l.all(a, l.all(b, l.all(c, a + b + c < 96))))"),
        Ok(true)
    );
}
