//! Who wants nodes through a ProvisioningRequest, and which requests may exist.
//!
//! Whoever has pods that lack room calls [`NodeRequests::ask`]. Before those pods take devices, it calls
//! [`NodeRequests::withdraw`] until that returns true, since a request that outlives their start buys their nodes again.
//! `controller/provisioner.rs` brings the cluster in line. None of this is stored: a new leader finds the requests by their
//! label, and deletes those that nobody asks for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::State;
use crate::{
    model::{Moment, Name, ProvisioningAnswer, ProvisioningKey, StoredProvisioning},
    reconcile::{NodeAsk, RequestInput, queue::Unit},
};

/// How long pods have lacked room before they ask, so that a search for victims comes first.
const ASK_AFTER: Duration = Duration::from_secs(1);
/// How long pods that fit wait for their request to go. A request that cannot be deleted must not keep them from starting.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a request that a new leader finds is kept, for its pods to have their turn.
const ADOPTION: Duration = Duration::from_secs(15);
/// After a write that has failed.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// The most requests in one namespace. Those who asked first have them.
const MAX_PER_NAMESPACE: usize = 32;

/// The wish under each key, and what is known of its request.
#[derive(Debug, Default)]
pub struct NodeRequests {
    /// None without `--provisioning-class`.
    class: Option<Name>,
    /// This leader has looked which requests exist.
    has_looked: bool,
    records: BTreeMap<ProvisioningKey, RequestRecord>,
}

#[derive(Debug, Default)]
struct RequestRecord {
    wish: Wish,
    /// When the wish last became one of its variant.
    since: Moment,
    /// The request, or a part of it, exists or is being created.
    may_exist: bool,
    stored: Option<StoredProvisioning>,
    /// Why the last call failed, and when to try again.
    failure: Option<(String, Moment)>,
}

#[derive(Debug, Default)]
enum Wish {
    /// The request was found, and nobody has spoken for it yet.
    #[default]
    Unknown,
    Nodes(Arc<NodeAsk>),
    Withdrawn,
}

impl RequestRecord {
    fn set(&mut self, wish: Wish, now: Moment) {
        if std::mem::discriminant(&self.wish) != std::mem::discriminant(&wish) {
            self.since = now;
        }
        self.wish = wish;
    }

    fn may_be_written(&self, now: Moment) -> bool {
        self.failure.as_ref().is_none_or(|(_, until)| now >= *until)
    }

    fn progress(&self) -> String {
        let Some(StoredProvisioning { name, answer, attempt, .. }) = &self.stored else {
            return match &self.failure {
                Some((error, _)) => format!("Its ProvisioningRequest cannot be made: {error}."),
                None => "It is about to ask for nodes through a ProvisioningRequest.".into(),
            };
        };
        match answer {
            ProvisioningAnswer::Provisioned => {
                format!("The autoscaler has granted ProvisioningRequest {name}.")
            }
            ProvisioningAnswer::NoCapacity if attempt.domain.is_none() => {
                format!("The autoscaler has no capacity for ProvisioningRequest {name}.")
            }
            _ => format!("It asks for nodes through ProvisioningRequest {name}."),
        }
    }
}

impl NodeRequests {
    /// For requests of this class, or for none.
    pub(super) fn new(class: Option<Name>) -> Self {
        Self { class, ..Self::default() }
    }

    /// Whether `--provisioning-class` is set.
    pub fn is_on(&self) -> bool {
        self.class.is_some()
    }

    /// Asks for nodes until [`Self::withdraw`] is called. Asking again for the same pods changes nothing.
    pub fn ask(&mut self, key: &ProvisioningKey, ask: NodeAsk, now: Moment) {
        if self.is_on() {
            self.records.entry(key.clone()).or_default().set(Wish::Nodes(Arc::new(ask)), now);
        }
    }

    /// Has the request deleted. Returns whether the pods may take devices by now. If not, call it again in a moment.
    pub fn withdraw(&mut self, key: &ProvisioningKey, now: Moment) -> bool {
        if !self.is_on() || (self.has_looked && !self.records.contains_key(key)) {
            return true;
        }
        let record = self.records.entry(key.clone()).or_default();
        record.set(Wish::Withdrawn, now);
        (self.has_looked && !record.may_exist) || now >= record.since + PATIENCE
    }

    /// A sentence for pods that ask under the key, on how that goes.
    pub fn progress(&self, key: &ProvisioningKey) -> String {
        let without_flag =
            || "An autoscaler is asked for the group's nodes only with --provisioning-class.".into();
        self.records.get(key).map_or_else(without_flag, RequestRecord::progress)
    }

    /// What the autoscaler has made of the request under the key, if there is one.
    pub fn answer(&self, key: &ProvisioningKey) -> Option<ProvisioningAnswer> {
        Some(self.records.get(key)?.stored.as_ref()?.answer)
    }

    /// Whether somebody asks under the key, or a request may exist there.
    pub fn has(&self, key: &ProvisioningKey) -> bool {
        self.records.contains_key(key)
    }

    /// Whether no nodes are to be expected for now: the request cannot be made, or was refused with no domain left to try.
    pub fn is_in_vain(&self, key: &ProvisioningKey) -> bool {
        let is_refused = |stored: &StoredProvisioning| match stored.answer {
            ProvisioningAnswer::NoCapacity => stored.attempt.domain.is_none(),
            answer => answer == ProvisioningAnswer::Ended,
        };
        let record = self.records.get(key);
        !self.is_on() || record.is_some_and(|it| it.stored.as_ref().map_or(it.failure.is_some(), is_refused))
    }

    /// Whether nobody asks, and no request is known.
    pub fn is_idle(&self) -> bool {
        self.records.is_empty()
    }

    /// The keys whose requests are to be deleted now.
    pub fn to_delete(&self, now: Moment) -> Vec<ProvisioningKey> {
        let is_unwanted = |record: &RequestRecord| match record.wish {
            Wish::Unknown => now >= record.since + ADOPTION,
            Wish::Nodes(_) => false,
            Wish::Withdrawn => true,
        };
        let due =
            self.records.iter().filter(|(_, it)| it.may_exist && is_unwanted(it) && it.may_be_written(now));
        due.map(|(key, _)| key.clone()).collect()
    }

    /// Notes that a request is about to be created. Returns false if it is no longer wanted.
    pub fn begin_creating(&mut self, key: &ProvisioningKey) -> bool {
        let record = self.records.get_mut(key).filter(|record| matches!(record.wish, Wish::Nodes(_)));
        record.map(|record| record.may_exist = true).is_some()
    }

    /// Notes that nothing is left under the key.
    pub fn note_deleted(&mut self, key: &ProvisioningKey) {
        if let Some(record) = self.records.get_mut(key) {
            record.may_exist = false;
            record.stored = None;
        }
    }

    /// Notes that something was found under these keys.
    pub fn note_found(&mut self, keys: impl IntoIterator<Item = ProvisioningKey>, now: Moment) {
        for key in keys {
            let found = || RequestRecord { since: now, ..RequestRecord::default() };
            self.records.entry(key).or_insert_with(found).may_exist = true;
        }
    }
}

impl State {
    /// Whether this replica is the one to write requests, and knows enough for that.
    pub fn may_request_nodes(&self, now: Moment) -> bool {
        self.permission.leads(now) && self.listed.suffice_to_serve() && self.can_place()
    }

    /// Takes in a list of all requests, or why there is none.
    pub fn note_requests(&mut self, list: Result<Vec<StoredProvisioning>, String>, now: Moment) {
        let requests = &mut self.node_requests;
        requests.has_looked = true;
        requests.note_found(list.iter().flatten().map(|stored| stored.key.clone()), now);
        requests.records.retain(|_, record| record.may_exist || matches!(record.wish, Wish::Nodes(_)));
        let list = list.map(|list| BTreeMap::from_iter(list.into_iter().map(|it| (it.key.clone(), it))));
        for key in Vec::from_iter(requests.records.keys().cloned()) {
            self.change_request(&key, now, |record| match &list {
                Ok(list) => record.stored = list.get(&key).cloned(),
                Err(error) => record.failure = Some((error.clone(), now)),
            });
        }
    }

    /// Takes in why a write under the key has failed, or that none has.
    pub fn note_request_failure(&mut self, key: &ProvisioningKey, error: Option<String>, now: Moment) {
        self.change_request(key, now, |record| {
            record.failure = error.map(|error| (error, now + RETRY_AFTER))
        });
    }

    /// Wakes the group that asks, if its pods are to be told something else.
    fn change_request(
        &mut self,
        key: &ProvisioningKey,
        now: Moment,
        change: impl FnOnce(&mut RequestRecord),
    ) {
        let Some(record) = self.node_requests.records.get_mut(key) else { return };
        let before = record.progress();
        change(record);
        if let Wish::Nodes(ask) = &record.wish
            && let Some(group) = ask.pods.first().and_then(|pod| pod.group_key())
            && record.progress() != before
        {
            self.backlog.units.wake(&Unit::Gang(group), now);
        }
    }

    /// Copies out what it takes to plan each request that may be written now, for those who asked first.
    pub fn begin_requests(&mut self, clock: super::Clock) -> Vec<RequestInput> {
        let now = clock.now;
        let cluster = self.scenario(clock);
        let NodeRequests { class, records, .. } = &self.node_requests;
        let mut asking: Vec<_> = records.iter().filter(|(_, it)| matches!(it.wish, Wish::Nodes(_))).collect();
        asking.sort_by_key(|(_, record)| (record.stored.is_none(), record.since));
        let mut counts = BTreeMap::new();
        let input = |(key, record): (&ProvisioningKey, &RequestRecord)| {
            let count = counts.entry(key.namespace.clone()).or_insert(0);
            *count += 1;
            let is_due =
                *count <= MAX_PER_NAMESPACE && now >= record.since + ASK_AFTER && record.may_be_written(now);
            let Wish::Nodes(ask) = &record.wish else { return None };
            Some(RequestInput {
                class: class.clone().filter(|_| is_due)?,
                key: key.clone(),
                ask: ask.clone(),
                stored: record.stored.clone(),
                cluster: cluster.clone(),
            })
        };
        asking.into_iter().filter_map(input).collect()
    }
}
