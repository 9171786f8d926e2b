{{- /* Picks a part's pods from any namespace. */}}
{{- define "moorage.pods" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote .namespace }}}
  podSelector:
    matchLabels: {{- include "moorage.selector" . | nindent 6 }}
{{- end -}}

{{- $policy := .Values.networkPolicy }}
{{- $parts := include "moorage.parts" . | fromYaml }}
{{- if $policy.enabled }}
{{- range $name, $part := $parts }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "moorage.metadata" (list $ $part) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "moorage.selector" $part | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- if eq $name "gateway" }}
    - ports: [{port: 7470}]
      {{- with $policy.gatewayFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- range $caller := $parts }}
    {{- if has $name $caller.peers }}
    - ports: [{port: 7470}]
      from: {{- include "moorage.pods" $caller | nindent 8 }}
    {{- end }}
    {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 7480}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- range $part.peers }}
    {{- with get $parts . }}
    - ports: [{port: 7470}]
      to: {{- include "moorage.pods" . | nindent 8 }}
    {{- end }}
    {{- end }}
    {{- concat . ($part.egress | default list) | toYaml | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
