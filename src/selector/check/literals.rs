//! Scalar, list and map literals.

use std::sync::Arc;

use cel::{
    IdedExpr,
    common::ast::{EntryExpr, ListExpr, LiteralValue, MapExpr},
};

use super::{Checked, Checker};
use crate::selector::{
    error::{Result, fail},
    node::{Element, Node},
    types::{self, Type},
    value::{Map, Value},
};

pub fn scalar(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(value) => Value::Int(*value.inner()),
        LiteralValue::UInt(value) => Value::Uint(*value.inner()),
        LiteralValue::Double(value) => Value::Double(*value.inner()),
        LiteralValue::String(text) => text.inner().into(),
        LiteralValue::Bytes(bytes) => Value::Bytes(Arc::new(bytes.inner().to_vec())),
    }
}

impl<'a> Checker<'a> {
    pub(super) fn list(&mut self, list: &'a ListExpr) -> Result<Checked> {
        let mut elements = Vec::new();
        let mut shared = Type::Open;
        for (index, element) in list.elements.iter().enumerate() {
            elements.push(self.element(element, list.optional_indices.contains(&index), &mut shared)?);
        }
        let folded: Option<Value> = elements.iter().map(known).collect();
        Ok((folded.map_or(Node::List(elements), Node::Constant), types::list(shared)))
    }

    pub(super) fn map(&mut self, map: &'a MapExpr) -> Result<Checked> {
        let mut entries = Vec::new();
        let mut keys = Type::Open;
        let mut values = Type::Open;
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return fail!("expected a key and a value") };
            let key = self.element(&entry.key, false, &mut keys)?.node;
            entries.push((key, self.element(&entry.value, entry.optional, &mut values)?));
        }
        let pairs = entries.iter().map(|(key, value)| Some((key.constant()?.clone(), known(value)?)));
        let folded = pairs.collect::<Option<_>>().map(Map::new).transpose()?;
        Ok((folded.map_or(Node::Map(entries), |map| Node::Constant(map.into())), types::map(keys, values)))
    }

    /// One of the elements of a literal, which must all have the `shared` type.
    fn element(&mut self, element: &'a IdedExpr, optional: bool, shared: &mut Type) -> Result<Element> {
        let (node, found) = if optional {
            self.expect(element, &types::optional(Type::Open))
                .map(|(node, found)| (node, found.content(0)))?
        } else {
            self.expression(element)?
        };
        if !self.formatting && !shared.is_like(&found) {
            return fail!(
                "a literal mixes {shared} and {found}: give its elements one type, or wrap each in dyn()"
            );
        }
        *shared = shared.join(&found).unwrap_or(Type::Dyn);
        Ok(Element { node, optional })
    }
}

fn known(element: &Element) -> Option<Value> {
    element.node.constant().filter(|_| !element.optional).cloned()
}
