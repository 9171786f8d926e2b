//! Storage control for Kubernetes.
