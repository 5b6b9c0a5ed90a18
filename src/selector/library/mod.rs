//! Every function and operator, each declared once for both the checker and the evaluator.

mod delegated;
mod formats;
mod lists;
mod network;
mod operators;
mod optionals;
mod printf;
mod quantities;
mod strings;
mod urls;
mod versions;

use std::{fmt::Display, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;

use super::{
    SelectorError,
    error::{Result, fail},
    meter::Meter,
    types::Type,
    value::Value,
};
use crate::selector::value::{Amount, Format, Url};

pub use self::lists::sort_by_key;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library(Vec::new());
    operators::declare(&mut library);
    delegated::declare(&mut library);
    strings::declare(&mut library);
    lists::declare(&mut library);
    optionals::declare(&mut library);
    quantities::declare(&mut library);
    versions::declare(&mut library);
    network::declare(&mut library);
    urls::declare(&mut library);
    formats::declare(&mut library);
    library
});

type Run = fn(&mut Call) -> Result<Value>;

pub struct Overload {
    name: &'static str,
    /// Whether the first argument goes before a dot.
    is_method: bool,
    parameters: Vec<Type>,
    result: Type,
    run: Run,
    /// Whether it pays for a walk over its arguments and its result. Any more work it charges itself.
    walks: bool,
}

impl Overload {
    /// Whether its second argument is a pattern.
    pub fn searches(&self) -> bool {
        matches!(self.name, "matches" | "find" | "findAll")
    }

    /// Whether Kubernetes refuses to compile a call on literals that fails.
    pub fn vets_literals(&self) -> bool {
        matches!(
            self.name,
            "bool" | "int" | "uint" | "double" | "string" | "bytes" | "duration" | "timestamp" | "format"
        )
    }

    fn without_walk(&mut self) {
        self.walks = false;
    }

    fn result_for(&self, arguments: &[Type]) -> Option<Type> {
        let mut variable = Type::Open;
        let fits = self.parameters.len() == arguments.len()
            && self
                .parameters
                .iter()
                .zip(arguments)
                .all(|(wanted, found)| wanted.accepts(found, &mut variable));
        fits.then(|| self.result.substitute(&variable))
    }
}

struct Library(Vec<Overload>);

impl Library {
    fn function(&mut self, name: &'static str, parameters: &[Type], result: Type, run: Run) -> &mut Overload {
        self.0.push_mut(Overload {
            name,
            is_method: false,
            parameters: parameters.into(),
            result,
            run,
            walks: true,
        })
    }

    fn method(&mut self, name: &'static str, parameters: &[Type], result: Type, run: Run) -> &mut Overload {
        let overload = self.function(name, parameters, result, run);
        overload.is_method = true;
        overload
    }
}

pub fn overloads(name: &str) -> impl Iterator<Item = &'static Overload> {
    LIBRARY.0.iter().filter(move |overload| overload.name == name)
}

/// The overloads that arguments of these types may reach, at least one, and the type of the result.
pub fn resolve(name: &str, is_method: bool, arguments: &[Type]) -> Result<(Vec<&'static Overload>, Type)> {
    let (reached, results): (Vec<_>, Vec<_>) = overloads(name)
        .filter(|overload| overload.is_method == is_method)
        .filter_map(|overload| Some((overload, overload.result_for(arguments)?)))
        .unzip();
    let result = results.into_iter().reduce(|a, b| if a == b { a } else { Type::Dyn });
    Ok((reached, result.ok_or_else(|| no_overload(name, is_method, arguments))?))
}

pub fn call(overloads: &[&Overload], arguments: &[Value], meter: &mut Meter) -> Result<Value> {
    let admits =
        |overload: &&&Overload| overload.parameters.iter().zip(arguments).all(|(t, value)| t.admits(value));
    let Some(overload) = overloads.iter().find(admits) else {
        return Err(no_overload(
            overloads[0].name,
            overloads[0].is_method,
            arguments.iter().map(Value::kind),
        ));
    };
    let weight = |value: &Value| if overload.walks { value.weight() } else { 0 };
    meter.charge(arguments.iter().map(weight).fold(1, u64::saturating_add))?;
    let result = (overload.run)(&mut Call { overload, arguments, meter })?;
    meter.charge(weight(&result))?;
    Ok(result)
}

fn no_overload(name: &str, is_method: bool, arguments: impl IntoIterator<Item: Display>) -> SelectorError {
    let types: Vec<_> = arguments.into_iter().map(|argument| argument.to_string()).collect();
    let operator = name.trim_matches(['_', '@']);
    let call = match &types[..] {
        [left, right] if operator != name => format!("{left} {operator} {right}"),
        [receiver, rest @ ..] if is_method => format!("{receiver}.{name}({})", rest.join(", ")),
        _ => format!("{operator}({})", types.join(", ")),
    };
    let has_methods = types.iter().any(|name| name == "quantity" || name == "semver");
    let hint = if has_methods && operator.starts_with(['<', '>']) { "; use compareTo()" } else { "" };
    SelectorError::new(format_args!("no such overload: {call}{hint}"))
}

/// A call under way. Its arguments, the receiver first, are as its overload declares them.
struct Call<'a> {
    overload: &'a Overload,
    arguments: &'a [Value],
    meter: &'a mut Meter,
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($value:ident) => $result:expr, $type:ty;)*) => {
        impl<'a> Call<'a> {
            $(fn $name(&self, position: usize) -> Result<$type> {
                match self.arguments.get(position) {
                    Some(Value::$variant($value)) => Ok($result),
                    _ => fail!("{} got an argument of the wrong type", self.overload.name),
                }
            })*
        }
    };
}

accessors! {
    bool: Bool(value) => *value, bool;
    int: Int(value) => *value, i64;
    double: Double(value) => *value, f64;
    text: String(text) => text, &'a str;
    bytes: Bytes(bytes) => bytes, &'a [u8];
    list: List(items) => items, &'a [Value];
    map: Map(map) => map, &'a super::value::Map;
    optional: Optional(value) => value.as_deref(), Option<&'a Value>;
    quantity: Quantity(amount) => amount, &'a Amount;
    version: Version(version) => version, &'a semver::Version;
    url: Url(url) => url, &'a Url;
    ip: Ip(address) => *address, IpAddr;
    cidr: Cidr(network) => *network, IpNet;
    format: Format(format) => format, &'static Format;
}
