# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy pair with a queue for devices and some conflicts raises nothing
    interval: 1m
    input_series:
      - {series: 'claimant_leader{instance="a"}', values: 1+0x30}
      - {series: 'claimant_leader{instance="b"}', values: 0+0x30}
      - {series: 'claimant_waiting_pods{instance="a",reason="GuardMissing"}', values: 0+0x30}
      - {series: 'claimant_ready{instance="a"}', values: 1+0x30}
      - {series: 'claimant_guard_armed{instance="a"}', values: 1+0x30}
      - {series: 'claimant_guard_armed{instance="b"}', values: 0 0 1+0x28}
      - {series: 'claimant_degraded{instance="a"}', values: 0+0x30}
      - {series: 'claimant_unfenced_holds{instance="a"}', values: 0+0x30}
      - {series: 'claimant_cache_resets_total{instance="a"}', values: 1+0x30}
      - {series: 'claimant_overlaps{instance="a"}', values: 0+0x30}
      - {series: 'claimant_waiting_pods{instance="a",reason="DevicesInUse"}', values: 40+0x30}
      - {series: 'claimant_writes_total{instance="a",operation="allocate",outcome="ok"}', values: 0+10x30}
      - {series: 'claimant_writes_total{instance="a",operation="allocate",outcome="conflict"}', values: 0+10x30}
      - {series: 'claimant_writes_total{instance="a",operation="allocate",outcome="unknown"}', values: 0+1x30}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[30m])", eval_time: 30m, exp_samples: []}

  - name: a change of leader is quiet, and a lasting gap is not
    interval: 1m
    input_series:
      - {series: 'claimant_leader{instance="a"}', values: 1 1 0 0 0 0 0 0 0}
      - {series: 'claimant_leader{instance="b"}', values: 0 0 0 1 1 0 0 0 0}
    alert_rule_test:
      - {alertname: ClaimantNoLeader, eval_time: 2m, exp_alerts: []}
      - alertname: ClaimantNoLeader
        eval_time: 7m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No claimant replica leads. Pinned pods wait, and with the guard so does every new allocation.

  - name: no replica at all is no leader
    interval: 1m
    alert_rule_test:
      - {alertname: ClaimantNoLeader, eval_time: 2m, exp_alerts: *no-leader}

  - name: an overlap that both replicas see is one alert
    interval: 1m
    input_series:
      - {series: 'claimant_overlaps{instance="a"}', values: 0 2 2}
      - {series: 'claimant_overlaps{instance="b"}', values: 0 2 2}
    alert_rule_test:
      - alertname: ClaimantDeviceOverlap
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Claims hold more of a device than it has. Their DeviceOverlap events name it.

  - name: a leader without its guard, and a replica that is not ready
    interval: 1m
    input_series:
      - {series: 'claimant_waiting_pods{instance="a",reason="GuardMissing"}', values: 1+0x5}
      - {series: 'claimant_ready{instance="b"}', values: 0+0x5}
    alert_rule_test:
      - alertname: ClaimantGuardNotInForce
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The API server does not call the guard, so claimant allocates nothing.
      - {alertname: ClaimantNotReady, eval_time: 4m, exp_alerts: []}
      - alertname: ClaimantNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: Replica b is not ready. Its /readyz says why.

  - name: one failing operation shows, however well the others go
    interval: 1m
    input_series:
      - {series: 'claimant_writes_total{operation="create",outcome="refused"}', values: 0+2x20}
      - {series: 'claimant_writes_total{operation="allocate",outcome="ok"}', values: 0+500x20}
    alert_rule_test:
      - alertname: ClaimantWritesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, operation: create}
            exp_annotations:
              summary: Over a fifth of create writes are refused, throttled or unanswered.

  - name: a reason that does not pass by itself
    interval: 1m
    input_series:
      - {series: 'claimant_waiting_pods{reason="SelectorError"}', values: 1+0x20}
    alert_rule_test:
      - {alertname: ClaimantPodsStuck, eval_time: 14m, exp_alerts: []}
      - alertname: ClaimantPodsStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: SelectorError}
            exp_annotations:
              summary: Pods have been waiting with reason SelectorError for 15 minutes.

  - name: the guard has disarmed itself
    interval: 1m
    input_series:
      - {series: 'claimant_guard_armed{instance="a"}', values: 1 0 0}
    alert_rule_test:
      - alertname: ClaimantGuardDisarmed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The guard is not armed. Other allocators go on unjudged, and claimant allocates nothing. The leader's /readyz says why.

  - name: a fence keeps failing
    interval: 1m
    input_series:
      - {series: 'claimant_unfenced_holds{instance="a"}', values: 0 1 1}
    alert_rule_test:
      - alertname: ClaimantFenceFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Devices are kept back for claims that claimant cannot annotate. Their FenceFailed events say why.

  - name: the caches were read again
    interval: 1m
    input_series:
      - {series: 'claimant_cache_resets_total{instance="a"}', values: 0 0 1}
    alert_rule_test:
      - alertname: ClaimantCacheWasWrong
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Replica a found its caches wrong, as after a restore of etcd, and has read the cluster again.

  - name: a watch beside the guard keeps failing
    interval: 1m
    input_series:
      - {series: 'claimant_degraded{instance="a"}', values: 1+0x6}
    alert_rule_test:
      - alertname: ClaimantDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Replica a is ready, but cannot do all of its work. Its /readyz says why.

  - name: the pod webhooks were turned off with their rights
    interval: 1m
    input_series:
      - {series: 'claimant_pods_not_freed{instance="a"}', values: 3+0x6 0}
      - {series: 'claimant_pods_not_freed{instance="b"}', values: 0+0x7}
    alert_rule_test:
      - {alertname: ClaimantPodsNotFreed, eval_time: 4m, exp_alerts: []}
      - alertname: ClaimantPodsNotFreed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Gated or deferred pods wait for a claimant that cannot free them. Run claimant release.
      - {alertname: ClaimantPodsNotFreed, eval_time: 7m, exp_alerts: []}

  - name: a group has lost a member for good
    interval: 1m
    input_series:
      - {series: 'claimant_groups{instance="a",phase="short"}', values: 1+0x16}
      - {series: 'claimant_groups{instance="a",phase="running"}', values: 5+0x16}
    alert_rule_test:
      - {alertname: ClaimantGroupRunsInPart, eval_time: 14m, exp_alerts: []}
      - alertname: ClaimantGroupRunsInPart
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Groups have been running with too few pods for 15 minutes. claimant status names them.
