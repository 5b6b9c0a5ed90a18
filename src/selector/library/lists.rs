//! Kubernetes' list functions, and cel-go's lists and sets.

use std::cmp::Ordering;

use cel::common::ast::operators::ADD;

use super::{Call, Library, delegated, operators::narrow};
use crate::selector::{
    error::{Result, fail},
    meter::Meter,
    types::*,
    value::Value,
};

pub fn declare(library: &mut Library) {
    for element in ORDERED {
        let receiver = [list(element.clone())];
        library.method("isSorted", &receiver, BOOL, is_sorted);
        library.method("min", &receiver, element.clone(), |c| extreme(c, Ordering::Less));
        library.method("max", &receiver, element.clone(), |c| extreme(c, Ordering::Greater));
        library.method("sort", &receiver, list(element), |c| {
            sort_by_key(c.list(0)?.iter().map(|item| (item.clone(), item.clone())).collect(), c.meter)
        });
    }
    library.method("sum", &[list(INT)], INT, |c| sum(c, Value::Int(0)));
    library.method("sum", &[list(UINT)], UINT, |c| sum(c, Value::Uint(0)));
    library.method("sum", &[list(DOUBLE)], DOUBLE, |c| sum(c, Value::Double(0.0)));
    library.method("sum", &[list(DURATION)], DURATION, |c| {
        delegated::apply("duration", false, &["0s".into()], c.meter).and_then(|zero| sum(c, zero))
    });
    library.method("indexOf", &[list(T), T], INT, |c| {
        Ok(index(c.list(0)?.iter().position(|x| x.is(&c.arguments[1]))))
    });
    library.method("lastIndexOf", &[list(T), T], INT, |c| {
        Ok(index(c.list(0)?.iter().rposition(|x| x.is(&c.arguments[1]))))
    });
    library.method("includes", &[DYN, DYN], BOOL, |c| {
        Ok(holds(c.list(0).unwrap_or(&c.arguments[..1]), &c.arguments[1]).into())
    });
    library.method("slice", &[list(T), INT, INT], list(T), slice);
    library.method("reverse", &[list(T)], list(T), |c| Ok(c.list(0)?.iter().rev().cloned().collect()));
    library.method("distinct", &[list(T)], list(T), distinct);
    library.method("flatten", &[list(list(T))], list(T), flatten);
    library.method("flatten", &[list(DYN), INT], list(DYN), flatten);
    library.function("lists.range", &[INT], list(INT), range).without_walk();
    library.function("sets.contains", &[list(T), list(T)], BOOL, |c| sets(c, covers));
    library.function("sets.equivalent", &[list(T), list(T)], BOOL, |c| {
        sets(c, |a, b| covers(a, b) && covers(b, a))
    });
    library.function("sets.intersects", &[list(T), list(T)], BOOL, |c| {
        sets(c, |a, b| b.iter().any(|x| holds(a, x)))
    });
}

fn holds(items: &[Value], wanted: &Value) -> bool {
    items.iter().any(|item| item.is(wanted))
}

fn covers(items: &[Value], wanted: &[Value]) -> bool {
    wanted.iter().all(|wanted| holds(items, wanted))
}

fn sets(call: &mut Call, relation: fn(&[Value], &[Value]) -> bool) -> Result<Value> {
    call.meter.charge(call.arguments[0].weight().saturating_mul(call.arguments[1].weight()))?;
    Ok(relation(call.list(0)?, call.list(1)?).into())
}

fn index(position: Option<usize>) -> Value {
    position.map_or(Value::Int(-1), Value::from)
}

/// Each item must be of a type that has an order. Kubernetes then passes over pairs that have none between them.
fn ordered(items: &[Value]) -> Result<&[Value]> {
    match items.iter().find(|item| item.order(item).is_none() && !matches!(item, Value::Double(_))) {
        Some(item) => fail!("a {} has no order", item.kind()),
        None => Ok(items),
    }
}

fn is_sorted(call: &mut Call) -> Result<Value> {
    Ok(ordered(call.list(0)?)?.is_sorted_by(|a, b| a.order(b) != Some(Ordering::Greater)).into())
}

fn extreme(call: &mut Call, better: Ordering) -> Result<Value> {
    let [first, rest @ ..] = ordered(call.list(0)?)? else {
        return fail!("{} of an empty list", call.overload.name);
    };
    Ok(rest
        .iter()
        .fold(first, |best, item| if item.order(best) == Some(better) { item } else { best })
        .clone())
}

fn sum(call: &mut Call, zero: Value) -> Result<Value> {
    call.list(0)?.iter().try_fold(zero, |total, item| match (&total, item) {
        _ if total.kind() != item.kind() => fail!("no such overload: {} + {}", total.kind(), item.kind()),
        (Value::Double(a), Value::Double(b)) => Ok(Value::Double(a + b)),
        (Value::Time(_), _) => delegated::apply(ADD, false, &[total, item.clone()], call.meter),
        _ => narrow(item, total.integer().zip(item.integer()).map(|(a, b)| a + b)),
    })
}

/// The items of `keyed`, each of which comes before its key, in the order of the keys.
pub fn sort_by_key(mut keyed: Vec<(Value, Value)>, meter: &mut Meter) -> Result<Value> {
    let passes = u64::from(keyed.len().max(1).ilog2()) + 1;
    for (_, key) in &keyed {
        meter.charge((key.weight() + 1).saturating_mul(passes))?;
        if key.kind() != keyed[0].1.kind() {
            return fail!("cannot sort a list of mixed types");
        }
        key.compare(key)?;
    }
    keyed.sort_by(|a, b| a.1.order(&b.1).unwrap_or(Ordering::Equal));
    Ok(keyed.into_iter().map(|(item, _)| item).collect())
}

fn slice(call: &mut Call) -> Result<Value> {
    let items = call.list(0)?;
    let start = call.int(1)?;
    let end = call.int(2)?;
    let range = usize::try_from(start).ok().zip(usize::try_from(end).ok());
    match range.and_then(|(start, end)| items.get(start..end)) {
        Some(part) => Ok(part.iter().cloned().collect()),
        None => fail!("cannot slice a list of {} from {start} to {end}", items.len()),
    }
}

fn distinct(call: &mut Call) -> Result<Value> {
    let mut kept = Vec::new();
    for item in call.list(0)? {
        call.meter.charge((item.weight() + 1).saturating_mul(kept.len() as u64))?;
        if !holds(&kept, item) {
            kept.push(item.clone());
        }
    }
    Ok(kept.into_iter().collect())
}

fn flatten(call: &mut Call) -> Result<Value> {
    fn gather(items: &[Value], levels: u64, flat: &mut Vec<Value>) {
        for item in items {
            match item {
                Value::List(inner) if levels > 0 => gather(inner, levels - 1, flat),
                _ => flat.push(item.clone()),
            }
        }
    }
    let levels = if call.arguments.len() == 1 { 1 } else { call.int(1)? };
    let Ok(levels) = levels.try_into() else { return fail!("cannot flatten {levels} levels") };
    let mut flat = Vec::new();
    gather(call.list(0)?, levels, &mut flat);
    Ok(flat.into_iter().collect())
}

fn range(call: &mut Call) -> Result<Value> {
    let end = call.int(0)?;
    call.meter.charge(end.try_into().unwrap_or(0))?;
    Ok((0..end).map(Value::Int).collect())
}
