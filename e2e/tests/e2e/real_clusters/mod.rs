//! What other people's clusters have and a quiet sandbox does not.

mod idle;
mod restore;
mod wire;
