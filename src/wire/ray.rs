//! Where a RayCluster, a RayJob or a RayService has its templates and counts, and what KubeRay adds to the pods.

use std::sync::Arc;

use serde_json::{Value, json};
use smol_str::format_smolstr;

use super::{
    json::{optional_fields, parse, required},
    pod_template::{append, merge, require_mapping},
    spec_fields::Count,
};
use crate::model::{
    AddedLabels, Fault, JobSpec, Maker, Name, Numbering, PodSet, PodTemplate, RAY_GROUP_LABEL,
    RAY_NODE_TYPE_LABEL, Role, WorkloadKind, digest,
};

const CREATOR_LABEL: &str = "app.kubernetes.io/created-by";
const OPERATOR: &str = "kuberay-operator";
const SUBMISSION_MODES: [&str; 4] = ["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"];

optional_fields! {
    #[serde(expecting = "a mapping")]
    struct ClusterSpec {
        head_group_spec: GroupSpec,
        worker_group_specs: Vec<GroupSpec>,
        enable_in_tree_autoscaling: bool,
        autoscaler_options: AutoscalerOptions,
    }
    #[serde(expecting = "a mapping")]
    struct AutoscalerOptions { resources: Option<Value> }
    #[serde(expecting = "a mapping")]
    struct GroupSpec {
        group_name: Name,
        replicas: Option<Count>,
        min_replicas: Option<Count>,
        max_replicas: Option<Count>,
        num_of_hosts: Option<Count>,
        suspend: bool,
        labels: Option<Value>,
        template: Value,
    }
}

/// The roles of a whole object: the head, the groups of workers, and last a RayJob's submitter.
pub fn roles(kind: WorkloadKind, name: &str, object: &Value) -> Result<Vec<Role>, Fault> {
    let (at, name_in_status): (_, &[_]) = match kind {
        WorkloadKind::RayJob => ("spec.rayClusterSpec", &["status.rayClusterName"]),
        WorkloadKind::RayService => (
            "spec.rayClusterConfig",
            &["status.pendingServiceStatus.rayClusterName", "status.activeServiceStatus.rayClusterName"],
        ),
        _ => ("spec", &["metadata.name"]),
    };
    let field = |path: &str| path.split('.').fold(object, |parent, key| &parent[key]);
    let stated = name_in_status.iter().find_map(|path| field(path).as_str().filter(|it| !it.is_empty()));
    let cluster = Cluster {
        name: stated.map_or_else(|| format_smolstr!("{name}-{}", digest([name])), Name::from),
        is_of_service: kind == WorkloadKind::RayService,
        metadata: &object["metadata"],
    };
    let mode = field("spec.submissionMode").as_str().unwrap_or(SUBMISSION_MODES[0]);
    if !SUBMISSION_MODES.contains(&mode) {
        let cause = format!("{mode:?} must be one of {}", SUBMISSION_MODES.join(", "));
        return Err(Fault::new("spec.submissionMode", cause));
    }
    let uses_another = field("spec.clusterSelector").as_object().is_some_and(|it| !it.is_empty());
    let mut roles =
        if uses_another { Vec::new() } else { cluster.roles(field(at), at, mode == "SidecarMode")? };
    if kind == WorkloadKind::RayJob && mode == "K8sJobMode" {
        roles.push(submitter(name, object)?);
    }
    Ok(roles)
}

/// The RayCluster that an object is, or makes.
struct Cluster<'a> {
    name: Name,
    is_of_service: bool,
    /// That of the object.
    metadata: &'a Value,
}

impl Cluster<'_> {
    fn roles(&self, spec: &Value, at: &str, has_submitter: bool) -> Result<Vec<Role>, Fault> {
        require_mapping(spec, at)?;
        let spec: ClusterSpec = parse(&spec.to_string(), at)?;
        let mut head = spec.head_group_spec;
        if spec.enable_in_tree_autoscaling {
            let resources = spec.autoscaler_options.resources.unwrap_or_else(|| guaranteed("500m", "512Mi"));
            append(&mut head.template, "containers", json!({"name": "autoscaler", "resources": resources}));
        }
        if has_submitter {
            append(&mut head.template, "containers", submitter_container());
        }
        let template = self.template(head, &format!("{at}.headGroupSpec"))?;
        let set = self.pods(&template, "head", "headgroup", Numbering::None);
        let mut roles = vec![Role {
            name: "head".into(),
            set,
            indexes: 0..1,
            told_by: RAY_NODE_TYPE_LABEL,
            comes_last: false,
        }];
        for (position, group) in spec.worker_group_specs.into_iter().enumerate() {
            roles.push(self.workers(group, &format!("{at}.workerGroupSpecs[{position}]"))?);
        }
        Ok(roles)
    }

    fn workers(&self, mut group: GroupSpec, at: &str) -> Result<Role, Fault> {
        let name = required(&format!("{at}.groupName"), group.group_name.clone())?;
        let count = |count: Option<Count>, default| count.map_or(default, |Count(count)| count);
        let replicas = count(group.replicas, 0)
            .min(count(group.max_replicas, u64::MAX))
            .max(count(group.min_replicas, 0));
        let hosts = count(group.num_of_hosts, 1);
        let indexes = 0..if group.suspend { 0 } else { replicas * hosts };
        let waiter = json!({"name": "wait-gcs-ready", "resources": guaranteed("200m", "256Mi")});
        append(&mut group.template, "initContainers", waiter);
        let set = self.pods(&self.template(group, at)?, "worker", &name, Numbering::Ray { hosts });
        let name = format_smolstr!("{}-worker", name.to_lowercase());
        Ok(Role { name, set, indexes, told_by: RAY_GROUP_LABEL, comes_last: false })
    }

    fn template(&self, mut group: GroupSpec, at: &str) -> Result<Arc<PodTemplate>, Fault> {
        if let Some(labels) = group.labels.filter(|_| group.template.is_object()) {
            merge(&mut group.template, &json!({"metadata": {"labels": labels}}));
        }
        PodTemplate::read(&group.template, &format!("{at}.template"), self.metadata)
    }

    fn pods(
        &self,
        template: &Arc<PodTemplate>,
        node_type: &str,
        group: &str,
        numbering: Numbering,
    ) -> PodSet {
        let serves = if node_type == "head" { "false" } else { "true" };
        let mut labels: AddedLabels = vec![
            ("ray.io/is-ray-node", "yes".into()),
            ("ray.io/cluster", self.name.clone()),
            ("ray.io/identifier", format_smolstr!("{}-{node_type}", self.name)),
            (RAY_NODE_TYPE_LABEL, node_type.into()),
            (RAY_GROUP_LABEL, group.into()),
            ("app.kubernetes.io/name", "kuberay".into()),
            (CREATOR_LABEL, OPERATOR.into()),
        ];
        labels.extend(self.is_of_service.then(|| ("ray.io/serve", serves.into())));
        PodSet::new(template, Maker::named(WorkloadKind::RayCluster, &self.name), numbering).labelled(labels)
    }
}

/// The pod of the Job that hands a RayJob's work to its cluster.
fn submitter(name: &str, object: &Value) -> Result<Role, Fault> {
    let default = json!({"spec": {"containers": [submitter_container()]}});
    let template =
        Some(&object["spec"]["submitterPodTemplate"]).filter(|it| !it.is_null()).unwrap_or(&default);
    let template = PodTemplate::read(template, "spec.submitterPodTemplate", &object["metadata"])?;
    let set = JobSpec::single(template).pods(name).labelled([
        ("ray.io/originated-from-cr-name", name.into()),
        ("ray.io/originated-from-crd", "RayJob".into()),
        (CREATOR_LABEL, OPERATOR.into()),
    ]);
    Ok(Role { name: "submitter".into(), set, indexes: 0..1, told_by: "job-name", comes_last: true })
}

fn submitter_container() -> Value {
    let resources =
        json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    json!({"name": "ray-job-submitter", "resources": resources})
}

/// A limit stands in for a missing request.
fn guaranteed(cpu: &str, memory: &str) -> Value {
    json!({"limits": {"cpu": cpu, "memory": memory}})
}
