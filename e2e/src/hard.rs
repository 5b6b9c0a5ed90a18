//! Devices and a claim on which a search uses up its whole budget.

use serde_json::{Value, json};

use crate::Sandbox;
use crate::objects::{With, claim};

/// A Latin square of this even order that is a cyclic group has no transversal, which takes long to show.
const ORDER: usize = 10;

pub fn latin_square() -> Vec<Value> {
    let cell = |index: usize| {
        let row = index / ORDER;
        let column = index % ORDER;
        let attributes =
            json!({"row": {"int": row}, "column": {"int": column}, "sum": {"int": (row + column) % ORDER}});
        json!({"name": format!("cell-{index}"), "attributes": attributes})
    };
    (0..ORDER * ORDER).map(cell).collect()
}

/// A claim for cells that differ in row, column and sum.
pub fn transversal(sandbox: &Sandbox, name: &str) -> Value {
    let distinct = ["row", "column", "sum"]
        .map(|attribute| json!({"distinctAttribute": format!("{}/{attribute}", sandbox.driver)}));
    claim(name, [sandbox.request(ORDER)]).with(json!({"spec": {"devices": {"constraints": distinct}}}))
}
