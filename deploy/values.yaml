image:
  # Build it from deploy/Dockerfile. Name your registry here, unless the nodes already have it.
  repository: moorage
  # Empty means the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any key of `defaults` can also be set on one service. There it replaces the default whole.
defaults:
  replicas: 2
  # Callers find replicas through DNS, which CoreDNS caches for up to 30 s. A rollout must not stop
  # an old replica before they know of the new one.
  minReadySeconds: 35
  # All requests here are sized for 5,000 nodes and 50,000 volumes: see docs/performance.md.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  # More flags. `moorage serve PART --help` lists them.
  extraArgs: []
  extraEnv: []

volumeCache:
  enabled: true
  # strict or upstream.
  placementRules: strict
  resources:
    requests: {cpu: 100m, memory: 448Mi}

nodeHealth:
  enabled: true
  failureThreshold: 5m
  # Empty means every driver.
  drivers: []
  failover:
    # Only with this may node-health taint nodes and delete pods.
    enabled: false
    # Say what would be done. The permissions to do it are not granted.
    dryRun: false
    shutdownTaint: false
    # Fence deleted Nodes too. Only with this may node-health create and delete Nodes.
    deletedNodes: false
    webhook:
      url: ""
      # A ConfigMap with the key ca.crt, and a Secret with the key token.
      caConfigMap: ""
      tokenSecret: ""

csiUpdater:
  enabled: true
  # Report only. The permission to write CSINodes is not granted.
  observeOnly: false
  # The leader has a connection from every node's agent.
  resources:
    requests: {cpu: 100m, memory: 320Mi}

diskAction:
  enabled: true

# Powers failed machines off for node-health: see docs/fencer.md. While nodeHealth.failover is off,
# it only checks its targets.
fencer:
  enabled: false
  # Build it from deploy/Dockerfile.fencer. It is pulled as `image` is.
  image: {repository: moorage-fencer, tag: "", digest: ""}
  # Which fence agent reaches each node's machine. Quote numbers.
  targets: []
  # Secrets whose keys the targets name. Only the fencer mounts them.
  secrets: []
  # How long one run of an agent may take, and how often each target is asked for its status.
  timeoutSeconds: 50
  checkPeriod: 1h
  # For a cloud's workload identity.
  serviceAccountAnnotations: {}
  # With networkPolicy.egress: more rules for the fencer alone, to reach BMCs or a cloud's API.
  egress: []
  # Each agent is a Python process, and four checks run at once.
  resources:
    requests: {cpu: 50m, memory: 256Mi}

gateway:
  enabled: true
  # ResourceService, with the permission to list and watch its kinds.
  sharedWatches: true
  # The existing namespaces whose ConfigMaps it serves. Empty means the release's.
  configMapNamespaces: []
  # More kinds for it to serve, as KIND: GROUP/VERSION/PLURAL, such as Job: batch/v1/jobs. Never Secrets.
  extraKinds: {}
  # The extender's bind, with the permission to bind pods.
  extenderBind: false
  # Accept the client certificates that the API server accepts, such as kube-scheduler's.
  clusterClientCA: true
  # A ConfigMap whose ca.crt holds more authorities of client certificates.
  clientCAConfigMap: ""
  # More names and addresses for its certificate.
  extraNames: []
  extraIPs: []
  # How long a stopping replica goes on serving, while nodes take it out of the Service.
  preStopSeconds: 5
  service:
    type: ClusterIP
    # A fixed address, for a kube-scheduler that has no cluster DNS. It goes into the certificate.
    clusterIP: ""
    annotations: {}

# Runs only beside csiUpdater. It takes nothing from `defaults`.
agent:
  enabled: true
  # An existing namespace that allows hostPath volumes. Empty means the release's.
  namespace: ""
  # kubelet's --root-dir. With a wrong one, the pods stay in ContainerCreating.
  kubeletDir: /var/lib/kubelet
  # The folders that hold the CSI plugins' sockets. Empty means KUBELETDIR/plugins.
  pluginDirs: []
  # Where SELinux enforces: {type: spc_t}.
  seLinuxOptions: {}
  resources:
    requests: {cpu: 5m, memory: 16Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  # Fargate and other virtual nodes run no DaemonSets, and would leave a pod Pending each.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  podLabels: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

# "[::]" is IPv6 and IPv4, or IPv4 alone on a node without IPv6. 0.0.0.0 is IPv4 alone.
listenHost: "[::]"

# The services' user and group. null leaves them to the platform.
runAsUser: 65532

# On OpenShift, runAsUser is left out, and the agent may use the SCC `privileged` and runs as spc_t.
# "auto" asks the cluster, which `helm template` cannot.
openShift: auto

# A ResourceQuota for pods with a system-…-critical priority class, if there are any. Without one,
# GKE admits them only in kube-system.
criticalPodsQuota: true

crds:
  # They are upgraded with the release, and outlive it.
  install: true

tls:
  # How long the certificates that the chart itself makes are valid.
  days: 3650
  certManager:
    enabled: false
    # An issuer of yours that fills in ca.crt. Empty means an authority for this release alone.
    issuerRef: {}

networkPolicy:
  enabled: true
  # Who may reach the gateway. Empty means anyone, since kube-scheduler has its host's address.
  gatewayFrom: []
  # Who may reach /metrics. Empty means nobody.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # With any rule here, pods can reach only each other and what the rules allow. Include DNS and
  # the API server.
  egress: []

telemetry:
  logFormat: json
  logLevel: info
  # An OTLP/gRPC collector, such as http://collector.monitoring.svc:4317.
  otlpEndpoint: ""
  # These two need the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where your people can read docs/alerts.md. Each alert links to its section there.
    runbookUrl: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
