{{/* The names and addresses that a service's certificate is for. Takes the part. */}}
{{- define "moorage.names" -}}
{{- $names := list (printf "moorage-%s.%s.svc" .name .namespace) -}}
{{- $ips := list -}}
{{- if eq .name "gateway" -}}
  {{- /* localhost is for a port-forward. */ -}}
  {{- $short := list "moorage-gateway" (print "moorage-gateway." .namespace) "localhost" -}}
  {{- $names = concat $names $short .extraNames -}}
  {{- $ips = concat (list "127.0.0.1" .service.clusterIP) .extraIPs | compact -}}
{{- end -}}
{{- dict "dns" (uniq $names) "ips" (uniq $ips) | toYaml -}}
{{- end -}}
