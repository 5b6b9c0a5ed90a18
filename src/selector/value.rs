//! Values at run time. All are immutable and cheap to clone.

use std::{cmp::Ordering, net::IpAddr, sync::Arc};

use derive_more::{Deref, From};
use ipnet::IpNet;

use super::{
    error::{Result, fail},
    types::{Kind, Type},
};
use crate::model::{Name, Quantity};

const BYTES_PER_COST: u64 = 10;

#[derive(Clone, Debug, From)]
pub enum Value {
    Null,
    #[from]
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    #[from(&str)]
    String(Name),
    Bytes(Arc<Vec<u8>>),
    /// A timestamp or a duration, which only `cel` looks into.
    Time(Arc<cel::Value>),
    List(Arc<List>),
    #[from(Map)]
    Map(Arc<Map>),
    Optional(Option<Arc<Value>>),
    Type(Kind),
    /// The device at hand, whose fields the evaluator reads on demand.
    Device,
    #[from(Amount)]
    Quantity(Arc<Amount>),
    Version(Arc<semver::Version>),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Format(&'static Format),
}

/// How large a value is to whatever walks it. Parts can be shared, so this may far exceed its memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    /// The cost of one walk.
    pub weight: u64,
    pub depth: usize,
}

impl Extent {
    fn around<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Self {
        parts.into_iter().map(Value::extent).fold(Self::default(), |whole, part| Self {
            weight: whole.weight.saturating_add(part.weight).saturating_add(1),
            depth: whole.depth.max(part.depth + 1),
        })
    }
}

/// The cost of reading or writing so many bytes.
pub fn text_weight(bytes: usize) -> u64 {
    bytes as u64 / BYTES_PER_COST
}

#[derive(Debug, Deref)]
pub struct List {
    #[deref(forward)]
    items: Vec<Value>,
    extent: Extent,
}

/// Entries are sorted by key, so that a loop over them always gives the same result.
#[derive(Debug, Default, Deref)]
pub struct Map {
    #[deref(forward)]
    entries: Vec<(Value, Value)>,
    extent: Extent,
    /// In a map by domain, any other key gives an empty map, though it is not `in` this one.
    pub by_domain: bool,
}

impl Map {
    /// Of entries with one key, the last is kept.
    pub fn new(mut entries: Vec<(Value, Value)>) -> Result<Self> {
        if let Some((key, _)) = entries.iter().find(|(key, _)| key_rank(key).is_none()) {
            return fail!("a {} cannot be the key of a map", key.kind());
        }
        entries.reverse();
        entries.sort_by(|a, b| key_order(&a.0, &b.0));
        entries.dedup_by(|a, b| a.0.is(&b.0));
        let extent = Extent::around(entries.iter().flat_map(|(key, value)| [key, value]));
        Ok(Self { entries, extent, by_domain: false })
    }

    pub fn by_domain(self) -> Self {
        Self { by_domain: true, ..self }
    }

    pub fn get(&self, key: &Value) -> Option<&Value> {
        let key = key.integer().and_then(|n| n.try_into().ok()).map_or_else(|| key.clone(), Value::Int);
        let position = self.entries.binary_search_by(|(other, _)| key_order(other, &key)).ok()?;
        Some(&self.entries[position].1)
    }
}

fn key_rank(key: &Value) -> Option<u8> {
    match key {
        Value::Bool(_) => Some(0),
        Value::Int(_) | Value::Uint(_) => Some(1),
        Value::String(_) => Some(2),
        _ => None,
    }
}

fn key_order(a: &Value, b: &Value) -> Ordering {
    key_rank(a).cmp(&key_rank(b)).then_with(|| a.order(b).unwrap_or(Ordering::Less))
}

impl Value {
    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Uint(_) => Kind::Uint,
            Self::Double(_) => Kind::Double,
            Self::String(_) => Kind::String,
            Self::Bytes(_) => Kind::Bytes,
            Self::Time(time) if matches!(**time, cel::Value::Duration(_)) => Kind::Duration,
            Self::Time(_) => Kind::Timestamp,
            Self::List(_) => Kind::List,
            Self::Map(_) => Kind::Map,
            Self::Optional(_) => Kind::Optional,
            Self::Type(_) => Kind::Type,
            Self::Device => Kind::Device,
            Self::Quantity(_) => Kind::Quantity,
            Self::Version(_) => Kind::Version,
            Self::Url(_) => Kind::Url,
            Self::Ip(_) => Kind::Ip,
            Self::Cidr(_) => Kind::Cidr,
            Self::Format(_) => Kind::Format,
        }
    }

    pub fn extent(&self) -> Extent {
        let bytes = match self {
            Self::List(list) => return list.extent,
            Self::Map(map) => return map.extent,
            Self::Optional(value) => return Extent::around(value.as_deref()),
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Version(version) => version.pre.len(),
            Self::Url(url) => url.text().len(),
            _ => 0,
        };
        Extent { weight: text_weight(bytes), depth: 0 }
    }

    pub fn weight(&self) -> u64 {
        self.extent().weight
    }

    /// The value of a whole number of any type.
    pub fn integer(&self) -> Option<i128> {
        match *self {
            Self::Int(n) => Some(n.into()),
            Self::Uint(n) => Some(n.into()),
            Self::Double(x) if x.fract() == 0.0 => Some(x as i128),
            _ => None,
        }
    }

    /// Equality that never fails: values of unlike types differ, numbers apart.
    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::String(a), Self::String(b)) => a == b,
            (Self::Null, Self::Null) | (Self::Device, Self::Device) => true,
            (Self::List(a), Self::List(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_same_element(b))
            }
            (Self::Map(a), Self::Map(b)) => {
                a.len() == b.len()
                    && a.iter().zip(b.iter()).all(|(a, b)| a.0.is(&b.0) && a.1.is_same_element(&b.1))
            }
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => a.is(b),
            (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a.compare(b).is_eq(),
            (Self::Version(a), Self::Version(b)) => a.cmp_precedence(b).is_eq(),
            (Self::Url(a), Self::Url(b)) => a.text() == b.text(),
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Format(a), Self::Format(b)) => a.name == b.name,
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }

    /// Kubernetes' own types refuse to be compared with another, but only on the left.
    pub fn refuses_equality_with(&self, other: &Self) -> bool {
        self.kind().is_opaque() && ![self.kind(), Kind::Null].contains(&other.kind())
    }

    /// Within a list or map, Kubernetes takes such a refusal for no difference.
    fn is_same_element(&self, other: &Self) -> bool {
        self.is(other) || self.refuses_equality_with(other)
    }

    /// The order behind `<`, where there is one.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Time(a), Self::Time(b)) => a.partial_cmp(b),
            (Self::Double(a), Self::Double(b)) => a.partial_cmp(b),
            (Self::Double(a), _) => a.partial_cmp(&(other.integer()? as f64)),
            (_, Self::Double(b)) => (self.integer()? as f64).partial_cmp(b),
            _ => Some(self.integer()?.cmp(&other.integer()?)),
        }
    }

    pub fn compare(&self, other: &Self) -> Result<Ordering> {
        match self.order(other) {
            Some(order) => Ok(order),
            None => fail!("this {} and {} have no order", self.kind(), other.kind()),
        }
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        Self::List(Arc::new(List { extent: Extent::around(&items), items }))
    }
}

#[derive(Debug)]
pub struct Format {
    /// That of the function that returns it.
    pub name: &'static str,
    pub is_valid: fn(&str) -> bool,
}

/// A quantity as expressions see it.
#[derive(Clone, Copy, Debug)]
pub struct Amount {
    pub exact: Quantity,
    /// The approximate value if it is beyond the range of `exact`, which is then zero; else zero.
    pub excess: f64,
    /// The power of ten in whose units Kubernetes holds it, which follows from how it was written. So `1` is
    /// an integer, and `1000m` is not.
    pub scale: i32,
}

#[derive(Debug)]
pub struct Url {
    pub text: String,
    pub scheme: String,
    /// With its port.
    pub host: String,
    pub path: String,
    pub query: String,
}

impl Type {
    /// Whether this parameter takes `value`. As in cel-go, a list goes by its first element.
    pub fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Of(Kind::List, contents), Value::List(items)) => match (&contents[..], items.first()) {
                ([Self::Of(kind, nested)], Some(first)) if nested.is_empty() => *kind == first.kind(),
                _ => true,
            },
            (Self::Of(kind, _), _) => *kind == value.kind(),
            _ => true,
        }
    }
}
