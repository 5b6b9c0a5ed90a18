//! Where a PyTorchJob or an MPIJob has its templates and counts, and how its controller labels the pods.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    json::{optional_fields, parse},
    spec_fields::{Count, is_second},
};
use crate::model::{
    Fault, JobSpec, KUBEFLOW_INDEX_LABEL, KUBEFLOW_JOB_LABEL, KUBEFLOW_OPERATOR_LABEL, KUBEFLOW_ROLE_LABEL,
    KUBEFLOW_TYPE_LABEL, MPI_OPERATOR, Maker, Name, Numbering, PodSet, PodTemplate, Role, WorkloadKind,
};

/// What sets one of the kinds apart. Each has a role `Worker`, and one that leads.
struct Layout {
    field: &'static str,
    operator: &'static str,
    role_label: &'static str,
    leader: &'static str,
    leader_pods: LeaderPods,
    default_workers: u64,
}

#[derive(PartialEq)]
enum LeaderPods {
    /// As the workers are. Without any, the first worker leads.
    Numbered,
    Single,
    ThroughJob,
}

const PYTORCH_JOB: Layout = Layout {
    field: "pytorchReplicaSpecs",
    operator: "pytorchjob-controller",
    role_label: KUBEFLOW_TYPE_LABEL,
    leader: "Master",
    leader_pods: LeaderPods::Numbered,
    default_workers: 1,
};
/// The training operator's.
const MPI_JOB_V1: Layout = Layout {
    field: "mpiReplicaSpecs",
    operator: "mpijob-controller",
    role_label: KUBEFLOW_TYPE_LABEL,
    leader: "Launcher",
    leader_pods: LeaderPods::Single,
    default_workers: 0,
};
const MPI_JOB: Layout = Layout {
    operator: MPI_OPERATOR,
    role_label: KUBEFLOW_ROLE_LABEL,
    leader_pods: LeaderPods::ThroughJob,
    ..MPI_JOB_V1
};
const WORKER: &str = "Worker";

optional_fields! {
    #[serde(expecting = "a mapping")]
    struct Spec { run_launcher_as_worker: bool, launcher_creation_policy: Name }
    #[serde(expecting = "a mapping")]
    struct ReplicaSpec { replicas: Option<Count>, template: Value }
}

/// The roles of a whole object, the leader first.
pub fn roles(kind: WorkloadKind, name: &str, object: &Value) -> Result<Vec<Role>, Fault> {
    let layout = match kind {
        WorkloadKind::PyTorchJob => PYTORCH_JOB,
        _ if object["apiVersion"] == "kubeflow.org/v1" => MPI_JOB_V1,
        _ => MPI_JOB,
    };
    let spec: Spec = parse(&object["spec"].to_string(), "spec")?;
    let policies = ["AtStartup", "WaitForWorkersReady"];
    let awaits_workers = is_second(&spec.launcher_creation_policy, policies, "spec.launcherCreationPolicy")?;
    let at = format!("spec.{}", layout.field);
    let entries: Option<BTreeMap<Name, ReplicaSpec>> = parse(&object["spec"][layout.field].to_string(), &at)?;
    let entries = entries.filter(|it| !it.is_empty()).ok_or_else(|| Fault::new(&at, "is required"))?;
    let has_leader = entries.keys().any(|key| key.eq_ignore_ascii_case(layout.leader));

    let role = |(key, entry): (&Name, &ReplicaSpec)| {
        let leads = key.eq_ignore_ascii_case(layout.leader);
        if !leads && !key.eq_ignore_ascii_case(WORKER) {
            return Err(Fault::new(format!("{at}.{key}"), format!("must be {} or {WORKER}", layout.leader)));
        }
        let template =
            PodTemplate::read(&entry.template, &format!("{at}.{key}.template"), &object["metadata"])?;
        let own = |numbering| PodSet::new(&template, Maker::named(kind, name), numbering);
        let count = |default| entry.replicas.map_or(default, |Count(count)| count);
        let (set, indexes) = match layout.leader_pods {
            _ if !leads => {
                let first_is_master = !has_leader && layout.leader_pods == LeaderPods::Numbered;
                let first = u64::from(spec.run_launcher_as_worker);
                (own(Numbering::Kubeflow { first_is_master }), first..first + count(layout.default_workers))
            }
            LeaderPods::Numbered => (own(Numbering::Kubeflow { first_is_master: true }), 0..count(1)),
            LeaderPods::Single => {
                (own(Numbering::None).labelled([(KUBEFLOW_ROLE_LABEL, "master".into())]), 0..1)
            }
            LeaderPods::ThroughJob => {
                let rank = spec.run_launcher_as_worker.then(|| (KUBEFLOW_INDEX_LABEL, "0".into()));
                (JobSpec::single(template.clone()).pods(&format!("{name}-launcher")).labelled(rank), 0..1)
            }
        };
        let role = Name::from(key.to_lowercase());
        let set = set.labelled([
            (KUBEFLOW_JOB_LABEL, name.into()),
            (KUBEFLOW_OPERATOR_LABEL, layout.operator.into()),
            (layout.role_label, role.clone()),
        ]);
        Ok(Role { name: role, set, indexes, told_by: layout.role_label, comes_last: leads && awaits_workers })
    };
    let mut roles = entries.iter().map(role).collect::<Result<Vec<_>, _>>()?;
    roles.sort_by_key(|role| role.name.eq_ignore_ascii_case(WORKER));
    Ok(roles)
}
