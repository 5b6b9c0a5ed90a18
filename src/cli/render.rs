//! Allocations and diagnoses on a page.

use std::collections::BTreeSet;

use super::page::{BAD, FAINT, GOOD, Page, STRONG, WARY, age, plain, styled};
use crate::{
    allocator::{Conflict, Funnel, Loss, Ownership, RequestId},
    model::{DeviceResult, NodeName, Timestamp, counted, some_of},
    report::{
        answer::{GrantedClaim, NodeDiagnosis},
        queue::Outlook,
    },
};

const NAMED_HOLDERS: usize = 4;

/// A table of the claims, with one row for each device.
pub fn allocations(page: &mut Page, claims: &[GrantedClaim]) {
    let row = |claim: &GrantedClaim, result: &DeviceResult| {
        vec![plain(&claim.name), plain(&result.request), plain(result.device_id()), plain(manner(result))]
    };
    let rows =
        claims.iter().flat_map(|claim| claim.allocation.results().iter().map(|result| row(claim, result)));
    page.table(1, &["CLAIM", "REQUEST", "DEVICE", "USE"], rows.collect());
}

/// When a group or a pod starts, or what that hangs on: "in 25m", "when ml/a has ended".
pub fn start(outlook: &Outlook, now: Timestamp) -> String {
    let pods = some_of(&outlook.waits_for, NAMED_HOLDERS);
    match (outlook.expected_start, outlook.waits_for.len()) {
        (Some(start), _) if start <= now => "now".into(),
        (Some(start), _) => format!("in {}", age(now, start)),
        (None, 0) => "at an unknown time".into(),
        (None, 1) => format!("after {pods}, which has no limit"),
        (None, _) => format!("after {pods}, which have no limit"),
    }
}

/// How a result uses its device, unless it simply has all of it.
pub fn manner(result: &DeviceResult) -> String {
    let amounts = result.consumed_capacity.iter().map(|(name, amount)| format!("{amount} {name}"));
    match (&result.share_id, result.admin_access) {
        (_, true) => "admin access".into(),
        (None, _) => String::new(),
        (Some(_), _) if result.consumed_capacity.is_empty() => "a share".into(),
        (Some(_), _) => some_of(amounts, usize::MAX),
    }
}

/// Why a node's devices do not serve a pod, and what would help.
pub fn diagnosis(page: &mut Page, diagnosis: &NodeDiagnosis) {
    let NodeDiagnosis { node, detail, remedies } = diagnosis;
    for request in &detail.requests {
        request.alternatives.iter().for_each(|alternative| funnel(page, node, &request.id, alternative));
    }
    if let Some(found) = &detail.conflict {
        conflict(page, found);
    }
    if !detail.unavailable_pools.is_empty() {
        page.gap();
    }
    for unavailable in &detail.unavailable_pools {
        page.line(1, [styled(WARY, format!("Pool {} {}.", unavailable.pool, unavailable.defect))]);
    }
    if !remedies.is_empty() {
        page.gap();
        page.line(1, [styled(STRONG, "What would help")]);
        remedies.iter().for_each(|remedy| page.say(2, format!("- {remedy}")));
    }
}

/// The node's devices as a sum: those that reach it, less those that each filter takes.
fn funnel(page: &mut Page, node: &NodeName, id: &RequestId, funnel: &Funnel) {
    let wanted = match funnel.all {
        true => "every matching device".into(),
        false => counted(usize::try_from(funnel.wanted).unwrap_or(usize::MAX), "device"),
    };
    page.gap();
    let request = styled(STRONG, format!("Request {}", funnel.name));
    page.line(1, [request, plain(format!(" of claim {} needs {wanted}", id.claim.name))]);

    let width = funnel.reaching.to_string().len() + 1;
    let figure = |count: i64| plain(format!("{count:>width$}  "));
    page.line(2, [figure(funnel.reaching as i64), plain(format!("on {node}"))]);
    for loss in &funnel.losses {
        let holders = holders(loss);
        let aside = match (holders.len(), loss.devices) {
            (0, 1) => format!("  ({})", loss.example.name),
            (0, _) => format!("  (such as {})", loss.example.name),
            _ => format!("  (held by {})", holders.join(", and by ")),
        };
        page.line(2, [figure(-(loss.devices as i64)), plain(&loss.filter), styled(FAINT, aside)]);
    }
    let verdict = match funnel.wanted.saturating_sub(funnel.available as u64) {
        0 => styled(GOOD, "available"),
        short => styled(BAD, format!("available: {short} short")),
    };
    page.line(2, [figure(funnel.available as i64), verdict]);
}

/// The claims of others by name, and then those that belong to the pod by how they do.
fn holders(loss: &Loss) -> Vec<String> {
    let others = (!loss.holders.is_empty()).then(|| some_of(&loss.holders, NAMED_HOLDERS));
    let own = BTreeSet::from_iter(loss.own_holders.values()).into_iter().map(|ownership| match ownership {
        Ownership::Pod => "the pod itself",
        Ownership::Group => "its own group",
        Ownership::Placeholder => "its own placeholder",
    });
    others.into_iter().chain(own.map(String::from)).collect()
}

fn conflict(page: &mut Page, conflict: &Conflict) {
    page.gap();
    let rest = if conflict.minimal { "; without any one of them, the rest fit" } else { "" };
    page.line(1, [styled(STRONG, "In conflict"), plain(rest)]);
    conflict.requests.iter().for_each(|request| page.say(2, format!("- {request}")));
    for constraint in &conflict.constraints {
        page.say(2, format!("- {constraint} of claim {}", constraint.claim.name));
    }
    conflict.limits.iter().for_each(|limit| page.say(2, format!("- {limit}")));
}
