//! The state, fed by hand.

mod fences;
mod pod_groups;
mod turns;

use std::time::Duration;

use super::*;
use crate::{
    allocator::Budget,
    model::{
        AllocatedDevices, Allocation, Alternative, Claim, ClaimKey, ClaimSpec, Class, Device, DeviceResult,
        Entry, FINALIZER, Kind, Node, Reach, Request, Slice, Source, Timestamp, Write,
    },
    reconcile::Reply,
    selector::Selectors,
};

fn at(seconds: u64) -> Moment {
    Duration::from_secs(seconds)
}

fn claim(version: u64) -> Claim {
    let request = Alternative { name: "gpu".into(), class: "any".into(), ..Alternative::default() };
    let requests = vec![Request { name: "gpu".into(), alternatives: vec![request] }];
    let spec = Arc::new(ClaimSpec { requests, ..ClaimSpec::default() });
    Claim {
        version: Version(version),
        finalizers: vec![FINALIZER.into()],
        ..Claim::new(ClaimKey::new("team", "c"), Ok(spec))
    }
}

fn allocation() -> Arc<Allocation> {
    let result = DeviceResult { device: "gpu-0".into(), ..DeviceResult::default() };
    Arc::new(Allocation {
        devices: AllocatedDevices { results: vec![result], config: Vec::new() },
        ..Allocation::default()
    })
}

fn show(state: &mut State, object: Object, now: Moment) {
    state.observe(Event::Applied(object.into()), now);
}

/// A leader that has taken over a node with one device, and then seen version 1 of a claim.
fn leader() -> State {
    let mut state = State::new(Settings {
        creation: Creation::Always,
        saving: None,
        namespace: "claimant-system".into(),
        binding_timeout: at(60),
        ..Settings::default()
    });
    state.permission.lead_until(Moment::MAX, at(0));
    state.permission.take_over(FenceScope::WithFinalizer);
    state.permission.start_allocating();
    for kind in Kind::FOR_SERVING {
        state.observe(Event::Listing(kind), at(0));
        state.observe(Event::listed(kind, Vec::new(), &state.ledger), at(0));
    }
    let devices = vec![Device { name: "gpu-0".into(), ..Device::default() }];
    for object in [
        Object::Node(Node { name: "node".into(), ..Node::default() }),
        Object::Class(Class { name: "any".into(), ..Class::default() }),
        Object::Slice(Slice { slice_count: 1, reach: Reach::AllNodes, devices, ..Slice::default() }),
        Object::Claim(claim(1)),
    ] {
        show(&mut state, object, at(0));
    }
    state
}
