# kube-scheduler with claimant in place of its own DRA plugin. See docs/schedulers/kube-scheduler.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# By default a large cluster is only sampled, and the one node with a free device can be missed.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        # Left on, it allocates before claimant is asked to bind.
        disabled: [{name: DynamicResources}]
extenders:
  # Leave managedResources out: it would hide pods that have only claims.
  - urlPrefix: https://claimant-api.claimant-system.svc/extender
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 5
    nodeCacheCapable: true
    httpTimeout: 30s
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/claimant/ca.crt
      certFile: /etc/claimant/tls.crt
      keyFile: /etc/claimant/tls.key
