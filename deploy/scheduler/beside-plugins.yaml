# The default set-up: Moorage beside kube-scheduler's own volume plugins.
#
# The plugins still filter and bind. Moorage then refuses the nodes that their quirks let through,
# ranks the rest, and keeps preemption off nodes where the pod's volumes would not fit.
#
# Set urlPrefix to the gateway's --listen address, and kubeconfig to the scheduler's own.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  - urlPrefix: http://127.0.0.1:7470/extender
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    # No bindVerb: kube-scheduler never ignores a failed bind, so with one it could not place
    # Moorage's own pods while Moorage is down.
    weight: 5
    nodeCacheCapable: true
    # While Moorage is down, pods are placed by the plugins alone.
    ignorable: true
    httpTimeout: 5s
