# Prometheus rules for one cluster's Moorage. They rely on no label of the scrape.
groups:
  - name: moorage-services
    rules:
      - alert: MoorageServiceDown
        # Any part may be switched off, so only those that were seen lately are missed.
        expr: |
          count by (part) (count_over_time(moorage_ready{part!="agent"}[6h]))
            unless max by (part) (moorage_ready) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook_url: docs/alerts.md#moorageservicedown
          summary: "No replica of {{ $labels.part }} is ready. Its /readyz says why."
      - alert: MoorageNoLeader
        expr: max by (part) (moorage_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          runbook_url: docs/alerts.md#mooragenoleader
          summary: "No replica of {{ $labels.part }} holds its Lease, so it writes nothing."
      - alert: MoorageStale
        expr: max by (part) (moorage_stale_seconds) > 120
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragestale
          summary: "A replica of {{ $labels.part }} has lost the API server."
      - alert: MoorageObjectsUnreadable
        # Not an increase: most such objects are met in the first list, before any scrape.
        expr: max by (part, kind) (moorage_watch_unreadable_total) > 0
        labels: {severity: info}
        annotations:
          runbook_url: docs/alerts.md#moorageobjectsunreadable
          summary: "{{ $labels.part }} has skipped a {{ $labels.kind }} since it started. Its log says which."
      - alert: MoorageCallsFailing
        # At the gateway only: a standby's refusals are retried, and no caller sees them.
        expr: |
          sum by (service) (rate(moorage_grpc_calls_total{part="gateway", code=~"UNAVAILABLE|INTERNAL|UNKNOWN|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED"}[5m]))
            / sum by (service) (rate(moorage_grpc_calls_total{part="gateway"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragecallsfailing
          summary: "More than 5% of the calls to {{ $labels.service }} fail."

  - name: moorage-storage
    rules:
      - alert: MooragePodsBlocked
        # A scrape without honor_labels renames our namespace label. The last line is for one that
        # drops the series. keep_firing_for bridges a restart, and the wait of a parent that takes over.
        expr: |
          max by (reason, namespace, kind, object, claim, workload_kind, workload, node) (
            label_replace(moorage_finding_info{primary="true", severity="critical"},
              "namespace", "$1", "exported_namespace", "(.+)"))
          or (max by (reason) (moorage_findings{severity="critical"}) > 0 unless on () moorage_finding_info)
        for: 5m
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          runbook_url: docs/alerts.md#mooragepodsblocked
          summary: >-
            Storage keeps pods from running: {{ $labels.reason }}
            {{- with $labels.object }}, {{ $labels.kind }} {{ . }}{{ end }}
            {{- with $labels.namespace }} in namespace {{ . }}{{ end }}.
      - alert: MoorageFindingsLinger
        expr: |
          max by (reason, namespace, kind, object, claim, workload_kind, workload, node) (
            label_replace(moorage_finding_info{primary="true", severity="warning"},
              "namespace", "$1", "exported_namespace", "(.+)"))
          or (max by (reason) (moorage_findings{severity="warning"}) > 0 unless on () moorage_finding_info)
        for: 1h
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragefindingslinger
          summary: >-
            Storage has been out of order for an hour: {{ $labels.reason }}
            {{- with $labels.object }}, {{ $labels.kind }} {{ . }}{{ end }}
            {{- with $labels.namespace }} in namespace {{ . }}{{ end }}.
      - alert: MoorageFindingsOmitted
        expr: max by (severity) (moorage_finding_info_omitted{primary="true"}) > 0
        for: 5m
        annotations:
          runbook_url: docs/alerts.md#mooragefindingsomitted
          summary: "{{ $value }} findings have no alert of their own. See moorage audit."
      - alert: MoorageNodeFailed
        expr: max by (cause) (moorage_nodes_failed) > 0
        # A node that is drained and deleted is failed for a moment.
        for: 1m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragenodefailed
          summary: "A node has failed ({{ $labels.cause }}). See kubectl get nodefailures."
      - alert: MoorageEventsOwed
        expr: max(moorage_node_events_pending) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#moorageeventsowed
          summary: Claims or pods on a failed node have not got their Event.
      - alert: MoorageFailoverHalted
        expr: max(moorage_failovers{step="Halted"}) > 0
        labels: {severity: critical}
        annotations:
          runbook_url: docs/alerts.md#mooragefailoverhalted
          summary: A fenced node has shown life, and may write to volumes that have moved.
      - alert: MoorageFailoverStuck
        expr: max by (step) (moorage_failovers{step=~"Waiting|PoweringOff|Tainting|Releasing|Detaching|Untainting"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          runbook_url: docs/alerts.md#mooragefailoverstuck
          summary: "A failover is stuck at {{ $labels.step }}. See kubectl get nodefailures -o wide."
      - alert: MoorageSecondInstallation
        expr: max(moorage_other_installations) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragesecondinstallation
          summary: Another installation writes NodeFailures. The /readyz of node-health names it.
      - alert: MoorageFenceTargetFailing
        expr: max by (state) (moorage_fence_targets{state!~"on|off|unchecked|no_target"}) > 0
        # A check that fails is repeated after five minutes.
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragefencetargetfailing
          summary: "A node could not be powered off ({{ $labels.state }}). See moorage fence-targets."
      - alert: MoorageFenceTargetMissing
        expr: max(moorage_fence_targets{state="no_target"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          runbook_url: docs/alerts.md#mooragefencetargetmissing
          summary: The fencer has no target for a node. See moorage fence-targets.
      - alert: MoorageAttachLimitsNotRefreshed
        expr: max by (state) (moorage_attach_limits{state=~"failing|no_agent|no_plugin|invalid_period"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#moorageattachlimitsnotrefreshed
          summary: "Attach limits are not kept true ({{ $labels.state }}). See moorage limits."
      - alert: MoorageAttachLimitOvercommitted
        expr: max(moorage_attach_limits_overcommitted) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#moorageattachlimitovercommitted
          summary: A node has more volumes than its limit allows. See moorage limits --overcommitted.
      - alert: MoorageDiskWritesFailing
        expr: sum(rate(moorage_disk_write_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook_url: docs/alerts.md#mooragediskwritesfailing
          summary: disk-action's writes fail, so a disk that a rule matches may be claimed.
