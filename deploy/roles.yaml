apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-read
rules:
- apiGroups:
  - moorage.io
  resources:
  - state
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-declare
rules:
- apiGroups:
  - moorage.io
  resources:
  - declarations
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-place
rules:
- apiGroups:
  - moorage.io
  resources:
  - placements
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-bind
rules:
- apiGroups:
  - moorage.io
  resources:
  - bindings
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-fence
rules:
- apiGroups:
  - moorage.io
  resources:
  - fences
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-refresh
rules:
- apiGroups:
  - moorage.io
  resources:
  - refreshes
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-report
rules:
- apiGroups:
  - moorage.io
  resources:
  - reports
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: moorage
  name: moorage-relay
rules:
- apiGroups:
  - moorage.io
  resources:
  - callers
  verbs:
  - impersonate
