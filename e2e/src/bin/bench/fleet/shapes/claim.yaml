apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ${CLAIM}
  namespace: default
  labels: {app: app}
  finalizers: [kubernetes.io/pvc-protection]
  annotations:
    pv.kubernetes.io/bind-completed: "yes"
    pv.kubernetes.io/bound-by-controller: "yes"
    volume.beta.kubernetes.io/storage-provisioner: block.csi.example.com
    volume.kubernetes.io/selected-node: ${NODE}
    volume.kubernetes.io/storage-provisioner: block.csi.example.com
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
  storageClassName: block
  volumeName: ${VOLUME}
status:
  phase: Bound
  accessModes: [ReadWriteOnce]
  capacity: {storage: 20Gi}
