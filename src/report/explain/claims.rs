//! A pod's claims in words: what each asks for, how far it has come, and whether its devices still work.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    claims::{DeviceHealth, Need, Needs, Supply},
    model::{Alternative, Amount, Constraint, ConstraintKind, DeviceResult, Name, Toleration, counted},
    report::world::World,
};

/// One claim of the pod, or one that is yet to be created for it.
#[derive(Serialize)]
pub struct ClaimSummary {
    pub name: Name,
    pub state: String,
    pub requests: Vec<RequestSummary>,
    pub constraints: Vec<String>,
}

/// One request of a claim, or one of its `firstAvailable` alternatives.
#[derive(Serialize)]
pub struct RequestSummary {
    pub name: Name,
    pub wants: String,
    pub selectors: Vec<Name>,
}

/// A sentence for each device of the pod's claims that is tainted or gone.
pub fn broken(world: &World, needs: &Needs) -> Vec<String> {
    let health = DeviceHealth::new(world.ledger(), world.selectors());
    let sees_slices = world.ledger().pools().next().is_some();
    let mut sentences = Vec::new();
    for stored in needs.claims().filter(|claim| !claim.is_classic()) {
        let Some(allocation) = &stored.allocation else { continue };
        let claim = &stored.key.name;
        sentences.extend(
            health.broken(stored).iter().map(|broken| format!("In ResourceClaim {claim}, {broken}.")),
        );
        let pools: BTreeSet<_> = allocation.results().iter().map(DeviceResult::pool_id).collect();
        let missing = pools.iter().filter(|pool| sees_slices && world.ledger().pool(pool).is_none());
        sentences.extend(
            missing.map(|pool| format!("In ResourceClaim {claim}, no slice of pool {pool} is published.")),
        );
    }
    sentences
}

/// Describes one claim. `blind` says that a claim which was not found may exist all the same.
pub fn describe(needs: &Needs, need: &Need, blind: bool) -> ClaimSummary {
    let state = match &need.supply {
        Supply::Claim(claim) if claim.deleting => "being deleted".into(),
        Supply::Claim(claim) if claim.allocation.is_none() => "pending".into(),
        Supply::Claim(claim) if needs.has_reservation(claim) => "allocated, reserved".into(),
        Supply::Claim(_) => "allocated, not reserved for this pod".into(),
        Supply::Template(template) => format!("to be created from template {}", template.key.name),
        Supply::Extended(_) => "to be created for extended resources".into(),
        Supply::Blocked(_) if blind => "not seen".into(),
        Supply::Blocked(cause) => cause.reason.to_string(),
    };
    let spec = need.spec().and_then(Result::ok);
    ClaimSummary {
        name: need.key.name.clone(),
        state,
        requests: spec.iter().flat_map(|spec| spec.alternatives()).map(request).collect(),
        constraints: spec.iter().flat_map(|spec| &spec.constraints).map(constraint).collect(),
    }
}

fn request(alternative: &Alternative) -> RequestSummary {
    let amount = match alternative.amount {
        Amount::All => "every device".into(),
        Amount::Exactly(count) => counted(usize::try_from(count).unwrap_or(usize::MAX), "device"),
    };
    let mut wants = format!("{amount} of class {}", alternative.class);
    wants.extend(alternative.capacity.iter().map(|(name, amount)| format!(", with {amount} {name}")));
    wants.extend(alternative.admin_access.then_some(", for admin access"));
    let tolerated =
        |t: &Toleration| format!(", tolerating {}", if t.key.is_empty() { "any key" } else { &t.key });
    wants.extend(alternative.tolerations.iter().map(tolerated));
    RequestSummary { name: alternative.name.clone(), wants, selectors: alternative.selectors.clone() }
}

fn constraint(Constraint { kind, attribute, requests }: &Constraint) -> String {
    let among = if requests.is_empty() { "all devices".into() } else { requests.join(", ") };
    match kind {
        ConstraintKind::Match => format!("the same {attribute} for {among}"),
        ConstraintKind::Distinct => format!("a different {attribute} for each of {among}"),
    }
}
