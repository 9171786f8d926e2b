{{/* Each service's own flags, and the files that they name. Each takes the part. */}}

{{- define "moorage.flags.volume-cache" -}}
- --require-audience
- --placement-rules={{ .placementRules }}
{{- end -}}

{{- define "moorage.flags.node-health" -}}
- --require-audience
- --failure-threshold={{ .failureThreshold }}
{{- range .drivers }}
- {{ print "--driver=" . | quote }}
{{- end }}
{{- if .failover.enabled }}
- --failover
{{- if .failover.dryRun }}
- --failover-dry-run
{{- end }}
{{- if .failover.deletedNodes }}
- --failover-deleted-nodes
{{- end }}
{{- if .failover.shutdownTaint }}
- --failover-shutdown-taint
{{- end }}
{{- with .failover.webhook.url }}
- {{ print "--failover-webhook=" . | quote }}
{{- end }}
{{- if .failover.webhook.caConfigMap }}
- --failover-webhook-ca=/etc/moorage/files/webhook-ca.crt
{{- end }}
{{- if .failover.webhook.tokenSecret }}
- --failover-webhook-token-file=/etc/moorage/files/webhook-token
{{- end }}
{{- end }}
{{- end -}}

{{- define "moorage.flags.csi-updater" -}}
- --require-audience
{{- if .observeOnly }}
- --observe-only
{{- end }}
{{- end -}}

{{- define "moorage.flags.disk-action" -}}
- --require-audience
{{- end -}}

{{- define "moorage.flags.fencer" -}}
- --require-audience
- --fence-config=/etc/moorage/fencer/fence-config.yaml
- --fence-timeout={{ int .timeoutSeconds }}s
- --fence-check-period={{ .checkPeriod }}
{{- end -}}

{{- define "moorage.flags.gateway" -}}
{{- if .clusterClientCA }}
- --cluster-client-ca
{{- end }}
{{- if .clientCAConfigMap }}
- --client-ca=/etc/moorage/files/client-ca.crt
{{- end }}
{{- range .configMapNamespaces }}
- --configmap-namespace={{ . }}
{{- end }}
{{- range $kind, $path := .extraKinds }}
- --extra-kind={{ $kind }}={{ $path }}
{{- end }}
{{- end -}}

{{/* The sources of /etc/moorage/files. */}}
{{- define "moorage.files" -}}
- secret:
    name: moorage-{{ .name }}-tls
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
{{- with .clientCAConfigMap }}
- configMap:
    name: {{ quote . }}
    items: [{key: ca.crt, path: client-ca.crt}]
{{- end }}
{{- if dig "failover" "enabled" false . }}
{{- with .failover.webhook.caConfigMap }}
- configMap:
    name: {{ quote . }}
    items: [{key: ca.crt, path: webhook-ca.crt}]
{{- end }}
{{- with .failover.webhook.tokenSecret }}
- secret:
    name: {{ quote . }}
    items: [{key: token, path: webhook-token}]
{{- end }}
{{- end }}
{{- end -}}
