//! An expression after checking: names are resolved, macros recognised and constants folded.

use super::{library::Overload, value::Value};

pub enum Node {
    /// A literal, or a call that was worked out in advance.
    Constant(Value),
    /// Counts the variables in scope from the outermost, which is `device`.
    Variable(usize),
    /// A field, a key or an index.
    Access { container: Box<Node>, key: Box<Node>, access: Access },
    /// A list literal that is not constant.
    List(Vec<Element>),
    /// The same for a map.
    Map(Vec<(Node, Element)>),
    /// `||` or `&&`: any term that is `decisive` settles it, even if another fails.
    Logic { decisive: bool, terms: Vec<Node> },
    /// `a ? b : c`.
    Conditional { condition: Box<Node>, then: Box<Node>, otherwise: Box<Node> },
    /// The first of the overloads to admit the arguments is run. There is at least one.
    Call { overloads: Vec<&'static Overload>, arguments: Vec<Node> },
    /// `cel.bind`, whose value is the innermost variable of its body.
    Bind { value: Box<Node>, body: Box<Node> },
    /// `or`, or with `unwrap`, `orValue`.
    Fallback { optional: Box<Node>, otherwise: Box<Node>, unwrap: bool },
    /// `optFlatMap`, or with `wrap`, `optMap`.
    MapOptional { optional: Box<Node>, body: Box<Node>, wrap: bool },
    /// A macro such as `exists` or `map`.
    Loop(Box<Loop>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// `a.b` and `a[b]`.
    Required,
    /// `a.?b` and `a[?b]`.
    Optional,
    /// `has(a.b)`.
    Presence,
}

/// A value in a literal. An optional one, `?x`, is unwrapped or left out.
pub struct Element {
    pub node: Node,
    pub optional: bool,
}

pub struct Loop {
    pub range: Node,
    /// Whether it binds a position or key and its value, and not just an element or key.
    pub pairs: bool,
    pub filter: Option<Node>,
    pub body: Node,
    pub fold: Fold,
}

/// What a loop makes of the values of its body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    /// `exists` or `all`, which work like `||` and `&&`.
    Quantifier { decisive: bool },
    /// The others take every turn, and fail if any does.
    Gather(Gather),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gather {
    ExactlyOne,
    List,
    MapValues,
    MapEntries,
    SortKeys,
}

impl Node {
    pub fn constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }
}
