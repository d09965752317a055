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
        expr: max(berth_database_up) == 0 or absent(berth_database_up)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No replica can decide, so boots and moves fail."}
