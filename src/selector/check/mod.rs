//! Refuses what the API server's type checker refuses, and turns the rest into [`Node`]s.

mod literals;
mod macros;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, operators},
};

use super::{
    device,
    error::{Result, fail},
    library::{self, Overload},
    meter::{COST_LIMIT, Meter},
    node::{Access, Node},
    types::{BOOL, INT, Kind, STRING, Type, optional},
    value::Value,
};
use crate::selector::error::{MAX_DEPTH, too_deep};

/// The parser limits brackets and operator chains separately, and logic not at all.
const MAX_NODE_DEPTH: u16 = 2 * MAX_DEPTH;
/// Only cheap calls with small results are worked out in advance, so programs stay small.
const FOLDING_COST: u64 = 100;
const FOLDED_WEIGHT: u64 = 8;

type Checked = (Node, Type);

pub struct Checker<'a> {
    variables: Vec<(&'a str, Type)>,
    depth: u16,
    /// Literals may mix types within a call of `format`.
    formatting: bool,
    /// Pays for compiling the patterns that are written out.
    meter: Meter,
}

impl<'a> Checker<'a> {
    pub fn check(expression: &'a IdedExpr) -> Result<Node> {
        let variables = vec![("device", Type::plain(Kind::Device))];
        let mut checker = Self { variables, depth: 0, formatting: false, meter: Meter::new(COST_LIMIT) };
        Ok(checker.expression(expression)?.0)
    }

    fn expression(&mut self, expression: &'a IdedExpr) -> Result<Checked> {
        if self.depth == MAX_NODE_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let checked = match &expression.expr {
            Expr::Literal(literal) => Ok(constant(literals::scalar(literal))),
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => match self.qualified_name(expression).and_then(|name| Kind::named(&name))
            {
                Some(kind) => Ok(constant(Value::Type(kind))),
                None => self.field(&select.operand, &select.field, Access::Required),
            },
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Call(call) => self.call(call),
            Expr::Struct(message) => fail!("unknown type {}", message.type_name),
            Expr::Comprehension(_) | Expr::Unspecified => fail!("the expression cannot be parsed"),
        };
        self.depth -= 1;
        checked
    }

    fn expect(&mut self, expression: &'a IdedExpr, wanted: &Type) -> Result<Checked> {
        let (node, found) = self.expression(expression)?;
        common(wanted, &found)?;
        Ok((node, found))
    }

    fn identifier(&self, name: &str) -> Result<Checked> {
        let name = name.trim_start_matches('.');
        if let Some(slot) = self.variables.iter().rposition(|(known, _)| *known == name) {
            return Ok((Node::Variable(slot), self.variables[slot].1.clone()));
        }
        Kind::named(name).map_or_else(|| fail!("unknown name {name}"), |kind| Ok(constant(Value::Type(kind))))
    }

    /// The dotted name that `expression` spells, unless it starts at a variable.
    fn qualified_name(&self, expression: &IdedExpr) -> Option<String> {
        match &expression.expr {
            Expr::Ident(name) if self.variables.iter().all(|(known, _)| known != name) => {
                Some(name.trim_start_matches('.').into())
            }
            Expr::Select(select) => {
                Some(format!("{}.{}", self.qualified_name(&select.operand)?, select.field))
            }
            _ => None,
        }
    }

    fn field(&mut self, container: &'a IdedExpr, field: &str, access: Access) -> Result<Checked> {
        self.access(container, constant(field.into()), access, |container| match container.kind() {
            Some(Kind::Device) => device::field_type(field),
            Some(Kind::Map) | None => Ok(container.content(1)),
            Some(_) => fail!("a value of type {container} has no field {field}"),
        })
    }

    fn index(&mut self, container: &'a IdedExpr, key: &'a IdedExpr, access: Access) -> Result<Checked> {
        let key = self.expression(key)?;
        let key_type = key.1.clone();
        self.access(container, key, access, |container| match container.kind() {
            Some(Kind::List) => common(&INT, &key_type).map(|_| container.content(0)),
            Some(Kind::Map) | None => common(&container.content(0), &key_type).map(|_| container.content(1)),
            Some(_) => fail!("a value of type {container} cannot be indexed"),
        })
    }

    /// Looks into a container, or through an optional one, whose `member` has some type.
    fn access(
        &mut self,
        container: &'a IdedExpr,
        (key, _): Checked,
        access: Access,
        member: impl FnOnce(&Type) -> Result<Type>,
    ) -> Result<Checked> {
        let (container, outer) = self.expression(container)?;
        let chained = outer.kind() == Some(Kind::Optional);
        let member = member(&if chained { outer.content(0) } else { outer })?;
        let result = match access {
            Access::Presence => BOOL,
            Access::Required if !chained => member,
            _ => optional(member),
        };
        Ok((Node::Access { container: container.into(), key: key.into(), access }, result))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Checked> {
        let name = call.func_name.trim_start_matches('.');
        let Some(target) = call.target.as_deref() else { return self.global_call(name, call) };
        if let Some(checked) = self.receiver_macro(target, name, &call.args) {
            return checked;
        }
        match self.qualified_name(target).map(|namespace| format!("{namespace}.{name}")) {
            Some(name) if library::overloads(&name).next().is_some() => {
                self.function(&name, None, &call.args)
            }
            Some(name) if !matches!(target.expr, Expr::Select(_)) => fail!("unknown function {name}"),
            _ => self.function(name, Some(target), &call.args),
        }
    }

    fn global_call(&mut self, name: &str, call: &'a CallExpr) -> Result<Checked> {
        match (name, &call.args[..]) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, _) => {
                let mut terms = Vec::new();
                self.terms(call, &mut terms)?;
                Ok((Node::Logic { decisive: name == operators::LOGICAL_OR, terms }, BOOL))
            }
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                let condition = self.expect(condition, &BOOL)?.0.into();
                let then = self.expression(then)?;
                let otherwise = self.expression(otherwise)?;
                let result = common(&then.1, &otherwise.1)?;
                Ok((
                    Node::Conditional { condition, then: then.0.into(), otherwise: otherwise.0.into() },
                    result,
                ))
            }
            (operators::INDEX, [container, key]) => self.index(container, key, Access::Required),
            (operators::OPT_INDEX, [container, key]) => self.index(container, key, Access::Optional),
            (operators::OPT_SELECT, [container, field]) => match self.expect(field, &STRING)?.0 {
                Node::Constant(Value::String(field)) => self.field(container, &field, Access::Optional),
                _ => fail!("expected a field name"),
            },
            (operators::HAS, [argument]) => match &argument.expr {
                Expr::Select(select) => self.field(&select.operand, &select.field, Access::Presence),
                _ => fail!("has() takes a field, as in has(a.b); for other keys use 'b' in a"),
            },
            _ => self.function(name, None, &call.args),
        }
    }

    /// Flattens a chain of one logical operator.
    fn terms(&mut self, call: &'a CallExpr, terms: &mut Vec<Node>) -> Result<()> {
        call.args.iter().try_for_each(|term| match &term.expr {
            Expr::Call(inner) if inner.func_name == call.func_name => self.terms(inner, terms),
            _ => self.expect(term, &BOOL).map(|(node, _)| terms.push(node)),
        })
    }

    fn function(
        &mut self,
        name: &str,
        target: Option<&'a IdedExpr>,
        rest: &'a [IdedExpr],
    ) -> Result<Checked> {
        if library::overloads(name).next().is_none() {
            return fail!("unknown function {name}");
        }
        let formatting = self.formatting;
        self.formatting |= name == "format";
        let checked: Result<(Vec<_>, Vec<_>)> =
            target.into_iter().chain(rest).map(|e| self.expression(e)).collect();
        self.formatting = formatting;
        let (arguments, types) = checked?;
        let (overloads, result) = library::resolve(name, target.is_some(), &types)?;
        if let (true, Some(Node::Constant(Value::String(source)))) =
            (overloads[0].searches(), arguments.get(1))
        {
            self.meter.pattern(source)?;
        }
        let folded = fold(&overloads, &arguments)?;
        Ok((folded.map_or(Node::Call { overloads, arguments }, Node::Constant), result))
    }
}

/// The result of a call on constants. Most errors wait for run time, where they may be absorbed.
fn fold(overloads: &[&Overload], arguments: &[Node]) -> Result<Option<Value>> {
    let Some(values) = arguments.iter().map(|node| node.constant().cloned()).collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };
    let mut meter = Meter::new(FOLDING_COST);
    match library::call(overloads, &values, &mut meter) {
        Err(error) if overloads[0].vets_literals() && !meter.is_exhausted() => Err(error),
        result => Ok(result.ok().filter(|value| value.weight() <= FOLDED_WEIGHT)),
    }
}

fn constant(value: Value) -> Checked {
    let kind = value.kind();
    (Node::Constant(value), Type::plain(kind))
}

fn common(wanted: &Type, found: &Type) -> Result<Type> {
    wanted.join(found).map_or_else(|| fail!("expected type {wanted}, found {found}"), Ok)
}
