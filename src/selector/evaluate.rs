//! Walks a checked expression, paying for each step.
//!
//! `cel`'s own interpreter cannot be stopped, copies values deeply, loops over maps in random order
//! and needs a very large stack, so it is given single calls only (`library::delegated`).

use super::{
    SelectorError,
    device::DeviceVariable,
    error::{MAX_DEPTH, Result, fail, too_deep},
    library::{self, Overload},
    meter::{COST_LIMIT, Meter},
    node::{Access, Element, Fold, Gather, Loop, Node},
    value::{Map, Value},
};

/// These follow cel-go.
const LIST_COST: u64 = 10;
const MAP_COST: u64 = 30;
const TURN_COST: u64 = 3;
/// Putting an error into words takes time, even if it is then dropped.
const ERROR_COST: u64 = 20;

pub struct Evaluation<'a> {
    device: DeviceVariable<'a>,
    meter: Meter,
    /// A binding that failed is an error only where it is used.
    variables: Vec<Result<Value>>,
    /// The arguments of the calls under way.
    arguments: Vec<Value>,
}

impl<'a> Evaluation<'a> {
    pub fn new(device: DeviceVariable<'a>) -> Self {
        let variables = vec![Ok(Value::Device)];
        Self { device, meter: Meter::new(COST_LIMIT), variables, arguments: Vec::new() }
    }

    pub fn spent(&self) -> u64 {
        self.meter.spent()
    }

    pub fn evaluate(&mut self, node: &Node) -> Result<Value> {
        match node {
            Node::Constant(value) => Ok(value.clone()),
            Node::Variable(slot) => self.meter.charge(1).and_then(|()| self.variables[*slot].clone()),
            Node::Access { container, key, access } => self.access(container, key, *access),
            Node::List(elements) => self.list(elements).and_then(shallow),
            Node::Map(entries) => self.map(entries).and_then(shallow),
            Node::Logic { decisive, terms } => self.settle(*decisive, terms, Self::test),
            Node::Conditional { condition, then, otherwise } => {
                let branch = if self.test(condition)? { then } else { otherwise };
                self.evaluate(branch)
            }
            Node::Call { overloads, arguments } => self.call(overloads, arguments),
            Node::Bind { value, body } => self.bind(value, body),
            Node::Fallback { optional, otherwise, unwrap } => self.fallback(optional, otherwise, *unwrap),
            Node::MapOptional { optional, body, wrap } => self.map_optional(optional, body, *wrap),
            Node::Loop(repeated) => self.repeat(repeated),
        }
    }

    fn test(&mut self, node: &Node) -> Result<bool> {
        self.meter.charge(node.constant().is_some().into())?;
        truth(self.evaluate(node)?)
    }

    fn unwrap(&mut self, node: &Node) -> Result<Option<Value>> {
        self.meter.charge(1)?;
        match self.evaluate(node)? {
            Value::Optional(value) => Ok(value.as_deref().cloned()),
            other => fail!("expected an optional, found {}", other.kind()),
        }
    }

    fn with<T>(&mut self, variable: Result<Value>, body: impl FnOnce(&mut Self) -> T) -> T {
        self.variables.push(variable);
        let result = body(self);
        self.variables.pop();
        result
    }

    fn access(&mut self, container: &Node, key: &Node, access: Access) -> Result<Value> {
        if access == Access::Required
            && let Some(keys @ [Value::String(field), Value::String(domain), Value::String(id)]) =
                device_path(container, key)
            && field == "attributes"
            && let Some(value) = self.device.attribute(domain, id)
        {
            return self
                .meter
                .charge(keys.iter().map(|key| 1 + text_cost(key)).sum::<u64>() + 1)
                .map(|()| value);
        }
        let container = self.evaluate(container)?;
        let key = self.evaluate(key)?;
        self.meter.charge(1 + text_cost(&key))?;
        let (found, access) = match (&container, access) {
            (Value::Optional(inner), _) => {
                let found = inner.as_ref().map(|inner| self.find(inner, &key)).transpose()?.flatten();
                (found, if access == Access::Presence { access } else { Access::Optional })
            }
            _ => (self.find(&container, &key)?, access),
        };
        match access {
            Access::Required => found.ok_or_else(|| missing(&container, &key)),
            Access::Optional => Ok(Value::optional(found)),
            Access::Presence => Ok(found.is_some().into()),
        }
    }

    fn find(&mut self, container: &Value, key: &Value) -> Result<Option<Value>> {
        match (container, key) {
            (Value::Device, Value::String(field)) => self.device.field(field).transpose(),
            (Value::Map(map), _) => {
                Ok(map.get(key).cloned().or_else(|| map.by_domain.then(|| Map::default().into())))
            }
            (Value::List(items), _) => match key.integer() {
                Some(index) => Ok(usize::try_from(index).ok().and_then(|index| items.get(index)).cloned()),
                None => fail!("a list cannot be indexed by a {}", key.kind()),
            },
            _ => Ok(None),
        }
    }

    fn element(&mut self, element: &Element) -> Result<Option<Value>> {
        if element.optional { self.unwrap(&element.node) } else { self.evaluate(&element.node).map(Some) }
    }

    fn list(&mut self, elements: &[Element]) -> Result<Value> {
        self.meter.charge(LIST_COST + elements.len() as u64)?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.element(element)?);
        }
        Ok(items.into_iter().collect())
    }

    fn map(&mut self, entries: &[(Node, Element)]) -> Result<Value> {
        self.meter.charge(MAP_COST)?;
        let mut pairs = Vec::with_capacity(entries.len());
        for (key, element) in entries {
            let key = self.evaluate(key)?;
            self.meter.charge(TURN_COST + text_cost(&key))?;
            pairs.extend(self.element(element)?.map(|value| (key, value)));
        }
        Ok(Map::new(pairs)?.into())
    }

    /// Tests the terms until one has the `decisive` outcome. The first error counts only if none has.
    fn settle<T>(
        &mut self,
        decisive: bool,
        terms: impl IntoIterator<Item = T>,
        test: impl Fn(&mut Self, T) -> Result<bool>,
    ) -> Result<Value> {
        let mut failure = None;
        for term in terms {
            match test(self, term) {
                Ok(outcome) if outcome == decisive => return Ok(decisive.into()),
                Ok(_) => {}
                Err(error) => {
                    failure.get_or_insert(error);
                    self.meter.charge(ERROR_COST)?;
                }
            }
        }
        failure.map_or(Ok((!decisive).into()), Err)
    }

    fn call(&mut self, overloads: &[&Overload], arguments: &[Node]) -> Result<Value> {
        let base = self.arguments.len();
        for argument in arguments {
            let value = self.evaluate(argument).inspect_err(|_| self.arguments.truncate(base))?;
            self.arguments.push(value);
        }
        let result = library::call(overloads, &self.arguments[base..], &mut self.meter);
        self.arguments.truncate(base);
        result.and_then(shallow)
    }

    fn bind(&mut self, value: &Node, body: &Node) -> Result<Value> {
        let value = self.evaluate(value);
        self.meter.charge(if value.is_ok() { 1 } else { ERROR_COST })?;
        self.with(value, |this| this.evaluate(body))
    }

    fn fallback(&mut self, optional: &Node, otherwise: &Node, unwrap: bool) -> Result<Value> {
        self.meter.charge(1)?;
        match self.evaluate(optional)? {
            Value::Optional(None) => self.evaluate(otherwise),
            Value::Optional(Some(value)) if unwrap => Ok((*value).clone()),
            // As in Kubernetes, that includes an attribute that is not optional at all.
            present => Ok(present),
        }
    }

    fn map_optional(&mut self, optional: &Node, body: &Node, wrap: bool) -> Result<Value> {
        let Some(value) = self.unwrap(optional)? else { return Ok(Value::Optional(None)) };
        let result = self.with(Ok(value), |this| this.evaluate(body))?;
        if wrap { shallow(Value::optional(Some(result))) } else { Ok(result) }
    }

    fn repeat(&mut self, repeated: &Loop) -> Result<Value> {
        let range = self.evaluate(&repeated.range)?;
        self.meter.charge(TURN_COST)?;
        let turns = turns(&range, repeated.pairs)?;
        match repeated.fold {
            Fold::Quantifier { decisive } => self.settle(decisive, turns, |this, (first, second)| {
                this.turn(repeated, first, second)?.map_or(Ok(!decisive), truth)
            }),
            Fold::Gather(gather) => {
                let mut results = Vec::new();
                for (first, second) in turns {
                    results.extend(self.turn(repeated, first.clone(), second)?.map(|result| (first, result)));
                }
                self.gather(gather, results).and_then(shallow)
            }
        }
    }

    /// The value of the loop's body, unless its filter leaves this turn out.
    fn turn(&mut self, repeated: &Loop, first: Value, second: Option<Value>) -> Result<Option<Value>> {
        self.meter.charge(TURN_COST)?;
        let body = |this: &mut Self| match &repeated.filter {
            Some(filter) if !this.test(filter)? => Ok(None),
            _ => this.evaluate(&repeated.body).map(Some),
        };
        self.with(Ok(first), |this| match second {
            Some(second) => this.with(Ok(second), body),
            None => body(this),
        })
    }

    /// Combines the `results` of a loop, each of which comes with its turn's first variable.
    fn gather(&mut self, gather: Gather, results: Vec<(Value, Value)>) -> Result<Value> {
        match gather {
            Gather::ExactlyOne => {
                let count: Result<usize> = results.into_iter().map(|(_, v)| truth(v).map(usize::from)).sum();
                Ok((count? == 1).into())
            }
            Gather::List => {
                self.meter.charge(LIST_COST * results.len() as u64)?;
                Ok(results.into_iter().map(|(_, value)| value).collect())
            }
            Gather::SortKeys => library::sort_by_key(results, &mut self.meter),
            Gather::MapValues => self.unique_map(results),
            Gather::MapEntries => {
                let mut entries = Vec::new();
                for (_, part) in results {
                    let Value::Map(part) = part else {
                        return fail!("expected a map, found {}", part.kind());
                    };
                    self.meter.charge(part.len() as u64)?;
                    entries.extend_from_slice(&part);
                }
                self.unique_map(entries)
            }
        }
    }

    fn unique_map(&mut self, entries: Vec<(Value, Value)>) -> Result<Value> {
        self.meter
            .charge(MAP_COST + entries.iter().map(|(key, _)| LIST_COST + text_cost(key)).sum::<u64>())?;
        let count = entries.len();
        let map = Map::new(entries)?;
        if map.len() < count { fail!("two entries have the same key") } else { Ok(map.into()) }
    }
}

/// The values of a loop's one or two variables.
type Turn = (Value, Option<Value>);

fn turns(range: &Value, pairs: bool) -> Result<impl Iterator<Item = Turn>> {
    let (items, entries): (&[Value], &[(Value, Value)]) = match range {
        Value::List(items) => (items, &[]),
        Value::Map(entries) => (&[], entries),
        _ => return fail!("cannot loop over a value of type {}", range.kind()),
    };
    let item =
        move |(index, item): (usize, Value)| if pairs { (index.into(), Some(item)) } else { (item, None) };
    let entry = move |(key, value): &(Value, Value)| (key.clone(), pairs.then(|| value.clone()));
    Ok(items.iter().cloned().enumerate().map(item).chain(entries.iter().map(entry)))
}

/// The keys of `device[a][b][key]`, if all are constants. Nearly every selector reads devices this way.
fn device_path<'n>(container: &'n Node, key: &'n Node) -> Option<[&'n Value; 3]> {
    let step = |node: &'n Node| match node {
        Node::Access { container, key, access: Access::Required } => Some((&**container, key.constant()?)),
        _ => None,
    };
    let (outer, second) = step(container)?;
    let (Node::Variable(0), first) = step(outer)? else { return None };
    Some([first, second, key.constant()?])
}

/// What it costs to compare a key.
fn text_cost(key: &Value) -> u64 {
    if let Value::String(_) = key { key.weight() } else { 0 }
}

fn truth(value: Value) -> Result<bool> {
    match value {
        Value::Bool(truth) => Ok(truth),
        other => fail!("expected a bool, found {}", other.kind()),
    }
}

/// Variables let a flat expression build a deep value, and comparing or dropping that recurses.
fn shallow(value: Value) -> Result<Value> {
    if value.extent().depth > MAX_DEPTH.into() { Err(too_deep()) } else { Ok(value) }
}

fn missing(container: &Value, key: &Value) -> SelectorError {
    let key = match key {
        Value::String(text) => text.to_string(),
        Value::Bool(truth) => truth.to_string(),
        _ => key.integer().map_or_else(|| format!("a {}", key.kind()), |number| number.to_string()),
    };
    SelectorError::new(match container {
        Value::List(items) => format!("index {key} is outside a list of {}", items.len()),
        Value::Map(_) | Value::Device => format!("no such key: {key}"),
        _ => format!("no such key in a value of type {}: {key}", container.kind()),
    })
}
