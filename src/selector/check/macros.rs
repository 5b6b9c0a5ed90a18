//! Calls that bind variables or leave an argument unevaluated.

use cel::{IdedExpr, common::ast::Expr};

use super::{Checked, Checker, common};
use crate::selector::{
    error::{Result, fail},
    node::{Fold, Gather, Loop, Node},
    types::{BOOL, INT, Kind, ORDERED, Type, list, map, optional},
};

impl<'a> Checker<'a> {
    /// `None` if the call is to an ordinary function.
    pub(super) fn receiver_macro(
        &mut self,
        target: &'a IdedExpr,
        name: &str,
        arguments: &'a [IdedExpr],
    ) -> Option<Result<Checked>> {
        Some(match (name, arguments) {
            ("bind", [variable, value, body]) if matches!(&target.expr, Expr::Ident(name) if name == "cel") => {
                self.bind(variable, value, body)
            }
            ("or" | "orValue", [otherwise]) => self.fallback(target, otherwise, name == "orValue"),
            ("optMap" | "optFlatMap", [variable, body]) => {
                self.map_optional(target, variable, body, name == "optMap")
            }
            ("filter", [variable, filter]) => self.repeat(
                target,
                std::slice::from_ref(variable),
                Some(filter),
                variable,
                Fold::Gather(Gather::List),
            ),
            (_, [before @ .., body]) => {
                let (variables, fold) = loop_shape(name, arguments.len())?;
                self.repeat(target, &before[..variables], before.get(variables), body, fold)
            }
            _ => return None,
        })
    }

    fn declare(&mut self, variable: &'a IdedExpr, declared: Type) -> Result<()> {
        let Expr::Ident(name) = &variable.expr else { return fail!("expected the name of a variable") };
        self.variables.push((name, declared));
        Ok(())
    }

    fn with(&mut self, variable: &'a IdedExpr, declared: Type, body: &'a IdedExpr) -> Result<Checked> {
        self.declare(variable, declared)?;
        let body = self.expression(body);
        self.variables.pop();
        body
    }

    fn bind(&mut self, variable: &'a IdedExpr, value: &'a IdedExpr, body: &'a IdedExpr) -> Result<Checked> {
        let (value, declared) = self.expression(value)?;
        let (body, result) = self.with(variable, declared, body)?;
        Ok((Node::Bind { value: value.into(), body: body.into() }, result))
    }

    fn fallback(&mut self, target: &'a IdedExpr, otherwise: &'a IdedExpr, unwrap: bool) -> Result<Checked> {
        let (target, outer) = self.expect(target, &optional(Type::Open))?;
        let (otherwise, found) = self.expression(otherwise)?;
        let result = common(&if unwrap { outer.content(0) } else { optional(outer.content(0)) }, &found)?;
        Ok((Node::Fallback { optional: target.into(), otherwise: otherwise.into(), unwrap }, result))
    }

    fn map_optional(
        &mut self,
        target: &'a IdedExpr,
        variable: &'a IdedExpr,
        body: &'a IdedExpr,
        wrap: bool,
    ) -> Result<Checked> {
        let (target, outer) = self.expect(target, &optional(Type::Open))?;
        let (body, found) = self.with(variable, outer.content(0), body)?;
        let result = if wrap { optional(found) } else { common(&optional(Type::Open), &found)? };
        Ok((Node::MapOptional { optional: target.into(), body: body.into(), wrap }, result))
    }

    fn repeat(
        &mut self,
        range: &'a IdedExpr,
        variables: &'a [IdedExpr],
        filter: Option<&'a IdedExpr>,
        body: &'a IdedExpr,
        fold: Fold,
    ) -> Result<Checked> {
        let (range, container) = self.expression(range)?;
        let pairs = variables.len() == 2;
        if pairs && variables[0].expr == variables[1].expr {
            return fail!("the two variables of a loop have one name");
        }
        let [first, second] = match container.kind() {
            Some(Kind::List) if pairs => [INT, container.content(0)],
            Some(Kind::List | Kind::Map) | None => [container.content(0), container.content(1)],
            Some(_) => return fail!("cannot loop over a value of type {container}"),
        };
        let scope = self.variables.len();
        for (variable, declared) in variables.iter().zip([first.clone(), second]) {
            self.declare(variable, declared)?;
        }
        let filter = filter.map(|filter| self.expect(filter, &BOOL)).transpose()?.map(|(node, _)| node);
        let (body, found) = self.expression(body)?;
        self.variables.truncate(scope);
        let result = match fold {
            Fold::Quantifier { .. } | Fold::Gather(Gather::ExactlyOne) => {
                common(&BOOL, &found).map(|_| BOOL)?
            }
            Fold::Gather(Gather::List) => list(found),
            Fold::Gather(Gather::MapValues) => map(first, found),
            Fold::Gather(Gather::MapEntries) => common(&map(Type::Open, Type::Open), &found)?,
            Fold::Gather(Gather::SortKeys) if found.kind().is_some() && !ORDERED.contains(&found) => {
                return fail!("cannot sort by a value of type {found}");
            }
            Fold::Gather(Gather::SortKeys) => common(&list(Type::Open), &container)?,
        };
        Ok((Node::Loop(Box::new(Loop { range, pairs, filter, body, fold })), result))
    }
}

/// How many of a loop's arguments are variables, and what it yields. A filter may follow them.
fn loop_shape(name: &str, arguments: usize) -> Option<(usize, Fold)> {
    Some(match (name, arguments) {
        ("all" | "exists", 2 | 3) => (arguments - 1, Fold::Quantifier { decisive: name == "exists" }),
        ("exists_one", 2 | 3) | ("existsOne", 3) => (arguments - 1, Fold::Gather(Gather::ExactlyOne)),
        ("map", 2 | 3) => (1, Fold::Gather(Gather::List)),
        ("sortBy", 2) => (1, Fold::Gather(Gather::SortKeys)),
        ("transformList", 3 | 4) => (2, Fold::Gather(Gather::List)),
        ("transformMap", 3 | 4) => (2, Fold::Gather(Gather::MapValues)),
        ("transformMapEntry", 3 | 4) => (2, Fold::Gather(Gather::MapEntries)),
        _ => return None,
    })
}
