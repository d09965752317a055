//! Berth's sim.

pub mod report;
