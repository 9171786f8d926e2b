{{- with $part := get (include "moorage.parts" . | fromYaml) "agent" }}
{{- $both := list $ $part }}
{{- $registry := print $part.kubeletDir "/plugins_registry" | clean }}
{{- $folders := prepend ($part.pluginDirs | default (list (print $part.kubeletDir "/plugins" | clean))) $registry | uniq }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "moorage.metadata" $both | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "moorage.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "moorage.pod.metadata" $both | nindent 6 }}
    spec:
      {{- include "moorage.pod.spec" $both | nindent 6 }}
      automountServiceAccountToken: false
      securityContext:
        # The plugins' sockets are root's. It needs no capability to connect to them.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
        {{- with $part.seLinuxOptions | default (and (include "moorage.openShift" $) (dict "type" "spc_t")) }}
        seLinuxOptions: {{- toYaml . | nindent 10 }}
        {{- end }}
      containers:
        - {{ include "moorage.pod.container" $both | indent 10 | trim }}
          args:
            - agent
            - {{ print "--registration-dir=" $registry | quote }}
            {{- include "moorage.pod.args" $both | nindent 12 }}
          env:
            - name: MOORAGE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with $part.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: admin, containerPort: 7480}
          volumeMounts:
            - {name: peers, mountPath: /etc/moorage/peers, readOnly: true}
            # At the host's paths, by which plugins name their sockets. kubelet stages volumes below
            # plugins/, and its unmounts must reach the pod, or the pod would keep them mounted.
            {{- range $index, $folder := $folders }}
            - name: host-{{ $index }}
              mountPath: {{ quote $folder }}
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
      volumes:
        {{- include "moorage.pod.peers" $both | nindent 8 }}
        # kubelet makes the registry itself, so a missing one is a wrong kubeletDir, and must show.
        {{- range $index, $folder := $folders }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $folder }}, type: {{ eq $folder $registry | ternary "Directory" "DirectoryOrCreate" }}}
        {{- end }}
{{- end }}
