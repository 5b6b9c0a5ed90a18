//! The `device` variable of CEL, and the conversion of a result into a derived attribute.

use std::sync::Arc;

use super::{
    error::{Result, fail},
    types::{BOOL, DYN, QUANTITY, STRING, Type, map},
    value::{Amount, Map, Value},
};
use crate::model::{Attribute, Device, Name, Scalar};

pub fn field_type(field: &str) -> Result<Type> {
    match field {
        "driver" => Ok(STRING),
        "attributes" => Ok(map(STRING, map(STRING, DYN))),
        "capacity" => Ok(map(STRING, map(STRING, QUANTITY))),
        "allowMultipleAllocations" => Ok(BOOL),
        _ => fail!(
            "device has no field {field}, only driver, attributes, capacity and allowMultipleAllocations"
        ),
    }
}

/// A device during one evaluation. Its maps are built on first use, and go when it ends.
pub struct DeviceVariable<'a> {
    driver: &'a Name,
    device: &'a Device,
    attributes: Option<Value>,
    capacity: Option<Value>,
}

impl<'a> DeviceVariable<'a> {
    pub fn new(driver: &'a Name, device: &'a Device) -> Self {
        Self { driver, device, attributes: None, capacity: None }
    }

    /// `device.attributes[domain][id]`, without building the maps. None leaves the answer to them, as when
    /// the attribute is missing or some other attribute makes the whole map an error.
    pub fn attribute(&self, domain: &str, id: &str) -> Option<Value> {
        let is_readable = |attribute: &Attribute| {
            let parses = |scalar: &Scalar| !matches!(scalar, Scalar::Version(text) if semver::Version::parse(text).is_err());
            *attribute != Attribute::Unknown && attribute.values().iter().all(parses)
        };
        let attributes = &self.device.attributes;
        let qualified = attributes.iter().find(|(name, _)| name.split_once('/') == Some((domain, id)));
        let bare =
            || attributes.iter().find(|(name, _)| name == id && !id.contains('/') && self.driver == domain);
        let (name, found) = qualified.or_else(bare)?;
        attributes
            .iter()
            .all(|(_, attribute)| is_readable(attribute))
            .then(|| attribute_value(name, found).ok())?
    }

    pub fn field(&mut self, field: &str) -> Option<Result<Value>> {
        let Self { driver, device, attributes, capacity } = self;
        Some(match field {
            "driver" => Ok(Value::String((*driver).clone())),
            "attributes" => once(attributes, || by_domain(driver, &device.attributes, attribute_value)),
            "capacity" => once(capacity, || {
                by_domain(driver, &device.capacity, |_, capacity| Ok(Amount::stored(capacity.value).into()))
            }),
            "allowMultipleAllocations" => Ok(device.shareable.into()),
            _ => return None,
        })
    }
}

fn once(slot: &mut Option<Value>, build: impl FnOnce() -> Result<Value>) -> Result<Value> {
    match slot {
        Some(value) => Ok(value.clone()),
        None => Ok(slot.insert(build()?).clone()),
    }
}

fn by_domain<T>(driver: &str, named: &[(Name, T)], value: fn(&str, &T) -> Result<Value>) -> Result<Value> {
    let mut entries: Vec<_> = named
        .iter()
        .map(|(name, entry)| (name.split_once('/').unwrap_or((driver, name)), name, entry))
        .collect();
    // Of two spellings of one name the qualified comes last and wins, as it does for constraints.
    entries.sort_by_key(|(key, name, _)| (*key, name.len()));
    let domains = entries.chunk_by(|a, b| a.0.0 == b.0.0).map(|domain| {
        let members = domain.iter().map(|((_, id), name, entry)| Ok((Value::from(*id), value(name, entry)?)));
        Ok((domain[0].0.0.into(), Map::new(members.collect::<Result<_>>()?)?.into()))
    });
    Ok(Map::new(domains.collect::<Result<_>>()?)?.by_domain().into())
}

fn attribute_value(name: &str, attribute: &Attribute) -> Result<Value> {
    let value = |scalar: &Scalar| match scalar {
        Scalar::Bool(value) => Ok(Value::Bool(*value)),
        Scalar::Int(value) => Ok(Value::Int(*value)),
        Scalar::String(text) => Ok(Value::String(text.clone())),
        Scalar::Version(text) => match text.parse() {
            Ok(version) => Ok(Value::Version(Arc::new(version))),
            Err(cause) => fail!("attribute {name} is not a semantic version ({cause}): {text}"),
        },
    };
    match attribute {
        Attribute::Scalar(scalar) => value(scalar),
        Attribute::List(scalars) => scalars.iter().map(value).collect(),
        Attribute::Unknown => fail!("attribute {name} has no value of a known type"),
    }
}

pub fn to_attribute(value: &Value) -> Result<Attribute> {
    match value {
        Value::List(items) if items.windows(2).any(|pair| pair[0].kind() != pair[1].kind()) => {
            fail!("the result is a list of mixed types")
        }
        Value::List(items) => items.iter().map(to_scalar).collect::<Result<_>>().map(Attribute::List),
        _ => to_scalar(value).map(Attribute::Scalar),
    }
}

fn to_scalar(value: &Value) -> Result<Scalar> {
    match value {
        Value::Bool(value) => Ok(Scalar::Bool(*value)),
        Value::Int(value) => Ok(Scalar::Int(*value)),
        Value::String(text) => Ok(Scalar::String(text.clone())),
        Value::Version(version) => Ok(Scalar::Version(version.to_string().into())),
        _ => fail!("an attribute is a bool, int, string or semver, or a list of one; not a {}", value.kind()),
    }
}
