//! The paths under which release 0.1.0 had what has since moved.

pub use moorage_node_health_core::record::crd;

#[cfg(test)]
mod tests {
    #[test]
    fn what_release_0_1_0_made_public_keeps_its_path() {
        let _ = (crate::start, crate::decode_failure, crate::list_failures, None::<crate::Args>);
        assert_eq!((crate::PART, &*crate::crd().spec.names.kind), ("node-health", "NodeFailure"));
    }
}
