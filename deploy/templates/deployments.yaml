{{- range $name, $part := include "moorage.services" . | fromYaml }}
{{- $both := list $ $part }}
{{- $pause := $part.preStopSeconds | default 0 | int }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $both | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" $part.replicas) }}
  replicas: {{ $part.replicas }}
  {{- end }}
  minReadySeconds: {{ $part.minReadySeconds | default 0 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "moorage.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "moorage.pod.metadata" $both | nindent 6 }}
    spec:
      {{- include "moorage.pod.spec" $both | nindent 6 }}
      # A drain takes at most 15 s.
      terminationGracePeriodSeconds: {{ add $pause 20 }}
      securityContext:
        runAsNonRoot: true
        {{- with and (not (include "moorage.openShift" $)) $.Values.runAsUser }}
        runAsUser: {{ int . }}
        runAsGroup: {{ int . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      # Only nodes that the pod can run on are counted, so one node is enough for every replica.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "moorage.selector" $part | nindent 14 }}
        {{- end }}
      containers:
        - {{ include "moorage.pod.container" $both | indent 10 | trim }}
          args:
            - serve
            - {{ $name }}
            - {{ printf "--listen=%s:7470" $.Values.listenHost | quote }}
            - --tls-cert=/etc/moorage/files/tls.crt
            - --tls-key=/etc/moorage/files/tls.key
            {{- include (print "moorage.flags." $name) $part | trim | nindent 12 }}
            {{- include "moorage.pod.args" $both | nindent 12 }}
          env:
            - name: MOORAGE_LEASE_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with $part.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: admin, containerPort: 7480}
          {{- if $pause }}
          lifecycle:
            preStop: {sleep: {seconds: {{ $pause }}}}
          {{- end }}
          volumeMounts:
            - {name: files, mountPath: /etc/moorage/files, readOnly: true}
            {{- if eq $name "fencer" }}
            - {name: fencer, mountPath: /etc/moorage/fencer, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- if $part.peers }}
            - {name: peers, mountPath: /etc/moorage/peers, readOnly: true}
            {{- end }}
      volumes:
        - name: files
          projected:
            sources: {{- include "moorage.files" $part | nindent 14 }}
        {{- if eq $name "fencer" }}
        - name: fencer
          projected:
            sources:
              - configMap: {name: moorage-fencer}
              {{- range $part.secrets }}
              - secret: {name: {{ quote . }}}
              {{- end }}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- end }}
        {{- if $part.peers }}{{ include "moorage.pod.peers" $both | nindent 8 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "moorage.metadata" $both | nindent 2 }}
spec:
  # Not minAvailable, with which a lone replica would block a node's drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.selector" $part | nindent 6 }}
{{- end }}
