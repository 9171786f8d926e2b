//! Checks of the workspace as a whole.

mod released;
