apiVersion: v1
kind: Event
metadata:
  name: ${POD}.1816a0c0de000001
  namespace: default
involvedObject: {apiVersion: v1, kind: Pod, namespace: default, name: "${POD}", uid: "${POD_UID}"}
type: Normal
reason: SuccessfulAttachVolume
message: 'AttachVolume.Attach succeeded for volume "${VOLUME}" '
source: {component: attachdetach-controller}
reportingComponent: attachdetach-controller
count: 1
firstTimestamp: "2025-01-01T00:00:00Z"
lastTimestamp: "2025-01-01T00:00:00Z"
