apiVersion: v1
kind: PersistentVolume
metadata:
  name: ${VOLUME}
  annotations: {pv.kubernetes.io/provisioned-by: block.csi.example.com}
  finalizers: [kubernetes.io/pv-protection, external-attacher/block-csi-example-com]
spec:
  capacity: {storage: 20Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: block
  persistentVolumeReclaimPolicy: Delete
  claimRef: {apiVersion: v1, kind: PersistentVolumeClaim, namespace: default, name: "${CLAIM}", uid: "${CLAIM_UID}"}
  csi:
    driver: block.csi.example.com
    volumeHandle: ${HANDLE_0}
    fsType: ext4
    volumeAttributes:
      storage.kubernetes.io/csiProvisionerIdentity: 1735689600000-8081-block.csi.example.com
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: ["${ZONE}"]}]
status: {phase: Bound}
