//! A real Kubernetes control plane on loopback, and Moorage's end-to-end tests.
