//! The model API server of `replay`, with the other objects of a run, and with quotas and a policy that refuse writes.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
};

use claimant::{
    model::{
        Allowance, Amount, ClaimSource, DEVICE_QUOTA_SUFFIX, DisruptionBudget, DisruptionBudgetKey, Kind,
        Labels, Namespace, Node, NodeName, Object, ObjectKey, Operator, Pod, PodKey, Quota, QuotaKey,
        QuotaLimit, Requirement, Spec, Write,
    },
    reconcile::{Event, Reply},
    replay::ApiServer,
};

use crate::hardware::{self, Hardware};

/// The label of the pods that the one PodDisruptionBudget covers.
pub const PROTECTED: &str = "protected";

#[derive(Default)]
pub struct Server {
    /// Its log is never taken, so an event's version is its position, counted from one.
    api: ApiServer,
    pub hardware: BTreeMap<NodeName, Hardware>,
    /// Of the one namespace.
    pub labels: Labels,
    /// How many more evictions the budget allows.
    pub allowance: u32,
    /// How many claims the namespace may have.
    pub quota: Option<usize>,
    /// How many GPUs its claims may ask for. Unlike that, claimant sees this limit.
    pub device_quota: Option<i64>,
    /// An admission policy refuses to allocate for these pods.
    pub unwritable: Vec<PodKey>,
    /// The objects that claimant never writes.
    others: Vec<Object>,
}

impl Deref for Server {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.api
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut ApiServer {
        &mut self.api
    }
}

impl Server {
    pub fn new(nodes: &[&str]) -> Self {
        let hardware = nodes.iter().map(|node| ((*node).into(), Hardware::Whole)).collect();
        Self { hardware, others: hardware::objects(nodes), ..Self::default() }
    }

    /// Creates or replaces an object that claimant never writes.
    pub fn put(&mut self, object: Object) {
        self.others.retain(|other| other.key() != object.key());
        self.log_change(object.clone());
        self.others.push(object);
    }

    /// Deletes such an object.
    pub fn remove(&mut self, key: ObjectKey) {
        self.others.retain(|other| other.key() != key);
        self.log_deletion(key);
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.others.iter().find_map(|object| match object {
            Object::Node(node) if node.name.0 == name => Some(node),
            _ => None,
        })
    }

    pub fn is_down(&self, node: &str) -> bool {
        self.node(node).is_some_and(Node::is_down)
    }

    fn gpus_asked_for(&self) -> i64 {
        self.claims.values().map(|claim| gpus_in(&claim.spec)).sum()
    }

    /// Brings the ResourceQuota on GPUs up to date.
    pub fn count_quota(&mut self) {
        let limit = |hard: i64| QuotaLimit { hard: hard.into(), used: self.gpus_asked_for().into() };
        let limits = self.device_quota.map(|hard| (format!("gpu{DEVICE_QUOTA_SUFFIX}").into(), limit(hard)));
        let quota = Quota { key: QuotaKey::new("ns", "gpus"), limits: limits.into_iter().collect() };
        match self.list(Kind::Quota).pop() {
            Some(stored) if quota.limits.is_empty() => self.remove(stored.key()),
            Some(Object::Quota(stored)) if stored == quota => {}
            _ if quota.limits.is_empty() => {}
            _ => self.put(Object::Quota(quota)),
        }
    }

    fn namespace(&self) -> Object {
        Object::Namespace(Namespace::new("ns".into(), self.labels.clone()))
    }

    pub fn set_labels(&mut self, labels: Labels) {
        self.labels = labels;
        let namespace = self.namespace();
        self.log_change(namespace);
    }

    fn budget(&self) -> Object {
        let selector = Requirement { key: PROTECTED.into(), operator: Operator::Exists, values: Vec::new() };
        Object::DisruptionBudget(DisruptionBudget {
            key: DisruptionBudgetKey::new("ns", PROTECTED),
            selector: Some(vec![selector]),
            allowance: Allowance::Stated(self.allowance),
            is_stated_met: true,
            always_allows_unready: false,
        })
    }

    pub fn set_allowance(&mut self, allowance: u32) {
        self.allowance = allowance;
        let budget = self.budget();
        self.log_change(budget);
    }

    /// The pod as it was stored at its version, whatever claimant was shown.
    pub fn original(&self, pod: &Pod) -> Pod {
        match &self.log[pod.version.0 as usize - 1].1 {
            Event::Applied(object) if let Object::Pod(stored) = &**object => stored.clone(),
            _ => panic!("{} was never stored at {}", pod.key, pod.version),
        }
    }

    pub fn set_hardware(&mut self, node: &NodeName, hardware: Hardware) {
        self.hardware.insert(node.clone(), hardware);
        match hardware::slice(node, hardware) {
            Some(slice) => self.log_change(Object::Slice(slice)),
            None => self.log_deletion(ObjectKey::Slice(node.0.clone())),
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        match key {
            ObjectKey::Namespace(_) => Some(self.namespace()),
            _ => self.api.get(key),
        }
    }

    pub fn list(&self, kind: Kind) -> Vec<Object> {
        match kind {
            Kind::Pod => self.pods.values().cloned().map(Object::Pod).collect(),
            Kind::Claim => self.claims.values().cloned().map(Object::Claim).collect(),
            Kind::Namespace => vec![self.namespace()],
            Kind::DisruptionBudget => vec![self.budget()],
            Kind::Slice => self
                .hardware
                .iter()
                .filter_map(|(node, hardware)| hardware::slice(node, *hardware))
                .map(Object::Slice)
                .collect(),
            _ => self.others.iter().filter(|object| object.key().kind() == kind).cloned().collect(),
        }
    }

    pub fn claims_in_namespace(&self) -> usize {
        self.claims.values().filter(|claim| claim.placeholder().is_none()).count()
    }

    pub fn commit(&mut self, write: &Write) -> Reply {
        if !self.precondition_holds(write) {
            return Reply::Conflict;
        }
        if matches!(write, Write::CreateClaim { .. })
            && self.quota.is_some_and(|most| self.claims_in_namespace() >= most)
        {
            return Reply::Refused("exceeded quota".into());
        }
        if let Write::CreateClaim { source: ClaimSource::Template { template, .. }, .. } = write
            && self.device_quota.is_some_and(|hard| self.gpus_asked_for() + gpus_in(&template.spec) > hard)
        {
            return Reply::Refused("exceeded quota".into());
        }
        if let Write::Allocate { claim, consumer, .. } = write
            && self.unwritable.contains(&claim.pod_key(&consumer.name))
        {
            return Reply::Refused("denied by a policy".into());
        }
        let reply = self.api.commit(write);
        assert!(!matches!(reply, Reply::Refused(_)), "{reply:?}: {write:?}");
        reply
    }
}

fn gpus_in(spec: &Spec) -> i64 {
    let asked = spec.iter().flat_map(|spec| spec.alternatives()).filter(|asked| asked.class.0 == "gpu");
    asked.map(|asked| if let Amount::Exactly(count) = asked.amount { count as i64 } else { 0 }).sum()
}
