apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata:
  name: ${ATTACHMENT}
  annotations: {csi.alpha.kubernetes.io/node-id: "${INSTANCE}"}
  finalizers: [external-attacher/block-csi-example-com]
spec:
  attacher: block.csi.example.com
  nodeName: ${NODE}
  source: {persistentVolumeName: "${VOLUME}"}
status:
  attached: true
  attachmentMetadata: {devicePath: /dev/xvdaa}
