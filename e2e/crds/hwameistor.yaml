# Minimal stand-ins for HwameiStor's CRDs. They type the fields that disk-action uses, and keep
# any others as they are given.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: localdisks.hwameistor.io}
spec:
  group: hwameistor.io
  scope: Cluster
  names: {kind: LocalDisk, plural: localdisks, shortNames: [ld]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Device, type: string, jsonPath: .spec.devicePath}
        - {name: Reserved, type: boolean, jsonPath: .spec.reserved}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [nodeName, devLinks]
              properties:
                nodeName: {type: string}
                devicePath: {type: string}
                devLinks: {type: array, items: {type: string}}
                capacity: {type: integer, format: int64}
                reserved: {type: boolean}
            status:
              type: object
              properties:
                claimState: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: localdiskactions.hwameistor.io}
spec:
  group: hwameistor.io
  scope: Cluster
  names: {kind: LocalDiskAction, plural: localdiskactions, shortNames: [lda]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [action]
              properties:
                action: {type: string, enum: [reserve]}
                rule:
                  type: object
                  properties:
                    devicePath: {type: string}
                    minCapacity: {type: integer, format: int64}
                    maxCapacity: {type: integer, format: int64}
            status:
              type: object
              properties:
                latestMatchedLds: {type: array, items: {type: string}}
