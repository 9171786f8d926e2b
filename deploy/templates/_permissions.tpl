{{/*
What each service may do. Each takes the service, and gives:

  roles:       ClusterRoles that are defined elsewhere
  cluster:     rules for the whole cluster
  namespaces:  rules for one namespace each

The end-to-end tests fail if a service is refused a request, or has a permission that it never uses.
*/}}

{{- define "moorage.permissions.volume-cache" -}}
roles: [system:auth-delegator]
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list, watch, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [moorage.io], resources: [volumedeclarations], verbs: [get, list, watch, create, patch, delete]}
  # For findings. Without one of these, the answers name the gap.
  - {apiGroups: [""], resources: [events, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents, volumesnapshots], verbs: [list, watch]}
  - {apiGroups: [moorage.io], resources: [nodefailures], verbs: [list, watch]}
  # To tell a misspelt namespace from an empty one.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # For the Event on a claim when a finding opens or clears.
  - {apiGroups: [""], resources: [events], verbs: [create]}
namespaces:
  - {{ include "moorage.permissions.lease" . }}
{{- end -}}

{{- define "moorage.permissions.node-health" -}}
roles: [system:auth-delegator, moorage-read{{ if .failover.enabled }}, moorage-place{{ end }}]
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [moorage.io], resources: [nodefailures], verbs: [get, list, watch, create, patch, delete]}
  {{- if .failover.enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if not .failover.dryRun }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- if has "fencer" .peers }}
  - {apiGroups: [moorage.io], resources: [poweroffs], verbs: [create]}
  {{- end }}
  {{- if .failover.deletedNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [create, delete]}
  {{- end }}
  {{- end }}
  {{- end }}
namespaces:
  - {{ include "moorage.permissions.lease" . }}
  {{- if .failover.enabled }}
  - {name: kube-node-lease, rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}]}
  {{- end }}
{{- end -}}

{{- define "moorage.permissions.csi-updater" -}}
roles: [system:auth-delegator, moorage-read]
cluster:
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes], verbs: [list, watch]}
  {{- if not .observeOnly }}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [patch]}
  {{- end }}
namespaces:
  - {{ include "moorage.permissions.lease" . }}
  {{- if not .observeOnly }}
  - {{ include "moorage.permissions.events" . }}
  {{- end }}
{{- end -}}

{{- define "moorage.permissions.disk-action" -}}
roles: [system:auth-delegator, moorage-read]
cluster:
  - {apiGroups: [hwameistor.io], resources: [localdisks], verbs: [list, watch, patch]}
  - {apiGroups: [hwameistor.io], resources: [localdiskactions], verbs: [get, list, watch]}
  - {apiGroups: [hwameistor.io], resources: [localdiskactions/status], verbs: [patch]}
namespaces:
  - {{ include "moorage.permissions.lease" . }}
  - {{ include "moorage.permissions.events" . }}
{{- end -}}

{{- define "moorage.permissions.fencer" -}}
roles: [system:auth-delegator]
cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end -}}

{{- define "moorage.permissions.gateway" -}}
roles: [system:auth-delegator, moorage-relay]
cluster:
  {{- if .extenderBind }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  {{- end }}
  {{- if .sharedWatches }}
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, resourcequotas, services]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  {{- range $kind, $path := .extraKinds }}
  {{- if or (has (base $path) (list "secret" "secrets")) (eq $path "v1/configmaps") }}
  {{- fail (print "gateway.extraKinds." $kind ": Secrets are never served, and ConfigMaps only by gateway.configMapNamespaces") }}
  {{- end }}
  - {apiGroups: [{{ regexReplaceAll "/?[^/]+/[^/]+$" $path "" | quote }}], resources: [{{ base $path | quote }}], verbs: [list, watch]}
  {{- end }}
  {{- end }}
namespaces:
  {{- if .sharedWatches }}
  {{- range .configMapNamespaces | default (list .namespace) }}
  - {name: {{ quote . }}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch]}]}
  {{- end }}
  {{- end }}
  {{- if .clusterClientCA }}
  - name: kube-system
    rules:
      - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
  {{- end }}
{{- end -}}

{{- define "moorage.permissions.agent" -}}
roles: [moorage-report]
{{- end -}}

{{/* RBAC cannot confine `create` to a name. */}}
{{- define "moorage.permissions.lease" -}}
name: {{ quote .namespace }}
    rules:
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
      - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [moorage-{{ .name }}], verbs: [get, watch, update]}
{{- end -}}

{{/* Events about objects without a namespace go to `default`. */}}
{{- define "moorage.permissions.events" -}}
{name: default, rules: [{apiGroups: [""], resources: [events], verbs: [create]}]}
{{- end -}}
