# A second scheduler, for pods with `schedulerName: moorage`, whose volume plugins are switched off.
#
# Moorage alone filters, reserves and binds their volumes, and creates their Bindings. While it is
# down they wait, so leave Moorage's own pods to the default scheduler.
#
# Set urlPrefix to the gateway's --listen address, and kubeconfig to the scheduler's own (or remove
# it, to use the pod's service account).
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
leaderElection:
  # Not the default scheduler's Lease, so its account needs the permission to get and update this one.
  resourceName: moorage-scheduler
# An extender sees only the nodes that the scheduler sampled, and a local volume may be on none.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: moorage
    plugins:
      multiPoint:
        disabled:
          - name: VolumeBinding
          - name: VolumeRestrictions
          - name: VolumeZone
          - name: NodeVolumeLimits
          # Kubernetes 1.30 also has these. Later versions ignore their names.
          - name: EBSLimits
          - name: GCEPDLimits
          - name: AzureDiskLimits
extenders:
  - urlPrefix: http://127.0.0.1:7470/extender
    # Without its plugins the scheduler does not notice that a claim was made or bound. The query
    # has it try such a pod again within seconds.
    filterVerb: filter?retryWaiting
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 5
    nodeCacheCapable: true
    ignorable: false
    # A bind that takes longer goes on, and the scheduler's next try joins it.
    httpTimeout: 30s
