{{/*
The parts, and who calls whom. Names are fixed, as those of Leases, token audiences and ClusterRoles
are, so a cluster has one release.
*/}}

{{/* Each part that is switched on: its values, with its name, namespace and peers. */}}
{{- define "moorage.parts" -}}
{{- $keys := dict "volume-cache" "volumeCache" "node-health" "nodeHealth" "csi-updater" "csiUpdater" "disk-action" "diskAction" "fencer" "fencer" "gateway" "gateway" -}}
{{- $parts := dict -}}
{{- range $name, $key := $keys -}}
  {{- $own := get $.Values $key | default dict -}}
  {{- if $own.enabled -}}
    {{- $part := dict "name" $name "namespace" $.Release.Namespace "peers" (list "volume-cache") -}}
    {{- range $setting, $value := $.Values.defaults }}{{ $_ := set $part $setting $value }}{{ end -}}
    {{- range $setting, $value := $own }}{{ $_ := set $part $setting $value }}{{ end -}}
    {{- $_ := set $parts $name $part -}}
  {{- end -}}
{{- end -}}
{{- with get $parts "volume-cache" }}{{ $_ := set . "peers" list }}{{ end -}}
{{- with get $parts "fencer" -}}
  {{- $_ := set . "peers" list -}}
  {{- $health := get $parts "node-health" | default dict -}}
  {{- if dig "failover" "enabled" false $health -}}
    {{- if $health.failover.webhook.url }}{{ fail "set only one of fencer.enabled and nodeHealth.failover.webhook.url" }}{{ end -}}
    {{- $_ := set $health "peers" (append $health.peers "fencer") -}}
  {{- end -}}
{{- end -}}
{{- with get $parts "gateway" }}{{ $_ := set . "peers" (without (keys $parts | sortAlpha) "gateway") }}{{ end -}}
{{- if and .Values.agent.enabled .Values.csiUpdater.enabled -}}
  {{- $own := dict "name" "agent" "namespace" (.Values.agent.namespace | default .Release.Namespace) "peers" (list "csi-updater") -}}
  {{- $_ := set $parts "agent" (merge $own (deepCopy .Values.agent)) -}}
{{- end -}}
{{- toYaml $parts -}}
{{- end -}}

{{/* The parts that serve: all but the agent. */}}
{{- define "moorage.services" -}}
{{- omit (include "moorage.parts" . | fromYaml) "agent" | toYaml -}}
{{- end -}}

{{/* The namespaces that pods run in, as the keys of a map. */}}
{{- define "moorage.namespaces" -}}
{{- $namespaces := dict .Release.Namespace true -}}
{{- range include "moorage.parts" . | fromYaml }}{{ $_ := set $namespaces .namespace true }}{{ end -}}
{{- toYaml $namespaces -}}
{{- end -}}

{{- define "moorage.labels" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The labels that pick a part's pods. Takes the part. */}}
{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/component: {{ .name }}
{{- end -}}

{{/* The metadata of an object that is named after a part. Takes the root and the part. */}}
{{- define "moorage.metadata" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
name: moorage-{{ $part.name }}
namespace: {{ $part.namespace | quote }}
labels:
  {{- include "moorage.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ $part.name }}
{{- end -}}
