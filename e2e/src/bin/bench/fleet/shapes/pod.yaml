apiVersion: v1
kind: Pod
metadata:
  name: ${POD}
  namespace: default
  labels: {app: app, app.kubernetes.io/instance: "${POD}"}
  annotations: {checksum/config: "${IMAGE}"}
spec:
  nodeName: ${NODE}
  hostname: ${POD}
  subdomain: app
  securityContext: {fsGroup: 1000}
  containers:
    - name: app
      image: registry.example.com/platform/service-00:v1.0.0
      args: [--data-dir=/data, --log-format=json]
      ports: [{name: http, containerPort: 8080}]
      env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
      resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 512Mi}}
      readinessProbe: {httpGet: {path: /ready, port: http}}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: config, mountPath: /etc/app, readOnly: true}
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: "${CLAIM}"}}
    - {name: config, configMap: {name: app-config}}
status:
  phase: Running
  startTime: "2025-01-01T00:00:00Z"
  hostIP: 127.0.0.1
  hostIPs: [{ip: 127.0.0.1}]
  podIP: 127.0.0.1
  podIPs: [{ip: 127.0.0.1}]
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: "2025-01-01T00:00:00Z"}
    - {type: Initialized, status: "True", lastTransitionTime: "2025-01-01T00:00:00Z"}
    - {type: Ready, status: "True", lastTransitionTime: "2025-01-01T00:00:00Z"}
    - {type: ContainersReady, status: "True", lastTransitionTime: "2025-01-01T00:00:00Z"}
    - {type: PodScheduled, status: "True", lastTransitionTime: "2025-01-01T00:00:00Z"}
  containerStatuses:
    - name: app
      ready: true
      started: true
      restartCount: 0
      state: {running: {startedAt: "2025-01-01T00:00:00Z"}}
      containerID: containerd://${CONTAINER}
      image: registry.example.com/platform/service-00:v1.0.0
      imageID: registry.example.com/platform/service-00@sha256:${IMAGE}
