groups:
  - name: claimant
    rules:
      - alert: ClaimantNoLeader
        expr: absent(claimant_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No claimant replica leads. Pinned pods wait, and with the guard so does every new allocation.
      - alert: ClaimantDeviceOverlap
        expr: max(claimant_overlaps) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Claims hold more of a device than it has. Their DeviceOverlap events name it.
      - alert: ClaimantGuardNotInForce
        expr: max(claimant_waiting_pods{reason="GuardMissing"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The API server does not call the guard, so claimant allocates nothing.
      - alert: ClaimantGuardDisarmed
        expr: max(claimant_guard_armed) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The guard is not armed. Other allocators go on unjudged, and claimant allocates nothing. The leader's /readyz says why.
      - alert: ClaimantFenceFailing
        expr: max(claimant_unfenced_holds) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Devices are kept back for claims that claimant cannot annotate. Their FenceFailed events say why.
      - alert: ClaimantPodsNotFreed
        expr: max(claimant_pods_not_freed) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Gated or deferred pods wait for a claimant that cannot free them. Run claimant release.
      - alert: ClaimantCacheWasWrong
        expr: increase(claimant_cache_resets_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} found its caches wrong, as after a restore of etcd, and has read the cluster again.
      - alert: ClaimantDegraded
        expr: claimant_degraded > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} is ready, but cannot do all of its work. Its /readyz says why.
      - alert: ClaimantNotReady
        expr: claimant_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} is not ready. Its /readyz says why.
      - alert: ClaimantWritesFailing
        expr: |
          sum by (operation) (rate(claimant_writes_total{outcome=~"refused|throttled|unknown"}[5m]))
            / sum by (operation) (rate(claimant_writes_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of {{ $labels.operation }} writes are refused, throttled or unanswered.
      # A queue for busy devices is normal. Every other reason needs someone to act.
      - alert: ClaimantPodsStuck
        expr: max by (reason) (claimant_waiting_pods{reason!~"DevicesInUse|ClaimInUse|TooManyConsumers|QuotaExceeded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods have been waiting with reason {{ $labels.reason }} for 15 minutes.
      - alert: ClaimantGroupRunsInPart
        expr: max(claimant_groups{phase="short"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Groups have been running with too few pods for 15 minutes. claimant status names them.
