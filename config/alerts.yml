# Prometheus alerts for Berth. docs/operations.md says what to do about each.
groups:
  - name: berth
    rules:
      - alert: BerthRuleBroken
        expr: max(berth_violations) > 0
        labels: {severity: critical}
        annotations: {summary: "Running VMs break an isolation rule. See /v1/violations."}
      - alert: BerthHoldOverdue
        expr: max(berth_holds_overdue) > 0
        labels: {severity: warning}
        annotations: {summary: "Nova may have abandoned a request. See /v1/holds."}
      - alert: BerthUnlabelledHosts
        expr: max(berth_unlabelled_hosts) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Some hosts name no domain at a level that a rule needs. See /v1/violations."}
      - alert: BerthSyncBehind
        expr: min(berth_sync_age_seconds) > 300
        labels: {severity: warning}
        annotations: {summary: "Berth has not completed a read of the cloud for five minutes."}
      - alert: BerthCannotDecide
        expr: max(berth_ready) == 0 or absent(berth_ready)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No replica can decide, so boots and moves fail."}
      - alert: BerthRulesNotEnforced
        expr: min(berth_enforcing) == 0 and max(berth_rules) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "There are isolation rules, and not every scheduler obeys Berth. See /v1/status."}
  - name: berth-ratios
    rules:
      - alert: BerthRatioOverwritten
        expr: max(berth_ratios_overwritten) > 0
        labels: {severity: warning}
        annotations: {summary: "Something else has set a ratio that Berth wrote. See /v1/ratios."}
      - alert: BerthRatioWritesFail
        expr: sum(rate(berth_ratio_writes_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Berth cannot write ratios to Placement. See /v1/ratios."}
      - alert: BerthRatioNotRestored
        expr: max(berth_ratios_too_full) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Some hosts are too full for their original ratio. See /v1/ratios."}
      - alert: BerthRulesPending
        expr: max(berth_rules_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A scheduler has yet to learn some rules, and could break them in an outage. See /v1/open-pool."}
      # Only the leader has this metric, and only after its first pass.
      - alert: BerthRatioLoopBehind
        expr: min(berth_ratio_pass_age_seconds) > 600 or (absent(berth_ratio_pass_age_seconds) and max(berth_ready) == 1)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Berth is not planning ratios."}
      - alert: BerthSamplesStale
        expr: max(berth_ratio_hosts{status="stale"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Samples of some hosts have stopped. See /v1/ratios."}
      - alert: BerthHostsOverloaded
        expr: max by (resource) (berth_ratio_hosts{status="retreating"}) > 0
        labels: {severity: warning}
        annotations: {summary: "Some hosts have shown signs of {{ $labels.resource }} overload. See /v1/ratios."}
      - alert: BerthPullFails
        expr: max(berth_prometheus_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Berth cannot read hosts' usage from Prometheus. See /v1/prometheus."}
  - name: berth-failures
    rules:
      - alert: BerthReserveLost
        expr: max(berth_reserves_lost) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The cloud would not survive a loss that its policy names. See /v1/reserve."}
      - alert: BerthReserveScattered
        expr: max(berth_reserves_scattered) > 0
        for: 1h
        labels: {severity: info}
        annotations: {summary: "Some of a failure reserve is on hosts in use. See /v1/reserve."}
      - alert: BerthInstancesStranded
        expr: max(berth_instances_stranded) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "VMs are on hosts that are down."}
      - alert: BerthEmergency
        expr: max(berth_emergency) > 0
        labels: {severity: warning}
        annotations: {summary: "Evacuations may go past the CPU forecast. See /v1/emergency."}
      - alert: BerthPlanFailed
        expr: max(berth_plans_failed) > 0
        labels: {severity: warning}
        annotations: {summary: "A plan has stopped at a failure. See /v1/plans."}
      - alert: BerthMoveStuck
        expr: max(berth_plan_move_age_seconds) > 1800
        labels: {severity: warning}
        annotations: {summary: "A plan's move has been under way for half an hour. See /v1/plans."}
