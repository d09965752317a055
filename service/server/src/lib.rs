//! Berth as a service: the REST API, the Postgres store, and the loops that follow a cloud.

mod access;
mod agents;
mod api;
mod app;
mod climate;
mod clock;
pub mod cloud;
mod counters;
mod dashboard;
pub mod doctor;
mod flavor;
mod follow;
#[cfg(test)]
#[path = "../../sim/tests/input/fuzz.rs"]
mod fuzz;
mod history;
mod loops;
mod metrics;
mod plans;
pub mod private_postgres;
mod prometheus;
mod ratios;
mod samples;
mod schedulers;
mod service;
pub mod settings;
mod state_dir;
mod store;
mod tls;

pub use service::Service;
