//! Finds the decisions that must fail because an interchangeable one has.
//!
//! Two things are interchangeable if they have the same *shape*: a list of all that the residual
//! problem knows about them, in which whatever is private to each is numbered afresh. Shapes are
//! compared in full, so two things that differ are never taken for interchangeable.

use super::{partition::Partition, residual::Residual};
use crate::allocator::{
    problem::{AskId, MatchId, NeedId, OfferId, Pick, Units, ValueId, intern},
    state::Decision,
};

pub type Shape = Vec<Units>;

/// Ends a list within a shape.
pub const END: Units = Units::MIN;

/// Numbers things in order of first appearance.
#[derive(Default)]
pub struct Labels(Vec<usize>);

impl Labels {
    pub fn private(&mut self, id: usize) -> Units {
        -1 - intern(&mut self.0, id) as Units
    }

    fn of(&mut self, id: usize, is_private: bool) -> Units {
        if is_private { self.private(id) } else { id as Units }
    }
}

/// Every decision that is as hopeless as `failed`, which is among them.
pub fn images(residual: &Residual, failed: Decision) -> Vec<Decision> {
    let problem = residual.state.problem;
    match failed {
        Decision::Ask(ask) => twin_asks(residual, ask).into_iter().map(Decision::Ask).collect(),
        Decision::Value(of, value) => {
            let values = Devices::new(residual).twin_values(of, value);
            let each = |of| values.iter().map(move |&value| Decision::Value(of, value));
            twin_matches(residual, of).into_iter().flat_map(each).collect()
        }
        Decision::Pick(Pick { ask, offer }) => {
            let offers = Devices::new(residual).twin_offers(problem.offers[offer].device, offer);
            let each = |ask| offers.iter().map(move |&offer| Decision::Pick(Pick { ask, offer }));
            twin_asks(residual, ask).into_iter().flat_map(each).collect()
        }
    }
}

/// The counterparts of an ask in the needs that are like its own, and in the groups like its group.
fn twin_asks(residual: &Residual, ask: AskId) -> Vec<AskId> {
    let state = residual.state;
    let need = state.problem.asks[ask].need;
    let shape = |need| needs_shape(residual, &[need], false).0;
    let own = shape(need);
    let mut twins: Vec<_> = residual.needs.iter().copied().filter(|&other| shape(other) == own).collect();
    if residual.matches.iter().any(|(_, needs)| needs.contains(&need)) {
        let (group, others) = groups_of_same_shape(residual, need);
        let places: Vec<_> = (0..group.needs.len()).filter(|&at| twins.contains(&group.needs[at])).collect();
        twins.extend(others.iter().flat_map(|other| places.iter().map(|&at| other.needs[at])));
    }
    let position = state.asks(need).take_while(|(other, _)| *other != ask).count();
    twins.into_iter().filter_map(|twin| state.asks(twin).nth(position)).map(|(ask, _)| ask).collect()
}

fn twin_matches(residual: &Residual, of: MatchId) -> Vec<MatchId> {
    let Some((_, needs)) = residual.matches.iter().find(|(other, _)| *other == of) else { return vec![of] };
    let (group, others) = groups_of_same_shape(residual, needs[0]);
    let position = group.matches.iter().take_while(|other| **other != of).count();
    others.iter().map(|other| other.matches[position]).chain([of]).collect()
}

/// Needs that unsettled matches tie together.
#[derive(Default)]
struct MatchGroup {
    needs: Vec<NeedId>,
    matches: Vec<MatchId>,
    shape: Shape,
}

/// The group of `need`, and the others of the same shape.
fn groups_of_same_shape(residual: &Residual, need: NeedId) -> (MatchGroup, Vec<MatchGroup>) {
    let mut partition = Partition::new(residual.state.problem.needs.len());
    for (_, needs) in &residual.matches {
        needs.iter().for_each(|&other| partition.join(other, needs[0]));
    }
    let group = |needs: Vec<NeedId>| {
        let (shape, Labels(matches)) = needs_shape(residual, &needs, true);
        MatchGroup { needs, matches, shape }
    };
    let mut groups: Vec<_> = partition.sets(residual.needs.iter().copied()).into_iter().map(group).collect();
    let own = groups.extract_if(.., |group| group.needs.contains(&need)).next().unwrap_or_default();
    groups.retain(|other| other.shape == own.shape);
    (own, groups)
}

fn needs_shape(residual: &Residual, needs: &[NeedId], owns_matches: bool) -> (Shape, Labels) {
    let state = residual.state;
    let mut shape = Shape::new();
    let mut labels = Labels::default();
    for &need in needs {
        let room = state.problem.claim_of(need).room;
        shape.push(if residual.scarce[room] { room as Units } else { END });
        for (ask, open) in state.asks(need) {
            shape.push(open.count as Units);
            shape.extend(open.offers.as_slice().iter().map(|&block| block as Units));
            for &(of, _) in &residual.matches {
                let Some(cover) = state.problem.matches[of].cover(ask) else { continue };
                shape.push(labels.of(of, owns_matches));
                shape.extend(
                    state.live(of, cover).flat_map(|(offer, value)| [offer as Units, value as Units]),
                );
                shape.push(END);
            }
            shape.push(END);
        }
        shape.push(END);
    }
    (shape, labels)
}

/// The residual problem from the side of the devices.
struct Devices<'r> {
    residual: &'r Residual<'r, 'r>,
    /// For each offer, the asks that may take it, and its values under their unsettled matches.
    takers: Vec<Vec<AskId>>,
    values: Vec<Vec<(MatchId, AskId, ValueId)>>,
    /// The devices that are tied to each resource, and those that have each value, in order.
    users: Vec<Vec<usize>>,
    bearers: Vec<Vec<usize>>,
}

impl<'r> Devices<'r> {
    fn new(residual: &'r Residual) -> Self {
        let state = residual.state;
        let problem = residual.state.problem;
        let mut takers = vec![Vec::new(); problem.offers.len()];
        let mut values = vec![Vec::new(); problem.offers.len()];
        for (ask, open) in residual.needs.iter().flat_map(|&need| state.asks(need)) {
            open.offers.ones().for_each(|offer| takers[offer].push(ask));
            for &(of, _) in &residual.matches {
                let pairs =
                    problem.matches[of].cover(ask).into_iter().flat_map(|cover| state.live(of, cover));
                pairs.for_each(|(offer, value)| values[offer].push((of, ask, value)));
            }
        }
        let mut users = vec![Vec::new(); problem.resources.len()];
        let mut bearers = vec![Vec::new(); problem.value_count];
        for offer in residual.offers.ones() {
            let device = problem.offers[offer].device;
            let note = |devices: &mut Vec<usize>| {
                devices.extend((devices.last() != Some(&device)).then_some(device))
            };
            residual.ties(offer).for_each(|resource| note(&mut users[resource]));
            values[offer].iter().for_each(|(_, _, value)| note(&mut bearers[*value]));
        }
        Self { residual, takers, values, users, bearers }
    }

    /// The values whose devices could change places with those of `value`.
    fn twin_values(&self, of: MatchId, value: ValueId) -> Vec<ValueId> {
        let shape = |value: ValueId| {
            let mut labels = Labels::default();
            labels.private(value);
            self.shape(&self.bearers[value], labels)
        };
        let own = shape(value);
        let bearers = &self.bearers[value];
        let is_twin = |&other: &ValueId| {
            self.bearers[other].len() == bearers.len()
                && self.bearers[other].iter().all(|device| bearers.binary_search(device).is_err())
                && shape(other) == own
        };
        let open = self.residual.state.open_values(of).into_iter().flat_map(|values| values.ones());
        open.filter(is_twin).chain([value]).collect()
    }

    /// The counterparts of an offer on the devices that could change places with its own.
    fn twin_offers(&self, device: usize, offer: OfferId) -> Vec<OfferId> {
        let own = self.shape(&[device], Labels::default());
        let position = self.offers_on(device).take_while(|other| *other != offer).count();
        let devices = 0..self.residual.state.problem.inventory.devices.len();
        let counterparts = devices.filter_map(|other| Some((other, self.offers_on(other).nth(position)?)));
        counterparts
            .filter(|(other, _)| self.shape(&[*other], Labels::default()) == own)
            .map(|(_, o)| o)
            .collect()
    }

    fn offers_on(&self, device: usize) -> impl Iterator<Item = OfferId> {
        let offers = &self.residual.state.problem.offers;
        let from = |device| offers.partition_point(|offer| offer.device < device);
        (from(device)..from(device + 1)).filter(|&offer| self.residual.offers[offer])
    }

    /// `devices` is in order.
    fn shape(&self, devices: &[usize], mut value_labels: Labels) -> Shape {
        let is_within = |all: &[usize]| {
            all.len() <= devices.len() && all.iter().all(|d| devices.binary_search(d).is_ok())
        };
        let mut shape = Shape::new();
        let mut labels = Labels::default();
        for &device in devices {
            for offer in self.offers_on(device) {
                let label = |resource: usize| labels.of(resource, is_within(&self.users[resource]));
                describe(self.residual, offer, &mut shape, |resource| self.residual.scarce[resource], label);
                shape.extend(self.takers[offer].iter().map(|&ask| ask as Units).chain([END]));
                for &(of, ask, value) in &self.values[offer] {
                    let label = value_labels.of(value, is_within(&self.bearers[value]));
                    shape.extend([of as Units, ask as Units, label]);
                }
                shape.push(END);
            }
            shape.push(END);
        }
        shape
    }
}

/// Appends what an offer costs of the resources that `count`, and what is left of them.
pub fn describe(
    residual: &Residual,
    offer: OfferId,
    shape: &mut Shape,
    counts: impl Fn(usize) -> bool,
    mut label: impl FnMut(usize) -> Units,
) {
    let offer = &residual.state.problem.offers[offer];
    let remaining = &residual.state.remaining;
    shape.push(offer.exclusive.into());
    for charges in [&offer.charges[..], remaining.unpaid(offer)] {
        for charge in charges.iter().filter(|charge| counts(charge.resource)) {
            shape.extend([label(charge.resource), charge.amount, remaining.left(charge.resource)]);
        }
        shape.push(END);
    }
    for membership in &offer.memberships {
        for group in membership.all.clone() {
            shape.extend([label(group), membership.own.contains(&group).into(), remaining.left(group)]);
        }
        shape.push(END);
    }
    shape.push(END);
}
