//! The labels by which workload controllers tell their pods apart.

/// Tells the pods of one ReplicaSet of a Deployment.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// A pod's number in a StatefulSet.
pub const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
/// The name of a StatefulSet's pod.
pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
/// Names a pod's Job.
pub const JOB_NAME_LABEL: &str = "batch.kubernetes.io/job-name";
/// A pod's number in an indexed Job.
pub const COMPLETION_INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";

/// Names a pod's JobSet.
pub const JOB_SET_LABEL: &str = "jobset.sigs.k8s.io/jobset-name";
/// Names a pod's entry in its JobSet.
pub const REPLICATED_JOB_LABEL: &str = "jobset.sigs.k8s.io/replicatedjob-name";
/// The number of a pod's Job among its like in a JobSet.
pub const JOB_INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-index";
/// The number of a pod's Job among all Jobs of its JobSet.
pub const JOB_GLOBAL_INDEX_LABEL: &str = "jobset.sigs.k8s.io/job-global-index";
/// Tells a JobSet's Job from all others in the cluster.
pub const JOB_KEY_LABEL: &str = "jobset.sigs.k8s.io/job-key";

/// Names a pod's LeaderWorkerSet.
pub const LEADER_WORKER_SET_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
/// The number of a pod's replica in its LeaderWorkerSet.
pub const REPLICA_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
/// Tells a LeaderWorkerSet's replica from all others in the cluster.
pub const REPLICA_KEY_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-key";
/// A pod's number in its replica of a LeaderWorkerSet.
pub const WORKER_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// Names a pod's PyTorchJob or MPIJob.
pub const KUBEFLOW_JOB_LABEL: &str = "training.kubeflow.org/job-name";
/// Names the controller of that job.
pub const KUBEFLOW_OPERATOR_LABEL: &str = "training.kubeflow.org/operator-name";
/// The value of [`KUBEFLOW_OPERATOR_LABEL`] for an MPIJob of `v2beta1`.
pub const MPI_OPERATOR: &str = "mpi-operator";
/// A pod's role in a job of `kubeflow.org/v1`.
pub const KUBEFLOW_TYPE_LABEL: &str = "training.kubeflow.org/replica-type";
/// A pod's role in an MPIJob of `v2beta1`. In a job of `v1`, only the pod that leads has it.
pub const KUBEFLOW_ROLE_LABEL: &str = "training.kubeflow.org/job-role";
/// A pod's number in its role.
pub const KUBEFLOW_INDEX_LABEL: &str = "training.kubeflow.org/replica-index";

/// Either `head` or `worker`.
pub const RAY_NODE_TYPE_LABEL: &str = "ray.io/node-type";
/// Names a pod's group in its RayCluster.
pub const RAY_GROUP_LABEL: &str = "ray.io/group";
/// The number of a worker's replica in that group.
pub const RAY_REPLICA_LABEL: &str = "ray.io/worker-group-replica-index";
/// A worker's number in a replica that has several hosts.
pub const RAY_HOST_LABEL: &str = "ray.io/replica-host-index";
