{{- with get (include "moorage.parts" . | fromYaml) "fencer" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ .) | nindent 2 }}
data:
  fence-config.yaml: {{ dict "targets" .targets | toYaml | quote }}
{{- end }}
