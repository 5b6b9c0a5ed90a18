//! Extended resources that DRA backs, such as `example.com/gpu: 1`.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Need, Needs, Supply};
use crate::{
    ledger::{Ledger, NodeView},
    model::{
        Alternative, Amount, CLASS_RESOURCE_PREFIX, ClaimSpec, ClassName, Container, Name, Node, Pod,
        Request, RequestMapping,
    },
};

/// One container's request for one backed resource.
struct Ask<'a> {
    position: usize,
    container: &'a Container,
    resource: &'a Name,
    class: ClassName,
    request: Name,
    count: u64,
}

/// The class behind a resource. Of several, the newest wins, then the first by name.
pub fn backing_class(resource: &Name, view: &NodeView) -> Option<ClassName> {
    if view.node.plugin_resources.contains(resource) {
        return None;
    }
    if let Some(class) = resource.strip_prefix(CLASS_RESOURCE_PREFIX) {
        return Some(class.into());
    }
    let classes = view.classes.values().filter(|class| class.extended_resource.as_ref() == Some(resource));
    classes.min_by_key(|class| Reverse(class.created)).map(|class| class.name.clone())
}

fn asks<'a>(pod: &'a Pod, view: &NodeView) -> Vec<Ask<'a>> {
    let mut asks = Vec::new();
    for (position, container) in pod.containers.iter().enumerate() {
        for (index, (resource, count)) in container.requests.iter().enumerate() {
            if let Some(class) = backing_class(resource, view).filter(|_| *count > 0) {
                let request = format!("container-{position}-request-{index}").into();
                asks.push(Ask { position, container, resource, class, request, count: *count });
            }
        }
    }
    asks
}

/// The first resource of the pod that DRA would back on this node.
pub fn first_backed<'a>(pod: &'a Pod, view: &NodeView) -> Option<&'a Name> {
    asks(pod, view).first().map(|ask| ask.resource)
}

/// Whether the pod has claims, or an extended resource that DRA would back on a node without a device plugin.
pub fn needs_devices(pod: &Pod, ledger: &Ledger) -> bool {
    let anywhere = NodeView { classes: ledger.classes().clone(), ..NodeView::default() };
    !pod.entries.is_empty() || first_backed(pod, &anywhere).is_some()
}

/// Whether claimant chooses the node of such a pod in a `place` namespace: it is in a group, or asks for devices in any way.
pub fn needs_placing(pod: &Pod, ledger: &Ledger) -> bool {
    pod.group_key().is_some() || needs_devices(pod, ledger) || ledger.extended_resources.are_wanted_by(pod)
}

/// Whether DRA backs a resource of the unbound pod on this node, and no claim has devices for that yet.
pub fn lacks_claim_on(pod: &Pod, node: &Arc<Node>, ledger: &Ledger) -> bool {
    let view = NodeView { node: node.clone(), classes: ledger.classes().clone(), ..NodeView::default() };
    pod.node.is_none() && first_backed(pod, &view).is_some() && !ledger.has_extended_claim(pod)
}

/// The requests that serve the pod on this node, and which container uses which.
pub fn requests(pod: &Pod, view: &NodeView) -> (ClaimSpec, Vec<RequestMapping>) {
    let asks = asks(pod, view);
    let mut counts: BTreeMap<&Name, (&ClassName, u64)> = BTreeMap::new();
    let mut mappings = Vec::new();
    let mut map = |user: &Ask, request: &Name| {
        let container_name = user.container.name.clone();
        let resource_name = user.resource.clone();
        mappings.push(RequestMapping { container_name, resource_name, request_name: request.clone() });
    };
    let mut shortfalls: BTreeMap<&Name, Vec<(&Ask, u64)>> = BTreeMap::new();
    for ask in &asks {
        if !ask.container.transient {
            counts.insert(&ask.request, (&ask.class, ask.count));
            map(ask, &ask.request);
            continue;
        }
        // An init container has ended before later containers start, so it borrows their devices.
        let mut short = ask.count;
        let lends = |other: &&Ask| {
            other.position > ask.position && !other.container.transient && other.resource == ask.resource
        };
        for lender in asks.iter().filter(lends) {
            if short > 0 {
                map(ask, &lender.request);
                short = short.saturating_sub(lender.count);
            }
        }
        if short > 0 {
            shortfalls.entry(ask.resource).or_default().push((ask, short));
        }
    }
    for users in shortfalls.values() {
        let Some((largest, short)) = users.iter().min_by_key(|(_, short)| Reverse(*short)) else { continue };
        counts.insert(&largest.request, (&largest.class, *short));
        users.iter().for_each(|(user, _)| map(user, &largest.request));
    }
    let request = |(name, (class, count)): (&Name, (&ClassName, u64))| {
        let only = Alternative {
            name: name.clone(),
            class: class.clone(),
            amount: Amount::Exactly(count),
            ..Default::default()
        };
        Request { name: name.clone(), alternatives: vec![only] }
    };
    (ClaimSpec { requests: counts.into_iter().map(request).collect(), ..Default::default() }, mappings)
}

impl Needs {
    /// The claim that an unbound pod's extended resources still need on this node, if any.
    pub fn missing_extended(&self, view: &NodeView) -> Option<Need> {
        let key =
            self.extended_key.as_ref().filter(|key| self.entries.iter().all(|need| need.key != **key))?;
        let (spec, _) = requests(&self.pod, view);
        // The record of an earlier attempt may be there for good, and the kubelet waits for the claim that it names.
        (!spec.requests.is_empty() || self.pod.extended_claim.is_some())
            .then(|| Need::new(None, key.clone(), Supply::Extended(Arc::new(spec))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Class, Timestamp};

    const GPU: &str = "example.com/gpu";

    fn view(classes: &[(&str, i64)]) -> NodeView {
        let class = |&(name, created): &(&str, i64)| {
            let created = Timestamp::from_second(created).unwrap();
            let class = Class {
                name: name.into(),
                created,
                extended_resource: Some(GPU.into()),
                ..Default::default()
            };
            (class.name.clone(), Arc::new(class))
        };
        NodeView { classes: Arc::new(classes.iter().map(class).collect()), ..Default::default() }
    }

    fn pod(containers: &[(&str, bool, u64)]) -> Pod {
        let container = |&(name, transient, gpus): &(&str, bool, u64)| Container {
            name: name.into(),
            transient,
            requests: vec![("cpu".into(), 1), (GPU.into(), gpus)],
        };
        Pod { containers: containers.iter().map(container).collect(), ..Default::default() }
    }

    #[test]
    fn init_containers_borrow_from_later_ones_and_share_what_is_short() {
        let pod = pod(&[
            ("early", false, 1),
            ("small", true, 1),
            ("large", true, 5),
            ("mid", true, 3),
            ("app", false, 2),
        ]);
        let (spec, mappings) = requests(&pod, &view(&[("gpu", 0)]));
        let counts: Vec<_> = spec.alternatives().map(|a| (a.name.as_str(), a.amount)).collect();
        let expected =
            [("container-0-request-1", 1), ("container-2-request-1", 3), ("container-4-request-1", 2)];
        assert_eq!(counts, expected.map(|(name, count)| (name, Amount::Exactly(count))));
        let used = |container: &str| -> Vec<_> {
            mappings
                .iter()
                .filter(|m| m.container_name == container)
                .map(|m| m.request_name.as_str())
                .collect()
        };
        assert_eq!(used("small"), ["container-4-request-1"]);
        assert_eq!(used("mid"), ["container-4-request-1", "container-2-request-1"]);
    }

    #[test]
    fn the_newest_class_backs_a_resource_unless_the_node_has_it() {
        let mut view = view(&[("a", 1), ("b", 2), ("c", 2)]);
        assert_eq!(backing_class(&GPU.into(), &view), Some("b".into()));
        assert_eq!(backing_class(&"deviceclass.resource.kubernetes.io/a".into(), &view), Some("a".into()));
        Arc::make_mut(&mut view.node).plugin_resources.insert(GPU.into());
        assert_eq!(backing_class(&GPU.into(), &view), None);
    }
}
