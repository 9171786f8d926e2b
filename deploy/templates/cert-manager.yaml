{{- if .Values.tls.certManager.enabled }}
{{- $labels := include "moorage.labels" . | fromYaml | toJson }}
{{- $namespaces := include "moorage.namespaces" . | fromYaml }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if and (gt (len $namespaces) 1) (eq ($issuer.kind | default "Issuer") "Issuer") }}
{{- fail "with agent.namespace, tls.certManager.issuerRef must name an issuer for both namespaces, such as a ClusterIssuer" }}
{{- end }}

{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" "moorage" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: moorage-self-signed, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: moorage-authority, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
spec:
  secretName: moorage-authority
  isCA: true
  commonName: Moorage
  duration: 87600h
  # A renewal keeps the key, so that the certificates from before it stay valid.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: moorage-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: moorage, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
spec: {ca: {secretName: moorage-authority}}
{{- end }}

{{- /*
Callers need only ca.crt, but a node may read the whole of any Secret that its pods mount. So they
get it from a certificate whose key is good for nothing.
*/}}
{{- range $namespace, $_ := $namespaces }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: moorage-ca, namespace: {{ quote $namespace }}, labels: {{ $labels }}}
spec:
  secretName: moorage-ca
  dnsNames: [moorage-ca.{{ $namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}

{{- range $name, $part := include "moorage.services" . | fromYaml }}
{{- $names := include "moorage.names" $part | fromYaml }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "moorage.metadata" (list $ $part) | nindent 2 }}
spec:
  secretName: moorage-{{ $name }}-tls
  dnsNames: {{ toJson $names.dns }}
  {{- with $names.ips }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
