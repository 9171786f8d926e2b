//! What every Moorage service shares.
