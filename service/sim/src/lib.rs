//! Trace replay, workload generation and studies, all driving the service's own engine.

pub mod evacuate;
pub mod input;
pub mod interference;
pub mod neighbours;
pub mod output;
pub mod overcommit;
pub mod pack;
pub mod report;
pub mod trace;
pub mod workload;
