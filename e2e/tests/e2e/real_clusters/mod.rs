//! What other people's clusters have and a quiet sandbox does not.

mod certificates;
mod idle;
mod issuer;
mod kubeconfigs;
mod proxies;
mod restore;
mod wire;
