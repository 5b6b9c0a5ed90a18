//! A claim's spec: requests, constraints and config.
//!
//! Ignoring a field that we do not know could hand out the wrong device, so here it is a fault.
//! So is what an API server would refuse, since files have not been through one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::json::{Named, each, non_empty, optional_fields, quote, required, tight};
use crate::model::{
    Alternative, Amount, ClaimConfig, ClaimSpec, ClassName, Constraint, ConstraintKind, Fault, Name, Opaque,
    Quantity, Request, Toleration,
};

const MAX_ENTRIES: usize = 32;
const MAX_ALTERNATIVES: usize = 8;
const MAX_TOLERATIONS: usize = 16;

optional_fields! {
    /// A claim's spec as it is written.
    pub struct RawSpec {
        devices: Devices,
        pub controller: Name,
        #[serde(flatten)]
        unknown: BTreeMap<Name, Value>,
    }
    #[serde(deny_unknown_fields)]
    struct Devices { requests: Vec<RawRequest>, constraints: Vec<RawConstraint>, config: Vec<RawConfig> }
    /// A request, its `exactly` part or a subrequest. Until `v1beta2` a request had the fields of
    /// `exactly` itself.
    #[serde(deny_unknown_fields)]
    struct RawRequest {
        name: Name,
        exactly: Option<Box<RawRequest>>,
        first_available: Vec<RawRequest>,
        device_class_name: Name,
        selectors: Vec<RawSelector>,
        allocation_mode: Name,
        count: i64,
        admin_access: Option<bool>,
        tolerations: Vec<RawToleration>,
        capacity: Option<CapacityRequests>,
        derived_attributes: Vec<DerivedAttribute>,
    }
    #[serde(deny_unknown_fields)]
    struct RawToleration {
        key: Name,
        operator: Name,
        value: Name,
        effect: Name,
        toleration_seconds: Option<i64>,
    }
    #[serde(deny_unknown_fields)]
    struct CapacityRequests { requests: Named<Quantity> }
    #[serde(deny_unknown_fields)]
    struct RawConstraint { requests: Vec<Name>, match_attribute: Name, distinct_attribute: Name }
}

/// A selector as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RawSelector {
    cel: Option<Cel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cel {
    expression: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DerivedAttribute {
    name: Name,
    expression: Name,
}

#[derive(Deserialize)]
struct RawConfig {
    #[serde(default)]
    requests: Vec<Name>,
    opaque: Opaque,
}

impl RawSpec {
    /// The requests for admin access whose results may not say so, as on Kubernetes 1.31.
    pub fn unmarked_admin_requests(&self) -> Vec<Name> {
        let flat = self.devices.requests.iter().filter(|request| request.admin_access == Some(true));
        flat.map(|request| request.name.clone()).collect()
    }

    /// `at` is the path of the spec in its object.
    pub fn into_model(self, at: &str) -> Result<ClaimSpec, Fault> {
        // Beside an unknown field, "no requests" is more likely a misreading than the user's wish.
        if let (true, Some((key, value))) = (self.devices.requests.is_empty(), self.unknown.first_key_value())
        {
            let cause = format!("unknown field (set to {}); expected `devices`", quote(value));
            return Err(Fault::new(format!("{at}.{key}"), cause));
        }
        devices(self.devices).map_err(|inner| inner.within(format_args!("{at}.devices")))
    }
}

fn devices(raw: Devices) -> Result<ClaimSpec, Fault> {
    at_most("requests", raw.requests.len(), MAX_ENTRIES)?;
    at_most("constraints", raw.constraints.len(), MAX_ENTRIES)?;
    at_most("config", raw.config.len(), MAX_ENTRIES)?;
    distinct_names("requests", &raw.requests)?;
    let requests = each("requests", raw.requests, request)?;
    let constraints = each("constraints", raw.constraints, |raw| constraint(raw, &requests))?;
    let config = each("config", raw.config, |raw| {
        Ok(ClaimConfig { requests: references(raw.requests, &requests)?, opaque: raw.opaque })
    })?;
    Ok(ClaimSpec { requests, constraints, config })
}

fn request(mut raw: RawRequest) -> Result<Request, Fault> {
    let name = required("name", raw.name.clone())?;
    let exactly = raw.exactly.take();
    let first_available = std::mem::take(&mut raw.first_available);
    let alternatives = match (exactly, first_available.is_empty(), raw.flat_field()) {
        (Some(_), false, _) => return Err(Fault::new("", "has both `exactly` and `firstAvailable`")),
        (None, true, None) => return Err(Fault::new("", "needs `exactly` or `firstAvailable`")),
        (None, true, Some(_)) => vec![alternative(name.clone(), raw)?],
        (Some(_), _, Some(field)) => return Err(Fault::new(field, "belongs under `exactly`")),
        (None, false, Some(field)) => {
            return Err(Fault::new(field, "belongs in an entry of `firstAvailable`"));
        }
        (Some(exactly), true, None) if !exactly.name.is_empty() => {
            return Err(Fault::new("exactly.name", "unknown field; only the request has a name"));
        }
        (Some(exactly), true, None) => {
            vec![alternative(name.clone(), *exactly).map_err(|inner| inner.within("exactly"))?]
        }
        (None, false, None) => subrequests(&name, first_available)?,
    };
    Ok(Request { name, alternatives })
}

fn subrequests(parent: &str, raw: Vec<RawRequest>) -> Result<Vec<Alternative>, Fault> {
    at_most("firstAvailable", raw.len(), MAX_ALTERNATIVES)?;
    distinct_names("firstAvailable", &raw)?;
    each("firstAvailable", raw, |raw| {
        if raw.admin_access.is_some() {
            return Err(Fault::new("adminAccess", "is not possible in `firstAvailable`"));
        }
        alternative(format!("{parent}/{}", required("name", raw.name.clone())?).into(), raw)
    })
}

fn alternative(name: Name, raw: RawRequest) -> Result<Alternative, Fault> {
    if raw.exactly.is_some() || !raw.first_available.is_empty() {
        let field = if raw.exactly.is_some() { "exactly" } else { "firstAvailable" };
        return Err(Fault::new(field, "belongs directly under a request"));
    }
    at_most("tolerations", raw.tolerations.len(), MAX_TOLERATIONS)?;
    let capacity = raw.capacity.unwrap_or_default().requests.0;
    if let Some((name, amount)) = capacity.iter().find(|(_, amount)| *amount < Quantity::ZERO) {
        return Err(Fault::new(format!("capacity.requests.{name}"), format!("{amount} is negative")));
    }
    Ok(Alternative {
        name,
        class: ClassName(required("deviceClassName", raw.device_class_name)?),
        selectors: selectors(raw.selectors)?,
        amount: amount(&raw.allocation_mode, raw.count)?,
        admin_access: raw.admin_access.unwrap_or(false),
        tolerations: tight(raw.tolerations.into_iter().map(toleration)),
        capacity: tight(capacity),
        derived_attributes: tight(raw.derived_attributes.into_iter().map(|d| (d.name, d.expression))),
    })
}

/// The API cannot tell a count of zero from none, and defaults both to one.
fn amount(mode: &str, count: i64) -> Result<Amount, Fault> {
    match (mode, u64::try_from(count)) {
        (_, Err(_)) => Err(Fault::new("count", format!("{count} is negative"))),
        ("" | "ExactCount", Ok(count)) => Ok(Amount::Exactly(count.max(1))),
        // Editing only the mode of a stored claim leaves the default count behind.
        ("All", Ok(0 | 1)) => Ok(Amount::All),
        ("All", Ok(_)) => Err(Fault::new("count", format!("{count} contradicts allocationMode All"))),
        _ => Err(Fault::new("allocationMode", format!("unknown mode {mode:?}; expected ExactCount or All"))),
    }
}

/// The CEL expression of each selector.
pub fn selectors(raw: Vec<RawSelector>) -> Result<Vec<Name>, Fault> {
    at_most("selectors", raw.len(), MAX_ENTRIES)?;
    each("selectors", raw, |selector| match selector.cel {
        Some(cel) => Ok(cel.expression),
        None => Err(Fault::new("", "unknown kind of selector; expected `cel`")),
    })
}

fn toleration(raw: RawToleration) -> Toleration {
    let RawToleration { key, operator, value, effect, toleration_seconds } = raw;
    let operator = non_empty(operator).unwrap_or_else(|| "Equal".into());
    Toleration { key, operator, value, effect, toleration_seconds }
}

fn constraint(raw: RawConstraint, requests: &[Request]) -> Result<Constraint, Fault> {
    let (kind, attribute) = match (non_empty(raw.match_attribute), non_empty(raw.distinct_attribute)) {
        (Some(attribute), None) => (ConstraintKind::Match, attribute),
        (None, Some(attribute)) => (ConstraintKind::Distinct, attribute),
        _ => return Err(Fault::new("", "needs exactly one of `matchAttribute` and `distinctAttribute`")),
    };
    if !attribute.contains('/') {
        return Err(Fault::new(
            "",
            format!("the attribute {attribute:?} needs a domain, as in gpu.example.com/model"),
        ));
    }
    Ok(Constraint { kind, attribute, requests: references(raw.requests, requests)? })
}

/// Checks that each name is that of a request or an alternative.
fn references(names: Vec<Name>, requests: &[Request]) -> Result<Vec<Name>, Fault> {
    each("requests", names, |name| {
        let answers = |r: &Request| r.name == name || r.alternatives.iter().any(|a| a.name == name);
        if requests.iter().any(answers) {
            Ok(name)
        } else {
            Err(Fault::new("", format!("the claim has no request {name:?}")))
        }
    })
}

/// Refuses a list or mapping that has more entries than the API allows.
pub fn at_most(field: &str, count: usize, limit: usize) -> Result<(), Fault> {
    if count > limit {
        return Err(Fault::new(field, format!("has {count} entries, and the limit is {limit}")));
    }
    Ok(())
}

fn distinct_names(field: &str, requests: &[RawRequest]) -> Result<(), Fault> {
    for (index, RawRequest { name, .. }) in requests.iter().enumerate() {
        if requests[..index].iter().any(|earlier| earlier.name == *name) && !name.is_empty() {
            return Err(Fault::new(format!("{field}[{index}].name"), format!("{name:?} is used twice")));
        }
    }
    Ok(())
}

impl RawRequest {
    /// The first field that is set among those which say what devices are wanted.
    fn flat_field(&self) -> Option<&'static str> {
        // The default mode and count say nothing, wherever they stand.
        let fields = [
            ("deviceClassName", !self.device_class_name.is_empty()),
            ("selectors", !self.selectors.is_empty()),
            ("allocationMode", !matches!(self.allocation_mode.as_str(), "" | "ExactCount")),
            ("count", !matches!(self.count, 0 | 1)),
            ("adminAccess", self.admin_access == Some(true)),
            ("tolerations", !self.tolerations.is_empty()),
            ("capacity", self.capacity.is_some()),
            ("derivedAttributes", !self.derived_attributes.is_empty()),
        ];
        fields.into_iter().find(|(_, set)| *set).map(|(field, _)| field)
    }
}
