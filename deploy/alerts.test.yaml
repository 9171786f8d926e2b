# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  # One ready replica is enough. A part whose replicas have all vanished is missed.
  - interval: 1m
    input_series:
      - series: 'moorage_ready{part="gateway", instance="a"}'
        values: 1+0x20
      - series: 'moorage_ready{part="gateway", instance="b"}'
        values: 0+0x20
      - series: 'moorage_ready{part="node-health"}'
        values: 1 1 stale
      - series: 'moorage_ready{part="agent"}'
        values: 1 1 stale
    alert_rule_test:
      - {alertname: MoorageServiceDown, eval_time: 6m}
      - alertname: MoorageServiceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, part: node-health}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageservicedown
              summary: "No replica of node-health is ready. Its /readyz says why."

  # So is one that never syncs.
  - interval: 1m
    input_series:
      - series: 'moorage_ready{part="volume-cache", instance="a"}'
        values: 0+0x10
      - series: 'moorage_ready{part="volume-cache", instance="b"}'
        values: 0+0x10
    alert_rule_test:
      - {alertname: MoorageServiceDown, eval_time: 4m}
      - alertname: MoorageServiceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, part: volume-cache}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageservicedown
              summary: "No replica of volume-cache is ready. Its /readyz says why."

  # A handover is no outage.
  - interval: 1m
    input_series:
      - series: 'moorage_leader{part="node-health", instance="a"}'
        values: 1 0+0x10
      - series: 'moorage_leader{part="node-health", instance="b"}'
        values: 0 0 1 1 0+0x7
    alert_rule_test:
      - {alertname: MoorageNoLeader, eval_time: 1m}
      - {alertname: MoorageNoLeader, eval_time: 3m}
      - alertname: MoorageNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, part: node-health}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragenoleader
              summary: "No replica of node-health holds its Lease, so it writes nothing."

  # One stale replica counts.
  - interval: 1m
    input_series:
      - series: 'moorage_stale_seconds{part="volume-cache", instance="a"}'
        values: 0+60x5
      - series: 'moorage_stale_seconds{part="volume-cache", instance="b"}'
        values: 0+0x5
    alert_rule_test:
      - {alertname: MoorageStale, eval_time: 2m}
      - alertname: MoorageStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, part: volume-cache}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragestale
              summary: "A replica of volume-cache has lost the API server."

  # An object that was skipped before the first scrape counts.
  - interval: 1m
    input_series:
      - series: 'moorage_watch_unreadable_total{part="disk-action", kind="LocalDisk"}'
        values: 1+0x5
      - series: 'moorage_watch_unreadable_total{part="volume-cache", kind="Pod"}'
        values: 0+0x5
    alert_rule_test:
      - alertname: MoorageObjectsUnreadable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: info, part: disk-action, kind: LocalDisk}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageobjectsunreadable
              summary: "disk-action has skipped a LocalDisk since it started. Its log says which."

  # Neither a caller's own mistakes nor a standby's refusals count.
  - interval: 1m
    input_series:
      - series: 'moorage_grpc_calls_total{part="gateway", service="A", code="OK"}'
        values: 0+90x20
      - series: 'moorage_grpc_calls_total{part="gateway", service="A", code="UNAVAILABLE"}'
        values: 0+10x20
      - series: 'moorage_grpc_calls_total{part="gateway", service="B", code="OK"}'
        values: 0+98x20
      - series: 'moorage_grpc_calls_total{part="gateway", service="B", code="UNAVAILABLE"}'
        values: 0+2x20
      - series: 'moorage_grpc_calls_total{part="gateway", service="B", code="NOT_FOUND"}'
        values: 0+50x20
      - series: 'moorage_grpc_calls_total{part="volume-cache", service="B", code="UNAVAILABLE"}'
        values: 0+50x20
    alert_rule_test:
      - {alertname: MoorageCallsFailing, eval_time: 9m}
      - alertname: MoorageCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: A}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragecallsfailing
              summary: "More than 5% of the calls to A fail."

  # Where moorage_finding_info is dropped, two replicas give one alert for each reason.
  - interval: 1m
    input_series:
      - series: 'moorage_findings{reason="a", severity="critical", instance="a"}'
        values: 1+0x70
      - series: 'moorage_findings{reason="a", severity="critical", instance="b"}'
        values: 1+0x70
      - series: 'moorage_findings{reason="b", severity="warning"}'
        values: 1+0x70
      - series: 'moorage_findings{reason="c", severity="critical"}'
        values: 0+0x70
    alert_rule_test:
      - {alertname: MooragePodsBlocked, eval_time: 4m}
      - alertname: MooragePodsBlocked
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, reason: a}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragepodsblocked
              summary: "Storage keeps pods from running: a."

  # A zone is one alert, whatever the replicas and the claims. Another finding has its own.
  - interval: 1m
    input_series:
      - series: 'moorage_finding_info{reason="zone_down", severity="critical", kind="Zone", object="east", role="parent", primary="true", instance="a"}'
        values: 1+0x20
      - series: 'moorage_finding_info{reason="zone_down", severity="critical", kind="Zone", object="east", role="parent", primary="true", instance="b"}'
        values: 1+0x20
      - series: 'moorage_finding_info{reason="pinned_to_lost_nodes", severity="critical", namespace="shop", kind="PersistentVolumeClaim", object="data-0", role="child", primary="false", instance="a"}'
        values: 1+0x20
      - series: 'moorage_finding_info{reason="pinned_to_lost_nodes", severity="critical", namespace="blog", kind="PersistentVolumeClaim", object="data-1", role="child", primary="false", instance="a"}'
        values: 1+0x20
      - series: 'moorage_finding_info{reason="mount_failed", severity="critical", namespace="shop", kind="Pod", object="db-0", claim="data-db-0", workload_kind="StatefulSet", workload="db", node="n1", role="child", primary="true", id="1", instance="a"}'
        values: 1+0x20
      - series: 'moorage_finding_info{reason="driver_failing", severity="critical", kind="Driver", object="disk", role="parent", primary="false", instance="a"}'
        values: 1+0x20
      - series: 'moorage_findings{reason="pinned_to_lost_nodes", severity="critical", instance="a"}'
        values: 2000+0x20
    alert_rule_test:
      - {alertname: MooragePodsBlocked, eval_time: 4m}
      - alertname: MooragePodsBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, reason: zone_down, kind: Zone, object: east}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragepodsblocked
              summary: "Storage keeps pods from running: zone_down, Zone east."
          - exp_labels: {severity: critical, reason: mount_failed, namespace: shop, kind: Pod, object: db-0,
              claim: data-db-0, workload_kind: StatefulSet, workload: db, node: n1}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragepodsblocked
              summary: "Storage keeps pods from running: mount_failed, Pod db-0 in namespace shop."

  # The scrape's own namespace does not replace the claim's. A restart resolves nothing; a fix does.
  - interval: 1m
    input_series:
      - series: 'moorage_finding_info{reason="claim_lost", severity="critical", namespace="moorage", exported_namespace="shop", kind="PersistentVolumeClaim", object="data", primary="true", instance="a"}'
        values: 1+0x9 stale
      - series: 'moorage_finding_info{reason="claim_lost", severity="critical", namespace="moorage", exported_namespace="shop", kind="PersistentVolumeClaim", object="data", primary="true", instance="b"}'
        values: _x13 1+0x6 stale
    alert_rule_test:
      - alertname: MooragePodsBlocked
        eval_time: 12m
        exp_alerts: &lost
          - exp_labels: {severity: critical, reason: claim_lost, namespace: shop, kind: PersistentVolumeClaim, object: data}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragepodsblocked
              summary: "Storage keeps pods from running: claim_lost, PersistentVolumeClaim data in namespace shop."
      - {alertname: MooragePodsBlocked, eval_time: 16m, exp_alerts: *lost}
      - {alertname: MooragePodsBlocked, eval_time: 27m}

  # What the cap leaves out is an alert, unless a parent stands for it.
  - interval: 1m
    input_series:
      - series: 'moorage_finding_info_omitted{primary="false", severity="critical"}'
        values: 1000+0x10
      - series: 'moorage_finding_info_omitted{primary="true", severity="critical"}'
        values: 0+0x10
      - series: 'moorage_finding_info_omitted{primary="true", severity="warning"}'
        values: 7+0x10
    alert_rule_test:
      - alertname: MoorageFindingsOmitted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefindingsomitted
              summary: "7 findings have no alert of their own. See moorage audit."

  # A warning has an hour to pass.
  - interval: 1m
    input_series:
      - series: 'moorage_findings{reason="a", severity="critical", instance="b"}'
        values: 1+0x70
      - series: 'moorage_findings{reason="b", severity="warning"}'
        values: 1+0x70
      - series: 'moorage_finding_info{reason="b", severity="warning", kind="Node", object="n1", node="n1", primary="true"}'
        values: 1+0x70
    alert_rule_test:
      - {alertname: MoorageFindingsLinger, eval_time: 59m}
      - alertname: MoorageFindingsLinger
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, reason: b, kind: Node, object: n1, node: n1}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefindingslinger
              summary: "Storage has been out of order for an hour: b, Node n1."

  # A drained node that is deleted is no failure.
  - interval: 1m
    input_series:
      - series: 'moorage_nodes_failed{cause="Unreachable", instance="a"}'
        values: 0 0 0 1+0x5
      - series: 'moorage_nodes_failed{cause="Unreachable", instance="b"}'
        values: 0 0 0 1+0x5
      - series: 'moorage_nodes_failed{cause="Deleted"}'
        values: 0 1 0+0x5
    alert_rule_test:
      - {alertname: MoorageNodeFailed, eval_time: 1m}
      - {alertname: MoorageNodeFailed, eval_time: 2m}
      - alertname: MoorageNodeFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, cause: Unreachable}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragenodefailed
              summary: "A node has failed (Unreachable). See kubectl get nodefailures."

  # Events have ten minutes to be written.
  - interval: 1m
    input_series:
      - series: 'moorage_node_events_pending{instance="a"}'
        values: 3+0x15
      - series: 'moorage_node_events_pending{instance="b"}'
        values: 3+0x15
    alert_rule_test:
      - {alertname: MoorageEventsOwed, eval_time: 9m}
      - alertname: MoorageEventsOwed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageeventsowed
              summary: "Claims or pods on a failed node have not got their Event."

  # There is no wait.
  - interval: 1m
    input_series:
      - series: 'moorage_failovers{step="Halted", instance="a"}'
        values: 0 0 1
      - series: 'moorage_failovers{step="Halted", instance="b"}'
        values: 0 0 1
    alert_rule_test:
      - {alertname: MoorageFailoverHalted, eval_time: 1m}
      - alertname: MoorageFailoverHalted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefailoverhalted
              summary: "A fenced node has shown life, and may write to volumes that have moved."

  - interval: 1m
    input_series:
      - series: moorage_other_installations
        values: 0 1 1 1
    alert_rule_test:
      - {alertname: MoorageSecondInstallation, eval_time: 1m}
      - alertname: MoorageSecondInstallation
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragesecondinstallation
              summary: "Another installation writes NodeFailures. The /readyz of node-health names it."

  # A node may stay fenced.
  - interval: 1m
    input_series:
      - series: 'moorage_failovers{step="Detaching"}'
        values: 1+0x15
      - series: 'moorage_failovers{step="Fenced"}'
        values: 1+0x15
    alert_rule_test:
      - {alertname: MoorageFailoverStuck, eval_time: 9m}
      - alertname: MoorageFailoverStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, step: Detaching}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefailoverstuck
              summary: "A failover is stuck at Detaching. See kubectl get nodefailures -o wide."

  # A driver need not ask to be polled.
  - interval: 1m
    input_series:
      - series: 'moorage_attach_limits{state="no_agent"}'
        values: 1+0x35
      - series: 'moorage_attach_limits{state="no_period"}'
        values: 9+0x35
    alert_rule_test:
      - {alertname: MoorageAttachLimitsNotRefreshed, eval_time: 29m}
      - alertname: MoorageAttachLimitsNotRefreshed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, state: no_agent}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageattachlimitsnotrefreshed
              summary: "Attach limits are not kept true (no_agent). See moorage limits."

  # Pods have a quarter of an hour to leave.
  - interval: 1m
    input_series:
      - series: 'moorage_attach_limits_overcommitted'
        values: 1+0x20
    alert_rule_test:
      - {alertname: MoorageAttachLimitOvercommitted, eval_time: 14m}
      - alertname: MoorageAttachLimitOvercommitted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              runbook_url: docs/alerts.md#moorageattachlimitovercommitted
              summary: "A node has more volumes than its limit allows. See moorage limits --overcommitted."

  # A single failure passes.
  - interval: 1m
    input_series:
      - series: 'moorage_disk_write_failures_total'
        values: 0 1+0x19 2+1x25
    alert_rule_test:
      - {alertname: MoorageDiskWritesFailing, eval_time: 17m}
      - alertname: MoorageDiskWritesFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragediskwritesfailing
              summary: "disk-action's writes fail, so a disk that a rule matches may be claimed."

  # One replica that cannot reach a BMC is enough, since node-health may call either.
  - interval: 1m
    input_series:
      - series: 'moorage_fence_targets{state="on", instance="a"}'
        values: 3+0x70
      - series: 'moorage_fence_targets{state="failing", instance="b"}'
        values: 1+0x70
      - series: 'moorage_fence_targets{state="no_target", instance="b"}'
        values: 1+0x70
    alert_rule_test:
      - {alertname: MoorageFenceTargetFailing, eval_time: 14m}
      - alertname: MoorageFenceTargetFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, state: failing}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefencetargetfailing
              summary: "A node could not be powered off (failing). See moorage fence-targets."
      - {alertname: MoorageFenceTargetMissing, eval_time: 59m}
      - alertname: MoorageFenceTargetMissing
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              runbook_url: docs/alerts.md#mooragefencetargetmissing
              summary: "The fencer has no target for a node. See moorage fence-targets."
