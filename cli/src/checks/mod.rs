//! Checks of the workspace as a whole.

mod imports;
mod released;
