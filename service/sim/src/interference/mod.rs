//! `perf stat` output, the slowdown models fitted on it, and the interference study.

pub mod corun;
pub mod perf;
pub mod placement;
pub mod study;
