apiVersion: v1
kind: Event
metadata:
  name: ${POD}.1816a0c0de000002
  namespace: default
involvedObject:
  apiVersion: v1
  kind: Pod
  namespace: default
  name: ${POD}
  uid: ${POD_UID}
  fieldPath: spec.containers{app}
type: Warning
reason: Unhealthy
message: "Readiness probe failed: HTTP probe failed with statuscode: 503"
source: {component: kubelet, host: "${NODE}"}
reportingComponent: kubelet
reportingInstance: ${NODE}
count: 3
firstTimestamp: "2025-01-01T00:00:00Z"
lastTimestamp: "2025-01-01T00:00:00Z"
