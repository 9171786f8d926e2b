{{- define "moorage.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: moorage-{{ .name }}, namespace: {{ quote .namespace }}}
{{- end -}}

{{- $labels := include "moorage.labels" . | fromYaml | toJson }}
{{- range $name, $part := include "moorage.parts" . | fromYaml }}
{{- $permissions := include (print "moorage.permissions." $name) $part | fromYaml }}
{{- with $permissions.Error }}{{ fail . }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "moorage.metadata" (list $ $part) | nindent 2 }}
  {{- with $part.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- $roles := $permissions.roles }}
{{- with $permissions.cluster }}
{{- $roles = append $roles (print "moorage:" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "moorage:{{ $name }}", labels: {{ $labels }}}
rules: {{- toYaml . | nindent 2 }}
{{- end }}

{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "moorage:{{ $name }}:{{ . }}", labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote . }}}
{{ include "moorage.subjects" $part }}
{{- end }}

{{- /* The release's namespace may be one of those that are named. */}}
{{- $rules := dict }}
{{- range $permissions.namespaces }}
{{- $_ := set $rules .name (concat (get $rules .name | default list) .rules) }}
{{- end }}
{{- range $namespace, $own := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "moorage:{{ $name }}", namespace: {{ quote $namespace }}, labels: {{ $labels }}}
rules: {{- toYaml $own | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "moorage:{{ $name }}", namespace: {{ quote $namespace }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "moorage:{{ $name }}"}
{{ include "moorage.subjects" $part }}
{{- end }}
{{- end }}
