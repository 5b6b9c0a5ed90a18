image:
  repository: claimant
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Serve only pods on nodes with these labels, as in "claimant/serve=true". Every node when empty.
serveNodes: ""
# The resources of device plugins that count as devices. Pods that ask for one are placed, as pods with claims are.
extendedResources: [nvidia.com/gpu, amd.com/gpu]
# More flags for `claimant run`, as in ["--log-format=json"].
extraArgs: []
# More variables for its container, as in [{name: RUST_LOG, value: debug}].
extraEnv: []
# "[::]" is every address, IPv4 and IPv6.
bindAddress: "[::]"
# /healthz, /readyz and /metrics.
metricsPort: 8080
# For a control plane that cannot reach pod addresses, as on EKS with an overlay network. Each replica
# then needs a node of its own, and the namespace must allow the privileged Pod Security level.
hostNetwork: false

guard:
  # Turning the guard off needs `serveNodes`, and the taint claimant/serve on those nodes.
  enabled: true
  # The pods' port. A private GKE cluster's firewall lets the control plane reach only 443 and 10250.
  port: 8443
  # While no replica answers, `block` makes other allocators wait, and `allow` lets them go on unjudged.
  onFailure: block
  # A Secret with tls.crt, tls.key and ca.crt. When empty, claimant is its own authority.
  certificateSecret: ""

schedulerApi:
  enabled: false
  port: 8444
  # A Secret with the server's tls.crt and tls.key, and as ca.crt the authority of the schedulers.
  certificateSecret: claimant-api
  # Open the read-only calls to clients without a certificate, as Volcano needs.
  anonymousReads: false
  # Node scoring: the content of the --config file.
  config: {}

podWebhooks:
  # Place pods, check Bindings and defer pinned pods, in namespaces with the label claimant/mode or
  # claimant/defer-pinned. After you turn this off, run `claimant release`. An uninstall runs it for you.
  enabled: false
  # The schedulers that follow an allocated claim to its node. Any other's pods are tied to that node.
  draSchedulers: [default-scheduler]

provisioning:
  # A group that needs one domain asks for its nodes through a ProvisioningRequest of this class. It needs the pod
  # webhooks. For cluster-autoscaler, it is best-effort-atomic-scale-up.autoscaling.x-k8s.io. Off when empty.
  class: ""

kueue:
  # Answer Kueue's AdmissionChecks whose controllerName is claimant/fit. It needs podWebhooks. Before you turn this off,
  # take the check out of your ClusterQueues. Afterwards, run `claimant release`. An uninstall runs it for you.
  enabled: false

preemption:
  # Evict pods of lower priority for their devices. It needs the guard, and grants the right to evict any pod.
  enabled: false
  # Preempt or move no pod until it has run this long, as in "10m". Off when empty.
  minRunTime: ""

moves:
  # Move pods that have the annotation claimant/movable, to make room for one that waits. It needs podWebhooks.
  enabled: false

saveUp:
  # Keep freed devices for a pod or group that has waited this long, as in "10m". Off when empty. It grants the right
  # to delete any pod, which claimant uses only on a borrower that outstays its loan.
  after: ""
  # The longest that devices are kept idle for one pod or group at a stretch, unless limits bound its start.
  timeout: 30m
  # How many devices the pods behind the first in line may save up for, all together.
  limit: 16

resources:
  requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: false
  # Who may reach each port, as NetworkPolicy peers. An empty list admits everyone.
  apiServerFrom: []
  schedulersFrom: []
  metricsFrom: []

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
  interval: ""
prometheusRule:
  enabled: false
  labels: {}

# Where claimant's own pods run.
# An existing PriorityClass. When empty, the chart makes one that is above every workload.
priorityClassName: ""
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
