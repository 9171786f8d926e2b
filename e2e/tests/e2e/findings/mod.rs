//! `why`, `audit` and the calls behind them.

mod cases;
mod dump;
mod history;
mod live;
mod says;
mod sources;
mod workloads;
