//! The types that the checker reasons with.

use std::fmt;

use strum::IntoStaticStr;

/// Each `cel.bind` can double a type, so larger ones than this go unchecked.
const MAX_PARTS: usize = 32;

/// What a value is, leaving aside what it contains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    #[strum(serialize = "null_type")]
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    #[strum(serialize = "google.protobuf.Duration")]
    Duration,
    #[strum(serialize = "google.protobuf.Timestamp")]
    Timestamp,
    List,
    Map,
    #[strum(serialize = "optional_type")]
    Optional,
    Type,
    Device,
    Quantity,
    #[strum(serialize = "semver")]
    Version,
    Url,
    #[strum(serialize = "net.IP")]
    Ip,
    #[strum(serialize = "net.CIDR")]
    Cidr,
    Format,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The kind that an identifier stands for, as in `type(x) == int`.
    pub fn named(name: &str) -> Option<Self> {
        use Kind::*;
        [
            Null, Bool, Int, Uint, Double, String, Bytes, Duration, Timestamp, List, Map, Optional, Type, Ip,
            Cidr,
        ]
        .into_iter()
        .find(|kind| kind.name() == name)
    }

    /// Whether it comes from one of Kubernetes' libraries.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Quantity | Self::Version | Self::Url | Self::Ip | Self::Cidr | Self::Format)
    }

    fn is_nullable(self) -> bool {
        self.is_opaque() || matches!(self, Self::Duration | Self::Timestamp | Self::Optional | Self::Device)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Known only at run time, like an attribute.
    Dyn,
    /// Not settled by anything yet, like the elements of `[]`.
    Open,
    /// The type variable of a generic function.
    Variable,
    Of(Kind, Vec<Type>),
}

pub const DYN: Type = Type::Dyn;
pub const T: Type = Type::Variable;
pub const BOOL: Type = Type::plain(Kind::Bool);
pub const INT: Type = Type::plain(Kind::Int);
pub const UINT: Type = Type::plain(Kind::Uint);
pub const DOUBLE: Type = Type::plain(Kind::Double);
pub const STRING: Type = Type::plain(Kind::String);
pub const BYTES: Type = Type::plain(Kind::Bytes);
pub const DURATION: Type = Type::plain(Kind::Duration);
pub const TIMESTAMP: Type = Type::plain(Kind::Timestamp);
pub const QUANTITY: Type = Type::plain(Kind::Quantity);
pub const ORDERED: [Type; 8] = [INT, UINT, DOUBLE, STRING, BOOL, BYTES, DURATION, TIMESTAMP];

pub fn list(element: Type) -> Type {
    Type::of(Kind::List, vec![element])
}

pub fn map(key: Type, value: Type) -> Type {
    Type::of(Kind::Map, vec![key, value])
}

pub fn optional(value: Type) -> Type {
    Type::of(Kind::Optional, vec![value])
}

impl Type {
    pub const fn plain(kind: Kind) -> Self {
        Self::Of(kind, Vec::new())
    }

    fn of(kind: Kind, mut contents: Vec<Self>) -> Self {
        if contents.iter().map(Self::parts).sum::<usize>() >= MAX_PARTS {
            contents.fill(Self::Open);
        }
        Self::Of(kind, contents)
    }

    fn parts(&self) -> usize {
        match self {
            Self::Of(_, contents) => 1 + contents.iter().map(Self::parts).sum::<usize>(),
            _ => 1,
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Of(kind, _) => Some(*kind),
            _ => None,
        }
    }

    /// The type of a container's elements (0), or of a map's keys (0) and values (1).
    pub fn content(&self, position: usize) -> Self {
        match self {
            Self::Of(_, contents) => contents.get(position).cloned().unwrap_or(Self::Dyn),
            unknown => unknown.clone(),
        }
    }

    /// The type that covers both, if one may stand for the other.
    pub fn join(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Open, known) | (known, Self::Open) => Some(known.clone()),
            (Self::Of(a, left), Self::Of(b, right)) if a == b => {
                let contents = left.iter().zip(right).map(|(left, right)| left.join(right));
                Some(Self::of(*a, contents.collect::<Option<_>>()?))
            }
            (Self::Of(Kind::Null, _), known @ Self::Of(kind, _))
            | (known @ Self::Of(kind, _), Self::Of(Kind::Null, _)) => {
                kind.is_nullable().then(|| known.clone())
            }
            _ => Some(Self::Dyn).filter(|_| self.kind().is_none() || other.kind().is_none()),
        }
    }

    /// Whether both may share a literal, where even `dyn` goes only with `dyn`.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Open, _) | (_, Self::Open) => true,
            (Self::Of(a, left), Self::Of(b, right)) => {
                a == b && left.iter().zip(right).all(|(left, right)| left.is_like(right))
            }
            _ => self == other,
        }
    }

    /// Whether this parameter takes `argument`, given and updating what its `variable` stands for.
    pub fn accepts(&self, argument: &Self, variable: &mut Self) -> bool {
        match self {
            Self::Variable => variable.join(argument).map(|joined| *variable = joined).is_some(),
            Self::Of(kind, contents) => {
                argument.kind().is_none_or(|actual| actual == *kind)
                    && contents
                        .iter()
                        .enumerate()
                        .all(|(i, part)| part.accepts(&argument.content(i), variable))
            }
            Self::Dyn | Self::Open => true,
        }
    }

    pub fn substitute(&self, variable: &Self) -> Self {
        match self {
            Self::Variable => variable.clone(),
            Self::Of(kind, contents) => {
                Self::of(*kind, contents.iter().map(|t| t.substitute(variable)).collect())
            }
            other => other.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(kind, contents) => match &contents[..] {
                [element] => write!(f, "{kind}({element})"),
                [key, value] => write!(f, "{kind}({key}, {value})"),
                _ => kind.fmt(f),
            },
            _ => f.write_str("dyn"),
        }
    }
}
