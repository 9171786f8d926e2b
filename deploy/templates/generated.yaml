{{- /* What `moorage roles` and `moorage crds` print. */}}
{{ .Files.Get "roles.yaml" }}

{{- /*
The CRDs are not in crds/, which Helm never upgrades: an old CRD would silently drop new fields.
They are kept on uninstall, since deleting them would delete every declaration and record.
*/}}
{{- if .Values.crds.install }}
{{- range regexSplit "(?m)^---$" (.Files.Get "crds.yaml") -1 }}
{{- with fromYaml . }}
---
{{ merge . (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
