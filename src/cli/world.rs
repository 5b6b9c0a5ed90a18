//! A cluster at one moment, held in the controller's own ledger and fleet.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{options::Tuning, page};
use crate::{
    allocator::{Options, Placement},
    input,
    ledger::{Ledger, Object},
    model::*,
    plan::{self, Grant, Misfit, Needs},
    scoring::{Fact, Fleet, Subject},
    selector::Selectors,
};

pub struct World {
    pub ledger: Ledger,
    pub fleet: Fleet,
    /// Every pod, in the order of reading. The ledger keeps only those that may need devices.
    pub pods: Vec<Arc<Pod>>,
    workloads: BTreeMap<PodKey, Arc<Workload>>,
    pub selectors: Arc<Selectors>,
    placement: Placement,
}

/// The order in which pods are served. One that has no creation time is yet to be created.
pub fn turn(pod: &Pod) -> impl Ord + use<> {
    (std::cmp::Reverse(pod.priority), pod.created == Timestamp::default(), pod.created)
}

/// Whether the pod is on a node, with every claim allocated and reserved.
pub fn is_served(needs: &Needs) -> bool {
    let reserved = |claim: &Arc<Claim>| claim.allocation.is_some() && claim.is_reserved_for(&needs.pod);
    needs.pod.node.is_some() && needs.entries.iter().all(|need| need.claim().is_some_and(reserved))
}

impl World {
    pub fn new(tuning: &Tuning) -> Result<Self> {
        let (selectors, placement) = (Arc::<Selectors>::default(), tuning.placement.get());
        Ok(Self {
            ledger: Ledger::default(),
            fleet: Fleet::new(tuning.config()?, placement, selectors.clone()),
            pods: Vec::new(),
            workloads: BTreeMap::new(),
            selectors,
            placement,
        })
    }

    pub fn from_files(paths: &[PathBuf], namespace: Option<&str>, tuning: &Tuning) -> Result<Self> {
        let mut world = Self::new(tuning)?;
        let spinner = page::progress("Reading files");
        let contents = input::read(paths, namespace.unwrap_or("default"))?;
        contents.objects.into_iter().for_each(|object| world.add(object));
        contents.facts.into_iter().for_each(|fact| world.add_fact(fact));
        drop(spinner);
        contents.warnings.iter().for_each(|warning| page::complain("warning", warning));
        world.settle();
        Ok(world)
    }

    pub fn add(&mut self, object: Object) {
        if let Object::Pod(pod) = &object {
            self.pods.push(Arc::new(pod.clone()));
        }
        self.ledger.apply(object);
    }

    pub fn add_fact(&mut self, fact: Fact) {
        if let Fact::Workload(workload) = &fact {
            self.workloads.insert(workload.key.clone(), workload.clone());
        }
        self.fleet.apply(fact);
    }

    /// Brings the overlaps and the fleet up to date with the ledger.
    pub fn settle(&mut self) {
        self.ledger.take_effects();
        self.fleet.sync(&self.ledger);
    }

    pub fn subject(&self, pod: &Arc<Pod>) -> Subject {
        Subject::new(&self.ledger, pod, self.workloads.get(&pod.key).cloned().unwrap_or_default())
    }

    /// Tries the pod's claims on one node, to which no filter applies.
    pub fn fit(&self, subject: &Subject, node: &NodeName, zone: Option<i64>) -> Result<Vec<Grant>, Misfit> {
        let missing = || Cause::new(Reason::NodeNotFound, format!("There is no Node named {node}."));
        let view = self.ledger.view(self.ledger.node(node).ok_or_else(missing)?);
        let binding = subject.needs.pod.node.is_none();
        let options = Options { placement: self.placement, binding, zone, ..Options::default() };
        let grants = plan::fit(&subject.needs, &view, options, &self.selectors)?;
        let mut ungranted =
            subject.needs.entries.iter().filter(|need| grants.iter().all(|g| g.claim != need.key));
        match ungranted.find_map(|need| Some((need.controller()?, &need.key.name))) {
            None => Ok(grants),
            Some((driver, claim)) => {
                let message = format!("Driver {driver} has yet to allocate ResourceClaim {claim}.");
                Err(Cause::new(Reason::WaitingForDriver, message).into())
            }
        }
    }

    /// Stores what the controller would write, so that later pods see it.
    pub fn commit(&mut self, subject: &Subject, grants: &mut [Grant]) {
        let pod = &subject.needs.pod;
        for grant in grants {
            let stored = self.ledger.claim(&grant.claim).map(|claim| Claim::clone(claim));
            let mut claim = stored.unwrap_or_else(|| Claim::new(grant.claim.clone(), Ok(Arc::default())));
            if grant.fresh {
                let results = &mut Arc::make_mut(&mut grant.allocation).devices.results;
                for id in results.iter_mut().filter_map(|result| result.share_id.as_mut()) {
                    *id = uuid::Uuid::new_v4().to_string().as_str().into();
                }
                claim.allocation = Some(grant.allocation.clone());
                claim.reserved_for.clear();
            }
            if !claim.is_reserved_for(pod) {
                claim.reserved_for.push(Consumer::pod(pod));
            }
            self.ledger.apply(Object::Claim(claim));
        }
    }
}
