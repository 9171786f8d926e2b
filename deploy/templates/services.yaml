{{- range $name, $part := include "moorage.services" . | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "moorage.metadata" (list $ $part) | nindent 2 }}
  {{- with dig "service" "annotations" dict $part }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if eq $name "gateway" }}
  type: {{ $part.service.type }}
  {{- with $part.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  {{- else }}
  # Callers connect to every replica, and find the leader by gRPC health.
  clusterIP: None
  {{- end }}
  selector: {{- include "moorage.selector" $part | nindent 4 }}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc, appProtocol: tls}
{{- end }}
