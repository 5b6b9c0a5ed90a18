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
      # Not claimant_guard_in_force: that stays 0 until there is an unallocated claim to try the guard on.
      - alert: ClaimantGuardNotInForce
        expr: max(claimant_waiting_pods{reason="GuardMissing"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The API server does not call the guard, so claimant allocates nothing.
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
        expr: max by (reason) (claimant_waiting_pods{reason!~"DevicesInUse|ClaimInUse|TooManyConsumers"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods have been waiting with reason {{ $labels.reason }} for 15 minutes.
