//! The two sets of placement rules.

/// Which rules to judge by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Rules {
    /// kube-scheduler's, with its quirks fixed and declared volumes and live limits counted
    #[default]
    Strict,
    /// Exactly kube-scheduler's
    Upstream,
}
