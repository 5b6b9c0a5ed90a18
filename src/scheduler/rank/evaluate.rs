//! The verdict on one node for one pod: filters, the search for devices, the NUMA zone and the scores.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use crate::{
    allocator::Budget,
    claims::{Grant, Needs},
    fragmentation::Waste,
    ledger::NodeView,
    model::{
        Allocation, CPU, ClaimSpec, ClassName, Device, Layout, MEMORY, NUMA_NODE, Node, NodeRequirements,
        Resources, Scalar, Slice,
    },
    scheduler::{
        CacheKey, CachedSearch, CachedVerdicts, Candidate, Checks, ClassUsage, ClassWithPod, DeviceSummary,
        Filters, NodeClass, NodeInfo, NodeWithPod, Query, Refusal, RefusalReason, Scorer, Signer, Snapshot,
        TOPOLOGY_INVALID, TOPOLOGY_MISMATCH, UseDigest, backed_classes, choices, digest, has_resources,
        node::{device_load, zones},
        reachable, rounded,
        score::{fragmentation, load, numa},
        stock_after,
    },
    selector::SelectorSet,
};

/// Once so many searches of one call have run out of budget, the nodes that are left wait for the next.
const MAX_UNDECIDED: usize = 32;
const MAX_SEARCHES: usize = 8192;
/// The zone of a device that says it has none. Asked for, it admits only devices without a zone.
const NO_ZONE: i64 = -1;

/// Judges nodes for one pod.
pub(crate) struct Evaluator<'a> {
    snapshot: &'a Snapshot,
    needs: &'a Needs,
    query: Query<'a>,
    /// The local ones.
    pub filters: Filters,
    plain: bool,
    signer: Signer<'a>,
    /// Those that the pod could ask for, and those that have a reserve.
    classes: Vec<(ClassName, SelectorSet)>,
    undecided: usize,
    /// How many more searches may have the full budget.
    pub thorough: usize,
}

impl<'a> Evaluator<'a> {
    /// `plain` says that the pod has [`plain_specs`].
    pub fn new(snapshot: &'a Snapshot, needs: &'a Needs, query: Query<'a>, plain: bool) -> Self {
        let Scorer { config, selectors, .. } = snapshot.scorer();
        let all_classes = snapshot.ledger().classes();
        let specs = needs.specs();
        let mut names: BTreeSet<_> =
            specs.flat_map(ClaimSpec::alternatives).map(|a| a.class.clone()).collect();
        let anywhere = NodeView { classes: all_classes.clone(), ..NodeView::default() };
        names.extend(backed_classes(needs, &anywhere));
        names.extend(config.proportional.iter().map(|reserve| reserve.class.clone()));
        let with_selectors = |name: &ClassName| (name.clone(), snapshot.selector_set(name, &[]));
        Self {
            snapshot,
            needs,
            query,
            filters: Filters::local(&needs.pod, snapshot.ledger(), query.checks),
            plain,
            signer: Signer::new(needs, &names, all_classes, selectors),
            classes: names.iter().map(with_selectors).collect(),
            undecided: 0,
            thorough: 0,
        }
    }

    /// [`Self::judge`], unless the cache has the verdict on this state of the node.
    pub fn verdict(&mut self, info: &NodeInfo, cached: &mut CachedVerdicts) -> Result<Candidate, Refusal> {
        if let Some(verdict) = cached.get(info) {
            return verdict.clone();
        }
        let verdict = self.judge(info, cached);
        // A later call may have more budget left.
        if !verdict.as_ref().is_err_and(|refusal| refusal.reason == RefusalReason::UNDECIDED) {
            cached.set(info, verdict.clone());
        }
        verdict
    }

    /// The key of the pod's verdicts, given its [`plain_specs`](crate::scheduler::plain_specs).
    pub fn cache_key(&self, specs: Vec<Arc<ClaimSpec>>) -> CacheKey {
        CacheKey {
            requirements: self.needs.pod.requirements().clone(),
            specs,
            filters: self.filters.clone(),
            binding: self.query.binding,
        }
    }

    /// Equal for pods that give each node the same [class](Self::class_of).
    pub fn way_of_looking(&self) -> u64 {
        let NodeRequirements { node_selector, node_affinity, tolerations, ports, features, .. } =
            &**self.needs.pod.requirements();
        digest((self.signer.id, &self.filters, node_selector, node_affinity, tolerations, ports, features))
    }

    /// None if a filter refuses the node, however little the pod asks for.
    pub(super) fn class_of(&mut self, info: &NodeInfo) -> Option<NodeClass> {
        let pod = &self.needs.pod;
        self.filters.check_but_requests(pod, info).ok()?;
        let Node { name, allocatable, implied, .. } = &*info.node;
        let from_plugins: Vec<_> = info.device_resources().iter().map(|it| (it, info.free(it))).collect();
        let claimable = info.view().map(|view| self.fit_signature(info, view));
        let pools = info.view().into_iter().flat_map(|view| &view.pools).map(|view| &view.pool);
        // The pods of a group can use up a pool that spans nodes, and NUMA zones are not compared.
        let spanning: Vec<_> = pools.filter(|pool| pool.spans_nodes()).map(|pool| &pool.id).collect();
        let apart = (spanning, info.topology.as_ref().map(|_| name));
        let stock = self.snapshot.stock(info).map(|stock| stock.digest);
        let load = (allocatable, info.all_requested(), info.pods().len());
        Some(NodeClass {
            devices: digest((claimable, from_plugins, implied)),
            free_cpu: if *implied { u64::MAX } else { info.free(CPU) },
            rest: digest((load, stock, info.node.discourages(&pod.requirements().tolerations), apart)),
        })
    }

    /// Whether the node has too few devices for the pod, for a reason that other pods' leaving might end.
    pub(super) fn lacks_devices(&mut self, info: &NodeInfo, cached: &mut CachedVerdicts) -> bool {
        let requests = &self.needs.pod.requirements().requests;
        if info.device_resources().iter().any(|name| requests.get(name) > info.free(name)) {
            return true;
        }
        let Some(view) = info.view().filter(|_| !self.classes.is_empty()) else { return false };
        let signature = self.signature(info, view);
        self.search(view, signature, None, cached).is_err_and(RefusalReason::is_lack_of_room)
    }

    /// For a single node, whose state no cache has. A search that the quick budget leaves open gets the full one.
    pub fn judge_thoroughly(&mut self, info: &NodeInfo) -> Result<Candidate, Refusal> {
        let cached = &mut CachedVerdicts::default();
        match self.judge(info, cached) {
            Err(refusal) if refusal.reason == RefusalReason::UNDECIDED => {
                self.thorough = 1;
                self.judge(info, cached)
            }
            verdict => verdict,
        }
    }

    /// Equal for nodes whose devices are the same to this pod.
    pub fn signature(&mut self, info: &NodeInfo, view: &NodeView) -> u64 {
        let own = self.fit_signature(info, view);
        self.snapshot.stock(info).map_or(own, |stock| digest((own, stock.digest)))
    }

    /// Equal for nodes on which the pod's devices fit alike, however they score.
    pub fn fit_signature(&mut self, info: &NodeInfo, view: &NodeView) -> u64 {
        let selectors = &self.snapshot.scorer.selectors;
        self.signer.signature(view, info.digests(view, selectors), &self.classes, self.plain)
    }

    /// What ending each use of the node's devices would do for this pod.
    pub fn use_digests<'v>(&self, info: &NodeInfo, view: &'v NodeView) -> Vec<UseDigest<'v>> {
        self.signer.uses(view, info.digests(view, &self.snapshot.scorer.selectors), &self.classes)
    }

    /// Takes the node through the local filters, the search for devices, the NUMA zones, the reserve and the scores.
    pub fn judge(&mut self, info: &NodeInfo, cached: &mut CachedVerdicts) -> Result<Candidate, Refusal> {
        let pod = &**self.needs.pod.requirements();
        let config = &self.snapshot.scorer.config;
        self.filters.check(&self.needs.pod, info)?;
        let invalid = |fault| {
            Refusal::new(TOPOLOGY_INVALID, format!("The node's NodeResourceTopology is malformed: {fault}"))
        };
        let layout = info.layout().transpose().map_err(invalid)?;
        let (devices, zone) =
            self.place(info, layout.as_ref().filter(|layout| layout.single_zone), cached)?;
        let mut requests = Cow::Borrowed(&pod.requests);
        if devices.node_load.nonzero().next().is_some() && !info.node.implied {
            requests.to_mut().add(&devices.node_load);
            has_resources(&requests, info)?;
        }
        let share = NodeWithPod { info, requests: &requests, classes: &devices.classes };
        load::keeps_reserve(config, &share)?;
        let load = load::score(config, &[share], &pod.requests);
        let waste = self.waste(info, &devices, &requests);
        let room = devices.classes.iter().filter(|usage| usage.asked && usage.added > 0.0);
        Ok(Candidate {
            node: info.node.name.clone(),
            is_discouraged: self.query.checks == Checks::All && info.discourages(&pod.tolerations),
            preference: devices.preference,
            misaligned: layout
                .as_ref()
                .zip(zone)
                .is_some_and(|(it, zone)| zones::is_misaligned(pod, it, zone)),
            load: waste.map_or(load, |added| fragmentation::score(added, load)),
            topology: numa::score(config, pod, layout.as_ref()),
            zone,
            spare: room.map(|it| rounded((it.usage.total - it.usage.used) / it.added) as u32).min(),
            ..Candidate::default()
        })
    }

    /// How much more the node wastes with the pod, if it fits and the strategy goes by that.
    pub fn added_waste(&mut self, info: &NodeInfo) -> Option<Waste> {
        let layout = info.layout().and_then(Result::ok).filter(|layout| layout.single_zone);
        let (devices, _) = self.place(info, layout.as_ref(), &mut CachedVerdicts::default()).ok()?;
        let mut requests = self.needs.pod.requirements().requests.clone();
        requests.add(&devices.node_load);
        self.waste(info, &devices, &requests)
    }

    fn waste(&self, info: &NodeInfo, devices: &DeviceSummary, requests: &Resources) -> Option<Waste> {
        let prices = self.snapshot.prices()?;
        let mix = self.snapshot.mix()?;
        let claimable = &self.snapshot.stock(info)?.stock;
        let after =
            &devices.stock.as_ref().unwrap_or(claimable).with_plugins(mix, info.plugin_devices(requests));
        let allocatable = [CPU, MEMORY].map(|name| info.allocatable(name));
        let present = info.waste(|| {
            let nothing = &Resources::default();
            let before = claimable.with_plugins(mix, info.plugin_devices(nothing));
            prices.waste(&before, info.room(nothing), allocatable)
        });
        let added = prices.waste(after, info.room(requests), allocatable) - present;
        Some(prices.discounted(added, after))
    }

    /// Finds the devices, and on a node that is held to one zone, the zone.
    fn place(
        &mut self,
        info: &NodeInfo,
        strict: Option<&Layout>,
        cached: &mut CachedVerdicts,
    ) -> Result<(Arc<DeviceSummary>, Option<i64>), Refusal> {
        let pod = &**self.needs.pod.requirements();
        let aligns = |zone| strict.is_none_or(|layout| zones::align(pod, layout, zone).is_some());
        let unaligned = || {
            Refusal::new(TOPOLOGY_MISMATCH, "No single NUMA zone has the resources that the pod requests.")
        };
        let in_no_zone = |devices| if aligns(None) { Ok((devices, None)) } else { Err(unaligned()) };
        let has_claims = !self.needs.entries.is_empty();
        let view = match info.view() {
            None if has_claims => return Err(RefusalReason::NO_SUCH_NODE.into()),
            Some(view) if has_claims || !self.classes.is_empty() => view,
            _ => return in_no_zone(Arc::default()),
        };
        let signature = self.signature(info, view);
        let short = |reason| Refusal::undiagnosed(reason, signature);
        let anywhere = self.search(view, signature, None, cached).map_err(short)?;
        let Some(layout) = strict.filter(|_| has_zoned_devices(view)) else { return in_no_zone(anywhere) };
        let given = given_zones(self.needs, view);
        if !anywhere.fresh && given.is_empty() {
            return in_no_zone(anywhere);
        }
        let zones = layout.zones.iter().map(|zone| zone.id).filter(|id| aligns(Some(*id)));
        let zones = zones
            .chain(aligns(None).then_some(NO_ZONE))
            .filter(|id| given.iter().all(|zones| zones.contains(id)));
        let outcomes: Vec<_> =
            zones.map(|zone| (self.search(view, signature, Some(zone), cached), zone)).collect();
        let found = outcomes.iter().filter_map(|(outcome, zone)| Some((outcome.clone().ok()?, Some(*zone))));
        let is_misaligned =
            |zone: &Option<i64>| zone.is_some_and(|zone| zones::is_misaligned(pod, layout, zone));
        found.min_by_key(|(devices, zone)| (devices.preference, is_misaligned(zone))).ok_or_else(|| {
            if outcomes.iter().any(|(outcome, _)| matches!(outcome, Err(RefusalReason::UNDECIDED))) {
                return RefusalReason::UNDECIDED.into();
            }
            Refusal::new(
                TOPOLOGY_MISMATCH,
                "No single NUMA zone has both the devices and the resources that the pod requests.",
            )
        })
    }

    fn search(
        &mut self,
        view: &NodeView,
        signature: u64,
        zone: Option<i64>,
        cached: &mut CachedVerdicts,
    ) -> Result<Arc<DeviceSummary>, RefusalReason> {
        let known = cached.searches.get(&(signature, zone));
        let again = self.thorough > 0
            && known.is_some_and(|s| !s.thorough && matches!(s.outcome, Err(RefusalReason::UNDECIDED)));
        match known {
            Some(search) if !again => return search.outcome.clone(),
            _ if self.query.is_stopped() => return Err(RefusalReason::UNDECIDED),
            None if self.undecided >= if self.query.quick { 1 } else { MAX_UNDECIDED } => {
                return Err(RefusalReason::UNDECIDED);
            }
            _ => self.thorough -= usize::from(again),
        }
        let budget = if again { Budget::FULL } else { Budget::QUICK };
        let outcome = match self.snapshot.fit(self.needs, view, zone, self.query.binding, budget) {
            Ok(grants) => Ok(Arc::new(self.summarize(view, &grants))),
            Err(misfit) => Err(RefusalReason::Devices(misfit.verdict, misfit.cause.reason)),
        };
        self.undecided += usize::from(matches!(outcome, Err(RefusalReason::UNDECIDED)));
        if cached.searches.len() >= MAX_SEARCHES {
            cached.searches.clear();
        }
        cached.searches.insert((signature, zone), CachedSearch { outcome: outcome.clone(), thorough: again });
        outcome
    }

    fn summarize(&self, view: &NodeView, grants: &[Grant]) -> DeviceSummary {
        let (preference, asked) = choices(self.needs, view, grants);
        let selectors = &self.snapshot.scorer.selectors;
        let mut after = view.clone();
        after.forget(|u| grants.iter().any(|grant| grant.fresh && grant.claim == u.holder));
        let before = after.clone();
        grants.iter().filter(|it| it.fresh).for_each(|it| after.assume(&it.claim, &it.allocation));
        let usage = |(class, selector_set): &(ClassName, SelectorSet)| {
            let usage = ClassUsage::of(&after, selector_set);
            let allocations = grants.iter().map(|grant| &*grant.allocation);
            ClassWithPod {
                class: class.clone(),
                usage,
                added: usage.used - ClassUsage::of(&before, selector_set).used,
                asked: asked.contains(class),
                touched: allocated(view, allocations)
                    .any(|(slice, index, _)| selector_set.passes(slice, index) == Some(true)),
            }
        };
        DeviceSummary {
            preference,
            classes: self.classes.iter().map(usage).collect(),
            fresh: grants.iter().any(|grant| grant.fresh),
            stock: self.snapshot.mix().map(|mix| stock_after(mix, &before, self.needs, grants, selectors)),
            node_load: device_load::of(self.needs, view, grants.iter().map(|it| (&it.claim, &it.allocation))),
        }
    }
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

fn has_zoned_devices(view: &NodeView) -> bool {
    let mut devices = view.pools.iter().flat_map(|pool| reachable(pool, &view.node));
    devices.any(|(slice, _, device)| device.attribute(&slice.pool.driver, NUMA_NODE).is_some())
}

/// The zones of each device that the pod's claims already have here, if it states any.
fn given_zones(needs: &Needs, view: &NodeView) -> Vec<Vec<i64>> {
    let allocations = needs.entries.iter().filter_map(|need| need.allocation().map(Arc::as_ref));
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
