{{- $labels := include "moorage.labels" . | fromYaml | toJson }}
{{- $parts := include "moorage.parts" . | fromYaml }}

{{- with and (include "moorage.openShift" .) (get $parts "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "moorage:agent:scc", namespace: {{ quote .namespace }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
{{ include "moorage.subjects" . }}
{{- end }}

{{- $critical := list "system-cluster-critical" "system-node-critical" }}
{{- $namespaces := dict }}
{{- range $parts }}
{{- if and $.Values.criticalPodsQuota (has .priorityClassName $critical) }}{{ $_ := set $namespaces .namespace true }}{{ end }}
{{- end }}
{{- range $namespace, $_ := $namespaces }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: moorage-critical-pods, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
spec:
  # It is there to admit the pods, not to limit them.
  hard: {pods: "1000000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
