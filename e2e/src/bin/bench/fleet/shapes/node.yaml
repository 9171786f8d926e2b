apiVersion: v1
kind: Node
metadata:
  name: ${NODE}
  labels:
    beta.kubernetes.io/arch: amd64
    beta.kubernetes.io/os: linux
    example.com/node-pool: workers
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: ${NODE}
    kubernetes.io/os: linux
    node.kubernetes.io/instance-type: general-16
    topology.kubernetes.io/region: region-1
    topology.kubernetes.io/zone: ${ZONE}
  annotations:
    csi.volume.kubernetes.io/nodeid: '{"block.csi.example.com":"${INSTANCE}"}'
    node.alpha.kubernetes.io/ttl: "0"
    volumes.kubernetes.io/controller-managed-attach-detach: "true"
spec:
  providerID: example:///${ZONE}/${INSTANCE}
status:
  capacity: {cpu: "16", memory: 65019804Ki, ephemeral-storage: 104845292Ki, hugepages-1Gi: "0", hugepages-2Mi: "0", pods: "110"}
  allocatable: {cpu: 15890m, memory: 62020508Ki, ephemeral-storage: "95551679124", hugepages-1Gi: "0", hugepages-2Mi: "0", pods: "110"}
  conditions:
    - type: MemoryPressure
      status: "False"
      reason: KubeletHasSufficientMemory
      message: kubelet has sufficient memory available
      lastHeartbeatTime: "2025-01-01T00:00:00Z"
      lastTransitionTime: "2025-01-01T00:00:00Z"
    - type: DiskPressure
      status: "False"
      reason: KubeletHasNoDiskPressure
      message: kubelet has no disk pressure
      lastHeartbeatTime: "2025-01-01T00:00:00Z"
      lastTransitionTime: "2025-01-01T00:00:00Z"
    - type: PIDPressure
      status: "False"
      reason: KubeletHasSufficientPID
      message: kubelet has sufficient PID available
      lastHeartbeatTime: "2025-01-01T00:00:00Z"
      lastTransitionTime: "2025-01-01T00:00:00Z"
    - type: Ready
      status: "True"
      reason: KubeletReady
      message: kubelet is posting ready status
      lastHeartbeatTime: "2025-01-01T00:00:00Z"
      lastTransitionTime: "2025-01-01T00:00:00Z"
  addresses:
    - {type: InternalIP, address: 127.0.0.1}
    - {type: Hostname, address: "${NODE}"}
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  nodeInfo:
    machineID: "${MACHINE}"
    systemUUID: "${MACHINE}"
    bootID: "${BOOT}"
    kernelVersion: 6.1.0-37-amd64
    osImage: Debian GNU/Linux 12 (bookworm)
    containerRuntimeVersion: containerd://2.1.4
    kubeletVersion: v1.34.3
    operatingSystem: linux
    architecture: amd64
  images:
    - {sizeBytes: 400000000, names: ["registry.example.com/platform/service-00@sha256:${IMAGE}", "registry.example.com/platform/service-00:v1.0.0"]}
    - {sizeBytes: 381000000, names: ["registry.example.com/platform/service-01@sha256:${IMAGE}", "registry.example.com/platform/service-01:v1.0.0"]}
    - {sizeBytes: 362000000, names: ["registry.example.com/platform/service-02@sha256:${IMAGE}", "registry.example.com/platform/service-02:v1.0.0"]}
    - {sizeBytes: 343000000, names: ["registry.example.com/platform/service-03@sha256:${IMAGE}", "registry.example.com/platform/service-03:v1.0.0"]}
    - {sizeBytes: 324000000, names: ["registry.example.com/platform/service-04@sha256:${IMAGE}", "registry.example.com/platform/service-04:v1.0.0"]}
    - {sizeBytes: 305000000, names: ["registry.example.com/platform/service-05@sha256:${IMAGE}", "registry.example.com/platform/service-05:v1.0.0"]}
    - {sizeBytes: 286000000, names: ["registry.example.com/platform/service-06@sha256:${IMAGE}", "registry.example.com/platform/service-06:v1.0.0"]}
    - {sizeBytes: 267000000, names: ["registry.example.com/platform/service-07@sha256:${IMAGE}", "registry.example.com/platform/service-07:v1.0.0"]}
    - {sizeBytes: 248000000, names: ["registry.example.com/platform/service-08@sha256:${IMAGE}", "registry.example.com/platform/service-08:v1.0.0"]}
    - {sizeBytes: 229000000, names: ["registry.example.com/platform/service-09@sha256:${IMAGE}", "registry.example.com/platform/service-09:v1.0.0"]}
    - {sizeBytes: 210000000, names: ["registry.example.com/platform/service-10@sha256:${IMAGE}", "registry.example.com/platform/service-10:v1.0.0"]}
    - {sizeBytes: 191000000, names: ["registry.example.com/platform/service-11@sha256:${IMAGE}", "registry.example.com/platform/service-11:v1.0.0"]}
    - {sizeBytes: 172000000, names: ["registry.example.com/platform/service-12@sha256:${IMAGE}", "registry.example.com/platform/service-12:v1.0.0"]}
    - {sizeBytes: 153000000, names: ["registry.example.com/platform/service-13@sha256:${IMAGE}", "registry.example.com/platform/service-13:v1.0.0"]}
    - {sizeBytes: 134000000, names: ["registry.example.com/platform/service-14@sha256:${IMAGE}", "registry.example.com/platform/service-14:v1.0.0"]}
    - {sizeBytes: 115000000, names: ["registry.example.com/platform/service-15@sha256:${IMAGE}", "registry.example.com/platform/service-15:v1.0.0"]}
    - {sizeBytes: 96000000, names: ["registry.example.com/platform/service-16@sha256:${IMAGE}", "registry.example.com/platform/service-16:v1.0.0"]}
    - {sizeBytes: 77000000, names: ["registry.example.com/platform/service-17@sha256:${IMAGE}", "registry.example.com/platform/service-17:v1.0.0"]}
    - {sizeBytes: 58000000, names: ["registry.example.com/platform/service-18@sha256:${IMAGE}", "registry.example.com/platform/service-18:v1.0.0"]}
    - {sizeBytes: 39000000, names: ["registry.example.com/platform/service-19@sha256:${IMAGE}", "registry.example.com/platform/service-19:v1.0.0"]}
  volumesInUse:
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_0}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_1}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_2}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_3}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_4}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_5}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_6}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_7}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_8}
    - kubernetes.io/csi/block.csi.example.com^${HANDLE_9}
  volumesAttached:
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_0}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_1}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_2}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_3}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_4}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_5}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_6}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_7}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_8}", devicePath: ""}
    - {name: "kubernetes.io/csi/block.csi.example.com^${HANDLE_9}", devicePath: ""}
