//! The shared attach/detach state of a cluster's volumes.
