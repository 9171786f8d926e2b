{{/* What the pods of the services and of the agent share. Each takes the root and the part. */}}

{{- define "moorage.pod.metadata" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
labels:
  {{- merge (include "moorage.selector" $part | fromYaml) (include "moorage.labels" $root | fromYaml) $part.podLabels | toYaml | nindent 2 }}
{{- $annotations := deepCopy ($part.podAnnotations | default dict) }}
{{- /* The fencer reads its targets when it starts. */}}
{{- with $part.targets }}{{ $_ := set $annotations "moorage.io/targets" (toJson . | sha256sum) }}{{ end }}
{{- with $annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "moorage.pod.spec" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
serviceAccountName: moorage-{{ $part.name }}
# A Service's variables, such as MOORAGE_GATEWAY_PORT, could be taken for flags.
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $part $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "moorage.pod.container" -}}
{{- $root := index . 0 }}{{ $part := index . 1 }}{{ $image := $part.image | default $root.Values.image -}}
name: {{ $part.name }}
{{- if $image.digest }}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else }}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{- toYaml $part.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
# Ready means synced, on leader and standby alike.
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 5
  timeoutSeconds: 3
# It answers from the first moment, and never depends on the API server or a peer.
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

{{- define "moorage.pod.args" -}}
{{- $root := index . 0 }}{{ $part := index . 1 }}{{ $telemetry := $root.Values.telemetry -}}
- {{ printf "--admin-listen=%s:7480" $root.Values.listenHost | quote }}
- --log-format={{ $telemetry.logFormat }}
- {{ print "--log-level=" $telemetry.logLevel | quote }}
{{- with $telemetry.otlpEndpoint }}
- {{ print "--otlp-endpoint=" . | quote }}
{{- end }}
{{- if $part.peers }}
- --peer-ca=/etc/moorage/peers/ca.crt
- --peer-token=/etc/moorage/peers
{{- end }}
{{- range $part.peers }}
{{- if and (eq . "fencer") (eq $part.name "node-health") }}
- --failover-webhook=https://moorage-fencer.{{ $root.Release.Namespace }}.svc:7470/fencer/power-off
- --failover-webhook-ca=/etc/moorage/peers/ca.crt
- --failover-webhook-token-file=/etc/moorage/peers/fencer
{{- /* Longer than the fencer's two runs of an agent. */}}
- --failover-webhook-timeout={{ add 20 (mul 2 $root.Values.fencer.timeoutSeconds) }}s
{{- else }}
- --{{ . }}=moorage-{{ . }}.{{ $root.Release.Namespace }}.svc
{{- end }}
{{- end }}
{{- range $part.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}

{{/* The authority of the peers' certificates, and a token for each that no other will accept. */}}
{{- define "moorage.pod.peers" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
- name: peers
  projected:
    sources:
      {{- if $root.Values.tls.certManager.enabled }}
      - secret:
      {{- else }}
      - configMap:
      {{- end }}
          name: moorage-ca
          items: [{key: ca.crt, path: ca.crt}]
      {{- range $part.peers }}
      - serviceAccountToken: {path: {{ . }}, audience: moorage-{{ . }}, expirationSeconds: 3600}
      {{- end }}
{{- end -}}

{{/* Not empty on OpenShift. Takes the root. */}}
{{- define "moorage.openShift" -}}
{{- $setting := toString .Values.openShift -}}
{{- if or (eq $setting "true") (and (eq $setting "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}true{{ end -}}
{{- end -}}
