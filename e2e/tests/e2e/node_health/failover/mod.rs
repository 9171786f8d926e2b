//! Failover: with the real controllers, and on a bare API server where the test plays their part.

mod automatic;
mod controllers;
mod crashes;
mod deleted;
mod false_proofs;
mod free;
mod operator;
mod steps;
mod webhook;
