//! The verdict on one node, and the cache of such verdicts.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Candidate, Checks, Filter, Fleet, Ground, Refusal, Stamp, Subject, filter,
    load::{self, ClassUse, Share},
    signature::Lens,
    site::Site,
    stock::{Stock, reachable},
    topology,
};
use crate::{
    allocator::{Budget, Options},
    ledger::NodeView,
    model::*,
    plan::{self, Grant, backing_class},
    selector::Sieve,
};

/// Once so many searches of one call have run out of budget, the nodes that are left wait for the next.
const MAX_UNDECIDED: usize = 32;
const MAX_SEARCHES: usize = 8192;
/// The zone of a device that says it has none. Asked for, it admits only devices without a zone.
const NO_ZONE: i64 = -1;

/// All of a call that a verdict depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Question {
    pub footprint: Arc<Footprint>,
    pub specs: Vec<Arc<ClaimSpec>>,
    pub checks: Checks,
    pub binding: bool,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    /// By slot. One holds while its stamp is the node's.
    verdicts: Vec<Option<(Stamp, Result<Candidate, Refusal>)>>,
    /// By signature and zone.
    searches: HashMap<(u64, Option<i64>), Search>,
}

#[derive(Debug)]
struct Search {
    outcome: Result<Arc<Devices>, Ground>,
    /// It had the full budget.
    thorough: bool,
}

/// What a successful search says of every node with the same signature.
#[derive(Debug, Default)]
pub(super) struct Devices {
    preference: u32,
    classes: Vec<ClassUse>,
    /// Some devices were chosen, not found in a claim.
    fresh: bool,
}

/// Judges nodes for one pod.
pub(super) struct Assessor<'a> {
    fleet: &'a Fleet,
    subject: &'a Subject,
    checks: Checks,
    binding: bool,
    plain: bool,
    lens: Lens<'a>,
    /// Those that the pod could ask for, and those that have a reserve.
    classes: Vec<(ClassName, Sieve)>,
    undecided: usize,
    /// How many more searches may have the full budget.
    pub thorough: usize,
}

impl<'a> Assessor<'a> {
    pub fn new(fleet: &'a Fleet, subject: &'a Subject, checks: Checks, binding: bool) -> Self {
        let specs = subject.needs.entries.iter().filter_map(|need| need.spec()?.ok());
        let mut names: BTreeSet<_> =
            specs.flat_map(ClaimSpec::alternatives).map(|a| a.class.clone()).collect();
        let anywhere = NodeView { classes: fleet.classes.clone(), ..NodeView::default() };
        names.extend(backed_classes(subject, &anywhere));
        names.extend(fleet.config.proportional.iter().map(|reserve| reserve.class.clone()));
        let sieve = |name: ClassName| {
            let sieve = Sieve::new(fleet.classes.get(&name), &[], &fleet.selectors);
            (name, sieve)
        };
        Self {
            fleet,
            subject,
            checks,
            binding,
            plain: subject.plain_specs().is_some(),
            lens: Lens::new(&subject.needs, &fleet.classes, &fleet.selectors),
            classes: names.into_iter().map(sieve).collect(),
            undecided: 0,
            thorough: 0,
        }
    }

    pub fn verdict(
        &mut self,
        name: &NodeName,
        site: &Site,
        answers: &mut Answers,
    ) -> Result<Candidate, Refusal> {
        if let Some(Some((_, verdict))) =
            answers.verdicts.get(site.slot).filter(|v| matches!(v, Some((at, _)) if *at == site.changed))
        {
            return verdict.clone();
        }
        let verdict = self.judge(name, site, answers);
        // A later call may have more budget left.
        if !verdict.as_ref().is_err_and(|refusal| refusal.ground == Ground::UNDECIDED) {
            if answers.verdicts.len() <= site.slot {
                answers.verdicts.resize(site.slot + 1, None);
            }
            answers.verdicts[site.slot] = Some((site.changed, verdict.clone()));
        }
        verdict
    }

    fn judge(&mut self, name: &NodeName, site: &Site, answers: &mut Answers) -> Result<Candidate, Refusal> {
        let (pod, config) = (&*self.subject.workload.footprint, &self.fleet.config);
        if self.checks != Checks::Ours {
            let host = site.host.as_ref().ok_or(Ground::NO_SUCH_NODE)?;
            filter::suits(pod, host)?;
            if self.checks == Checks::All {
                filter::has_room(pod, host, site)?;
            }
        }
        let invalid = |fault| {
            Refusal::by(
                Filter::TopologyInvalid,
                format!("The node's NodeResourceTopology is malformed: {fault}"),
            )
        };
        let layout = site.layout().transpose().map_err(invalid)?;
        let (devices, zone) =
            self.place(site, layout.as_ref().filter(|layout| layout.single_zone), answers)?;
        let share = Share { site, requests: &pod.requests, classes: &devices.classes };
        load::keeps_reserve(config, &share)?;
        let room = devices.classes.iter().filter(|usage| usage.asked && usage.added > 0.0);
        Ok(Candidate {
            node: name.clone(),
            preference: devices.preference,
            load: load::score(config, &[share], &pod.requests),
            topology: topology::score(config, pod, layout.as_ref()),
            zone,
            spare: room
                .map(|usage| load::rounded((usage.stock.total - usage.stock.used) / usage.added) as u32)
                .min(),
        })
    }

    /// Finds the devices, and on a node that is held to one zone, the zone.
    fn place(
        &mut self,
        site: &Site,
        strict: Option<&Layout>,
        answers: &mut Answers,
    ) -> Result<(Arc<Devices>, Option<i64>), Refusal> {
        let pod = &*self.subject.workload.footprint;
        let aligns = |zone| strict.is_none_or(|layout| topology::align(pod, layout, zone).is_some());
        let unaligned = || {
            Refusal::by(
                Filter::TopologyMismatch,
                "No single NUMA zone has the resources that the pod requests.",
            )
        };
        let has_claims = !self.subject.needs.entries.is_empty();
        let view = match site.view() {
            None if has_claims => return Err(Ground::NO_SUCH_NODE.into()),
            Some(view) if has_claims || !self.classes.is_empty() => view,
            _ => return if aligns(None) { Ok((Arc::default(), None)) } else { Err(unaligned()) },
        };
        let marks = site.marks(view, &self.fleet.selectors);
        let signature = self.lens.signature(view, marks, &self.classes, self.plain);
        let short = |ground| Refusal::undiagnosed(ground, signature);
        let anywhere = self.search(view, signature, None, answers).map_err(short)?;
        let Some(layout) = strict.filter(|_| marks.zoned) else {
            return if aligns(None) { Ok((anywhere, None)) } else { Err(unaligned()) };
        };
        let given = given_zones(self.subject, view);
        if !anywhere.fresh && given.is_empty() {
            return if aligns(None) { Ok((anywhere, None)) } else { Err(unaligned()) };
        }
        let zones = layout.zones.iter().map(|zone| zone.id).filter(|id| aligns(Some(*id)));
        let zones = zones
            .chain(aligns(None).then_some(NO_ZONE))
            .filter(|id| given.iter().all(|zones| zones.contains(id)));
        let outcomes: Vec<_> =
            zones.map(|zone| (self.search(view, signature, Some(zone), answers), zone)).collect();
        let found = outcomes.iter().filter_map(|(outcome, zone)| Some((outcome.clone().ok()?, Some(*zone))));
        found.min_by_key(|(devices, _)| devices.preference).ok_or_else(|| {
            if outcomes.iter().any(|(outcome, _)| matches!(outcome, Err(Ground::UNDECIDED))) {
                return Ground::UNDECIDED.into();
            }
            Refusal::by(
                Filter::TopologyMismatch,
                "No single NUMA zone has both the devices and the resources that the pod requests.",
            )
        })
    }

    fn search(
        &mut self,
        view: &NodeView,
        signature: u64,
        zone: Option<i64>,
        answers: &mut Answers,
    ) -> Result<Arc<Devices>, Ground> {
        let known = answers.searches.get(&(signature, zone));
        let again = self.thorough > 0
            && known.is_some_and(|s| !s.thorough && matches!(s.outcome, Err(Ground::UNDECIDED)));
        match known {
            Some(search) if !again => return search.outcome.clone(),
            None if self.undecided >= MAX_UNDECIDED => return Err(Ground::UNDECIDED),
            _ => self.thorough -= usize::from(again),
        }
        let outcome = match self.fit(view, zone, if again { Budget::FULL } else { Budget::QUICK }) {
            Ok(grants) => Ok(Arc::new(self.summarize(view, &grants))),
            Err(misfit) => Err(Ground::Devices(misfit.verdict, misfit.cause.reason)),
        };
        self.undecided += usize::from(matches!(outcome, Err(Ground::UNDECIDED)));
        if answers.searches.len() >= MAX_SEARCHES {
            answers.searches.clear();
        }
        answers.searches.insert((signature, zone), Search { outcome: outcome.clone(), thorough: again });
        outcome
    }

    pub fn fit(
        &self,
        view: &NodeView,
        zone: Option<i64>,
        budget: Budget,
    ) -> Result<Vec<Grant>, plan::Misfit> {
        let options = Options { placement: self.fleet.placement, binding: self.binding, zone, budget };
        plan::fit(&self.subject.needs, view, options, &self.fleet.selectors)
    }

    fn summarize(&self, view: &NodeView, grants: &[Grant]) -> Devices {
        let (preference, asked) = choices(self.subject, view, grants);
        let mut after = view.clone();
        after.forget(|u| grants.iter().any(|grant| grant.fresh && grant.claim == u.holder));
        let before = after.clone();
        grants
            .iter()
            .filter(|grant| grant.fresh)
            .for_each(|grant| after.assume(&grant.claim, &grant.allocation));
        let usage = |(class, sieve): &(ClassName, Sieve)| {
            let stock = Stock::of(&after, sieve);
            let allocations = grants.iter().map(|grant| &*grant.allocation);
            ClassUse {
                class: class.clone(),
                stock,
                added: stock.used - Stock::of(&before, sieve).used,
                asked: asked.contains(class),
                touched: allocated(view, allocations)
                    .any(|(slice, index, _)| sieve.passes(slice, index) == Some(true)),
            }
        };
        Devices {
            preference,
            classes: self.classes.iter().map(usage).collect(),
            fresh: grants.iter().any(|grant| grant.fresh),
        }
    }
}

fn backed_classes<'a>(subject: &'a Subject, view: &'a NodeView) -> impl Iterator<Item = ClassName> {
    let extended =
        subject.workload.footprint.requests.nonzero().filter(|(name, _)| is_extended_resource(name));
    extended.filter_map(|(name, _)| backing_class(name, view))
}

/// How many `firstAvailable` alternatives were passed over, and the classes through which requests are met.
pub(super) fn choices(subject: &Subject, view: &NodeView, grants: &[Grant]) -> (u32, BTreeSet<ClassName>) {
    let (mut passed_over, mut classes) = (0, backed_classes(subject, view).collect::<BTreeSet<_>>());
    for grant in grants {
        let spec = subject
            .needs
            .entries
            .iter()
            .find(|need| need.key == grant.claim)
            .and_then(|need| need.spec()?.ok());
        let is_chosen =
            |a: &Alternative| grant.allocation.results().iter().any(|result| result.request == a.name);
        for request in spec.iter().flat_map(|spec| &spec.requests) {
            if let Some((position, chosen)) = (0..).zip(&request.alternatives).find(|(_, a)| is_chosen(a)) {
                passed_over += position;
                classes.insert(chosen.class.clone());
            }
        }
    }
    (passed_over, classes)
}

/// The node's devices that these allocations name.
fn allocated<'a>(
    view: &'a NodeView,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> impl Iterator<Item = (&'a Slice, usize, &'a Device)> {
    let named: BTreeSet<_> =
        allocations.flat_map(Allocation::results).map(|r| (&r.driver, &r.pool, &r.device)).collect();
    let devices = view.pools.iter().flat_map(|pool| reachable(pool, &view.node));
    devices.filter(move |(slice, _, device)| {
        named.contains(&(&slice.pool.driver, &slice.pool.name, &device.name))
    })
}

/// The zones of each device that the pod's claims already have here, if it states any.
fn given_zones(subject: &Subject, view: &NodeView) -> Vec<Vec<i64>> {
    let allocations = subject.needs.entries.iter().filter_map(|need| need.allocation().map(Arc::as_ref));
    let zones = |(slice, _, device): (&Slice, usize, &Device)| {
        let values = device.attribute(&slice.pool.driver, NUMA_NODE)?.values().iter();
        let ids: Vec<_> = values
            .filter_map(|value| if let Scalar::Int(id @ 0..) = value { Some(*id) } else { None })
            .collect();
        (!ids.is_empty()).then_some(ids)
    };
    allocated(view, allocations.filter(|allocation| allocation.admits(&view.node)))
        .filter_map(zones)
        .collect()
}
