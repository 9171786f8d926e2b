//! Declares nodes failed and recovered, and tells their claims and pods.
