//! `why`, `audit` and the calls behind them.

mod cases;
mod live;
mod says;
mod sources;
