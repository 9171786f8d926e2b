apiVersion: v1
kind: PersistentVolume
metadata:
  name: local-${NODE}
  finalizers: [kubernetes.io/pv-protection]
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: local
  local: {path: /mnt/disks/nvme1}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: ["${NODE}"]}]
status: {phase: Available}
