//! A model of the API server: versioned pods and claims, conditional writes, and a log to watch.

use std::{collections::BTreeMap, sync::Arc};

use claimant::{
    model::{
        Allowance, Amount, Claim, ClaimKey, ClaimOwner, ClaimSource, DEVICE_QUOTA_SUFFIX, DisruptionBudget,
        DisruptionBudgetKey, Ending, FINALIZER, JobTracking, Kind, Labels, Namespace, Node, NodeName, Object,
        ObjectKey, Operator, Owner, PLACEHOLDER_REQUEST, Pod, PodKey, Purpose, Quota, QuotaKey, QuotaLimit,
        Requirement, Spec, Uid, Version, Write,
    },
    reconcile::{Event, Reply},
};

use crate::hardware::{self, Hardware};

/// The label of the pods that the one PodDisruptionBudget covers.
pub const PROTECTED: &str = "protected";

#[derive(Default)]
pub struct Server {
    pub pods: BTreeMap<PodKey, Pod>,
    pub claims: BTreeMap<ClaimKey, Claim>,
    /// Every change, with its kind. An event's version is its position, counted from one.
    pub log: Vec<(Kind, Event)>,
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

impl Server {
    pub fn new(nodes: &[&str]) -> Self {
        let hardware = nodes.iter().map(|node| ((*node).into(), Hardware::Whole)).collect();
        Self { hardware, others: hardware::objects(nodes), ..Self::default() }
    }

    /// Creates or replaces an object that claimant never writes.
    pub fn put(&mut self, object: Object) {
        self.others.retain(|other| other.key() != object.key());
        self.log.push((object.key().kind(), Event::Applied(object.clone().into())));
        self.others.push(object);
    }

    /// Deletes such an object.
    pub fn remove(&mut self, key: ObjectKey) {
        self.others.retain(|other| other.key() != key);
        self.log.push((key.kind(), Event::Deleted(key, self.next_version())));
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
        self.log.push((Kind::Namespace, Event::Applied(self.namespace().into())));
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
        self.log.push((Kind::DisruptionBudget, Event::Applied(self.budget().into())));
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
        let event = match hardware::slice(node, hardware) {
            Some(slice) => Event::Applied(Object::Slice(slice).into()),
            None => Event::Deleted(ObjectKey::Slice(node.0.clone()), self.next_version()),
        };
        self.log.push((Kind::Slice, event));
    }

    fn next_version(&self) -> Version {
        Version(self.log.len() as u64 + 1)
    }

    pub fn new_uid(&self) -> Uid {
        Uid(format!("uid-{}", self.next_version()).into())
    }

    pub fn put_pod(&mut self, mut pod: Pod) -> Version {
        pod.version = self.next_version();
        self.log.push((Kind::Pod, Event::Applied(Object::Pod(pod.clone()).into())));
        self.pods.entry(pod.key.clone()).insert_entry(pod).get().version
    }

    pub fn delete_pod(&mut self, key: &PodKey) {
        self.pods.remove(key);
        self.log.push((Kind::Pod, Event::Deleted(ObjectKey::Pod(key.clone()), self.next_version())));
    }

    pub fn put_claim(&mut self, mut claim: Claim) -> Version {
        let version = self.next_version();
        claim.version = version;
        if claim.deleting && claim.finalizers.is_empty() {
            self.claims.remove(&claim.key);
            self.log.push((Kind::Claim, Event::Deleted(ObjectKey::Claim(claim.key), version)));
        } else {
            self.log.push((Kind::Claim, Event::Applied(Object::Claim(claim.clone()).into())));
            self.claims.insert(claim.key.clone(), claim);
        }
        version
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        match key {
            ObjectKey::Pod(key) => self.pods.get(key).cloned().map(Object::Pod),
            ObjectKey::Claim(key) => self.claims.get(key).cloned().map(Object::Claim),
            ObjectKey::Namespace(_) => Some(self.namespace()),
            _ => None,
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

    pub fn precondition_holds(&self, write: &Write) -> bool {
        let (key, version) = write.target();
        match (write, self.get(&key)) {
            (Write::Report { report, .. }, stored) if report.marked.is_some() => {
                stored.as_ref().map(Object::version) == Some(version)
            }
            (Write::Report { pod, .. } | Write::Nominate { pod, .. } | Write::Evict { pod, .. }, stored) => {
                matches!(stored, Some(Object::Pod(stored)) if stored.uid == pod.uid)
            }
            (_, stored) => stored.as_ref().map(Object::version).unwrap_or_default() == version,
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
        Reply::Written(Some(match self.get(&write.target().0) {
            // The API server stores no new version for a patch that changes nothing.
            Some(Object::Pod(pod))
                if matches!(write, Write::Place { .. } | Write::SetBindToken { .. })
                    && written_pod(pod.clone(), write) == pod =>
            {
                pod.version
            }
            Some(Object::Pod(pod)) => self.put_pod(written_pod(pod, write)),
            Some(Object::Claim(claim)) => self.put_claim(written_claim(claim, write)),
            _ => self.put_claim(created_claim(self.new_uid(), write)),
        }))
    }
}

fn gpus_in(spec: &Spec) -> i64 {
    let asked = spec.iter().flat_map(|spec| spec.alternatives()).filter(|asked| asked.class.0 == "gpu");
    asked.map(|asked| if let Amount::Exactly(count) = asked.amount { count as i64 } else { 0 }).sum()
}

fn created_claim(uid: Uid, write: &Write) -> Claim {
    if let Write::CreatePlaceholder { key, placeholder } = write {
        return Claim {
            uid,
            finalizers: Vec::from_iter(placeholder.nomination.is_none().then(|| FINALIZER.into())),
            purpose: Purpose::Placeholder(placeholder.clone().into()),
            ..Claim::new(key.clone(), hardware::spec(PLACEHOLDER_REQUEST))
        };
    }
    let Write::CreateClaim {
        key,
        owner: ClaimOwner::Pod(owner),
        source: ClaimSource::Template { entry, template },
        finalizer,
        dry_run: false,
    } = write
    else {
        panic!("unexpected {write:?}")
    };
    Claim {
        uid,
        finalizers: Vec::from_iter(finalizer.then(|| FINALIZER.into())),
        owner: Some(Owner { name: owner.key.name.clone(), uid: owner.uid.clone() }),
        purpose: Purpose::Entry(entry.clone()),
        ..Claim::new(key.clone(), template.spec.clone())
    }
}

fn written_claim(mut claim: Claim, write: &Write) -> Claim {
    match write {
        Write::AddFinalizer(_) => claim.finalizers = vec![FINALIZER.into()],
        Write::RemoveFinalizer(_) => {
            assert!(claim.allocation.is_none(), "{} loses its finalizer while allocated", claim.key);
            claim.finalizers.clear();
        }
        Write::Allocate { allocation, .. } | Write::AllocatePlaceholder { allocation, .. } => {
            assert!(
                claim.has_finalizer() && claim.allocation.is_none(),
                "{} is not ready to be allocated",
                claim.key
            );
            claim.allocation = Some(allocation.clone());
            if let Write::Allocate { consumer, .. } = write {
                claim.reserved_for = vec![consumer.clone()];
            }
        }
        Write::Reserve { consumers, .. } => claim.reserved_for.extend(consumers.clone()),
        Write::Release { leaving, .. } => {
            if Ending::of(&claim, leaving) == Ending::Deallocate {
                claim.allocation = None;
            }
            claim.reserved_for.retain(|consumer| !leaving.contains(consumer));
        }
        Write::Unreserve { consumer, .. } => claim.reserved_for.retain(|other| other != consumer),
        Write::DeleteClaim(_) => claim.deleting = true,
        Write::MarkGivenBack(_) => claim.is_given_back = true,
        Write::UpdatePlaceholder { placeholder, .. } => {
            claim.purpose = Purpose::Placeholder(placeholder.clone().into())
        }
        Write::Fence(_) => {}
        _ => panic!("unexpected {write:?}"),
    }
    claim
}

fn written_pod(mut pod: Pod, write: &Write) -> Pod {
    match write {
        Write::Report { report, .. } => {
            pod.condition = report.condition.clone().map(Box::new);
            pod.recorded = report.recorded.clone();
            pod.wake = report.wake.clone();
            pod.is_marked = report.marked.unwrap_or(pod.is_marked);
            if let Some(unbound) = pod.unbound.as_mut().filter(|_| report.nominated.is_some()) {
                unbound.nominated = report.nominated.clone();
            }
        }
        Write::ForgetClaims { entries, .. } => {
            pod.recorded = entries.iter().map(|entry| (entry.clone(), None)).collect()
        }
        Write::Untrack(_) => pod.job_tracking = JobTracking::Suspended,
        Write::Track(_) => {
            assert!(!pod.deleting, "{} gets a finalizer while it is being deleted", pod.key);
            pod.job_tracking = JobTracking::By(pod.maker().map_or("job".into(), |job| job.name.clone()));
        }
        Write::SetBindToken { bind_token, .. } => pod.bind_token = bind_token.clone(),
        Write::Bind { node, .. } => {
            assert!(!pod.unbound().is_gated(), "{} is bound while it is gated", pod.key);
            pod.node = Some(node.clone());
            pod.unbound = None;
        }
        Write::Nominate { .. } if pod.node.is_some() => {}
        Write::Nominate { node, .. } => pod.unbound.get_or_insert_default().nominated = node.clone(),
        Write::Place { placed, .. } => pod.unbound.get_or_insert_default().placed = placed.clone(),
        Write::Ungate { placed, affinity, is_first_start, .. } => {
            assert!(pod.unbound().has_our_gate, "{} has no gate to lift", pod.key);
            let unbound = pod.unbound.get_or_insert_default();
            unbound.has_our_gate = false;
            unbound.is_first_start = *is_first_start;
            unbound.placed = placed.clone();
            if affinity.is_some() {
                let scheduling = Arc::make_mut(pod.scheduling.get_or_insert_default());
                Arc::make_mut(&mut scheduling.requirements).node_affinity = affinity.clone();
            }
        }
        _ => panic!("unexpected {write:?}"),
    }
    pod
}
