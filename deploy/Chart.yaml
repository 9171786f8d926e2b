apiVersion: v2
name: moorage
description: Storage control for Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
# From 1.30 a pod's token names its node, and a preStop hook can sleep without a shell.
kubeVersion: ">=1.30.0-0"
keywords: [storage, csi, failover, scheduling]
