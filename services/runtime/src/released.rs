//! The paths under which release 0.1.0 had what has since moved or been renamed.

pub use moorage_model::{Key, Name, attach_limit, hash_table as room, name, quantity, text, wire};

pub(crate) mod access {
    pub use crate::access::context::AuthContext as Pass;
    pub use crate::access::control::AccessControl as Guard;
}

pub(crate) mod server {
    pub use crate::server::listener::InProcessConnector as Door;
}
