//! Every public item of each release, at its path. One that goes missing fails the build.
//!
//! Generated messages are left to `buf breaking`, and the sandbox's items to its own tests.
#![allow(unused_imports, reason = "an import is the check")]

/// Names the public fields of a struct.
macro_rules! fields {
    ($owner:ty: $($field:tt)+) => { let _ = |it: &$owner| { $(let _ = &it.$field;)+ }; };
}

/// Names the methods and constants of a type.
macro_rules! members {
    ($owner:ty: $($member:ident)+) => { $(let _ = <$owner>::$member;)+ };
}

mod added_in_0_2;
mod runtime;
mod volume_cache;

#[test]
fn the_other_crates_keep_their_items() {
    use crate::main;
    {
        use moorage_proto::catalog::{DESCRIPTORS, Method, method, pool, services_of};
        fields!(Method: service name streams_in streams_out repeatable);
    }
    {
        use moorage_proto::json::to_value;
    }
    {
        use moorage_proto::time::{duration, from_timestamp, timestamp};
    }
    {
        use moorage_node_health::{Args, PART, crd, decode_failure, list_failures, start};
    }
    {
        use moorage_csi_updater::{Args, PART, start};
    }
    {
        use moorage_csi_updater::agent::{Args, PART, start};
    }
    {
        use moorage_disk_action::{Args, PART, start};
    }
    {
        use moorage_gateway::{PART, ResourceArgs, start};
    }
    {
        use moorage_gateway::page::{About, Backend, ask_for_failures, mount};
        fields!(About: source frozen_at lacks_nodes);
    }
}
