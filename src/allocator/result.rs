//! Turns picks into what the API stores.

use std::collections::BTreeSet;

use super::{
    ClaimError, Flaw,
    problem::{Ask, Claim, Pick, Problem},
};
use crate::model::{
    AllocatedConfig, AllocatedDevices, Allocation, ClaimConfig, ClaimSpec, ConfigSource, DeviceResult, Name,
    NodeSelector, NodeSelectorTerm, Opaque, Reach, Requirement, Uid, share,
};

/// One allocation for each claim.
pub fn allocations(problem: &Problem, mut picks: Vec<Pick>) -> Result<Vec<Allocation>, ClaimError> {
    picks.sort_unstable();
    let mut rest = &picks[..];
    let allocation = |claim: &Claim| {
        let own;
        (own, rest) =
            rest.split_at(rest.partition_point(|p| claim.needs.contains(&problem.asks[p.ask].need)));
        let chosen: Vec<_> =
            own.chunk_by(|a, b| a.ask == b.ask).map(|same| &problem.asks[same[0].ask]).collect();
        let results = own.iter().map(|pick| result(problem, *pick)).collect();
        let devices = AllocatedDevices { results, config: config(problem, claim.demand.spec, &chosen) };
        Ok(Allocation { devices, node_selector: node_selector(problem, own)?, allocation_timestamp: None })
    };
    problem.claims.iter().map(allocation).collect()
}

fn result(problem: &Problem, pick: Pick) -> DeviceResult {
    let alternative = problem.asks[pick.ask].screen.alternative;
    let listing = problem.listing(pick.offer);
    let device = listing.device;
    let driver = &listing.slice.pool.driver;
    let amounts = share(driver, device, &alternative.capacity).unwrap_or_default();
    DeviceResult {
        request: alternative.name.clone(),
        driver: driver.clone(),
        pool: listing.slice.pool.name.clone(),
        device: device.name.clone(),
        admin_access: alternative.admin_access,
        tolerations: alternative.tolerations.clone(),
        binding_conditions: device.binding_conditions.clone(),
        binding_failure_conditions: device.binding_failure_conditions.clone(),
        share_id: device.shareable.then(Uid::default),
        consumed_capacity: device
            .capacity
            .iter()
            .zip(amounts)
            .map(|((name, capacity), amount)| (capacity.published_name(driver, name), amount))
            .collect(),
        skip_node_operations: listing.slice.skip_node_operations.clone(),
        extra: None,
    }
}

/// The classes' entries in order of first use, then the claim's own. `chosen` has one ask per request.
fn config(problem: &Problem, spec: &ClaimSpec, chosen: &[&Ask]) -> Vec<AllocatedConfig> {
    let is_listed = |ask: &Ask, names: &[Name]| {
        names.contains(&ask.screen.alternative.name) || names.contains(&problem.needs[ask.need].request.name)
    };
    let entry = |source, names: &[Name], opaque: &Opaque| {
        let covers_all = chosen.iter().all(|ask| is_listed(ask, names));
        AllocatedConfig {
            source,
            requests: if covers_all { Vec::new() } else { names.to_vec() },
            opaque: opaque.clone(),
        }
    };
    let mut config = Vec::new();
    let mut seen = BTreeSet::new();
    for class in chosen.iter().map(|ask| ask.screen.class) {
        if !class.config.is_empty() && seen.insert(&class.name) {
            let users = chosen.iter().filter(|ask| ask.screen.class.name == class.name);
            let names: Vec<_> = users.map(|ask| ask.screen.alternative.name.clone()).collect();
            config.extend(class.config.iter().map(|opaque| entry(ConfigSource::FromClass, &names, opaque)));
        }
    }
    for ClaimConfig { requests, opaque } in &spec.config {
        if requests.is_empty() || chosen.iter().any(|ask| is_listed(ask, requests)) {
            config.push(entry(ConfigSource::FromClaim, requests, opaque));
        }
    }
    config
}

/// Where all of these devices can be used.
fn node_selector(problem: &Problem, picks: &[Pick]) -> Result<Option<NodeSelector>, ClaimError> {
    let reach = |pick: &Pick| {
        let listing = problem.listing(pick.offer);
        listing.slice.reach_of(listing.device)
    };
    let is_local =
        |p: &Pick| matches!(reach(p), Reach::Node(_)) || problem.listing(p.offer).device.binds_to_node;
    if picks.iter().any(is_local) {
        return Ok(Some(NodeSelector::only(&problem.view.node.name)));
    }
    let mut joint = NodeSelectorTerm::default();
    for pick in picks {
        let Reach::Selector(selector) = reach(pick) else { continue };
        let [term] = &selector.node_selector_terms[..] else {
            let flaw = Flaw::MalformedNodeSelector(problem.listing(pick.offer).id());
            return Err(problem.error(&problem.asks[pick.ask], flaw.into()));
        };
        add_new(&mut joint.match_expressions, &term.match_expressions);
        add_new(&mut joint.match_fields, &term.match_fields);
    }
    Ok((joint != NodeSelectorTerm::default()).then(|| NodeSelector { node_selector_terms: vec![joint] }))
}

fn add_new(to: &mut Vec<Requirement>, from: &[Requirement]) {
    fn meaning(r: &Requirement) -> impl PartialEq {
        (&r.key, r.operator, r.values.iter().collect::<BTreeSet<_>>())
    }
    for requirement in from {
        if !to.iter().any(|known| meaning(known) == meaning(requirement)) {
            to.push(requirement.clone());
        }
    }
}
