{{- $labels := include "moorage.labels" . | fromYaml }}
{{- $telemetry := .Values.telemetry }}

{{- if $telemetry.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict $labels $telemetry.podMonitor.labels | toJson }}
spec:
  # The agents are left out: csi-updater reports on all of them.
  selector:
    matchLabels: {app.kubernetes.io/name: moorage}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: NotIn, values: [agent]}
  podMetricsEndpoints:
    - port: admin
      # The namespace of moorage_finding_info is the finding's, not Moorage's own.
      honorLabels: true
{{- end }}

{{- if $telemetry.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: moorage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict $labels $telemetry.prometheusRule.labels | toJson }}
spec: {{- .Files.Get "alerts.yaml" | replace "docs/alerts.md" ($telemetry.prometheusRule.runbookUrl | default "docs/alerts.md") | nindent 2 }}
{{- end }}

{{- if $telemetry.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: moorage-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge dict $labels $telemetry.dashboard.labels | toJson }}
data:
  moorage.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
