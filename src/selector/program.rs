//! Compiles an expression and runs it on a device.

use std::collections::HashMap;

use cel::{Context, Env, Value};

use super::SelectorError;
use crate::model::{Attribute, Device, Scalar};

pub struct Program(cel::Program);

impl Program {
    pub fn compile(text: &str) -> Result<Self, SelectorError> {
        Env::stdlib().compile(text).map(Self).map_err(SelectorError::new)
    }

    pub fn matches(&self, driver: &str, device: &Device) -> Result<bool, SelectorError> {
        match self.derive(driver, device)? {
            Attribute::Scalar(Scalar::Bool(verdict)) => Ok(verdict),
            _ => Err(SelectorError::new("the result is not a bool")),
        }
    }

    pub fn derive(&self, driver: &str, device: &Device) -> Result<Attribute, SelectorError> {
        let mut attributes = HashMap::<&str, HashMap<&str, Value>>::new();
        for (name, attribute) in &device.attributes {
            let (domain, name) = name.split_once('/').unwrap_or((driver, name));
            let value = match attribute {
                Attribute::Scalar(value) => scalar(value),
                list => list.values().iter().map(scalar).collect::<Vec<_>>().into(),
            };
            attributes.entry(domain).or_default().insert(name, value);
        }
        let fields = [("driver", Value::from(driver)), ("attributes", attributes.into())];
        let mut context = Context::default();
        context.add_variable_from_value("device", HashMap::from(fields));
        Ok(Attribute::Scalar(match self.0.execute(&context).map_err(SelectorError::new)? {
            Value::Bool(value) => Scalar::Bool(value),
            Value::Int(value) => Scalar::Int(value),
            Value::String(text) => Scalar::String(text.as_str().into()),
            _ => return Err(SelectorError::new("the result is not a bool, int or string")),
        }))
    }
}

fn scalar(value: &Scalar) -> Value {
    match value {
        Scalar::Bool(value) => Value::Bool(*value),
        Scalar::Int(value) => Value::Int(*value),
        Scalar::String(text) | Scalar::Version(text) => text.as_str().into(),
    }
}
