{{- /*
Without cert-manager: an authority, whose key no pod mounts, and a certificate for each service.
Each is read back from the cluster on an upgrade. A certificate is made anew only if its Secret is
gone, or its names or the authority have changed.
*/}}
{{- if not .Values.tls.certManager.enabled }}
{{- $labels := include "moorage.labels" . | fromYaml | toJson }}
{{- $days := int .Values.tls.days }}
{{- $authority := dict }}
{{- with lookup "v1" "Secret" .Release.Namespace "moorage-authority" }}
{{- $authority = buildCustomCert (get .data "tls.crt") (get .data "tls.key") }}
{{- else }}
{{- $authority = genCAWithKey "Moorage" $days (genPrivateKey "ecdsa") }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {name: moorage-authority, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $authority.Cert }}
  tls.key: {{ b64enc $authority.Key }}

{{- range $namespace, $_ := include "moorage.namespaces" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: moorage-ca, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
data:
  ca.crt: {{ quote $authority.Cert }}
{{- end }}

{{- range $name, $part := include "moorage.services" . | fromYaml }}
{{- $names := include "moorage.names" $part | fromYaml }}
{{- $madeFor := print (toJson $names) $authority.Cert | sha256sum }}
{{- $secret := printf "moorage-%s-tls" $name }}
{{- $stored := lookup "v1" "Secret" $part.namespace $secret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ quote $part.namespace }}
  labels: {{ $labels }}
  annotations: {moorage.io/made-for: {{ quote $madeFor }}}
type: kubernetes.io/tls
data:
  {{- if eq (dig "metadata" "annotations" "moorage.io/made-for" "" $stored) $madeFor }}
  tls.crt: {{ get $stored.data "tls.crt" }}
  tls.key: {{ get $stored.data "tls.key" }}
  {{- else }}
  {{- $made := genSignedCertWithKey (print "moorage-" $name) $names.ips $names.dns $days $authority (genPrivateKey "ecdsa") }}
  tls.crt: {{ b64enc $made.Cert }}
  tls.key: {{ b64enc $made.Key }}
  {{- end }}
{{- end }}
{{- end }}
