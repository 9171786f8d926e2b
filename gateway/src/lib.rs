//! One address for all of Moorage's services.
