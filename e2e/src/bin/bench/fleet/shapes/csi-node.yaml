apiVersion: storage.k8s.io/v1
kind: CSINode
metadata:
  name: ${NODE}
  ownerReferences:
    - {apiVersion: v1, kind: Node, name: "${NODE}", uid: "${NODE_UID}"}
spec:
  drivers:
    - name: block.csi.example.com
      nodeID: ${INSTANCE}
      topologyKeys: [topology.kubernetes.io/zone]
      allocatable: {count: 25}
