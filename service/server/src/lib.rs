//! Berth as a service: the REST API, the Postgres store, and the loops that follow a cloud.

mod api;
mod app;
mod clock;
pub mod cloud;
mod flavor;
mod follow;
mod loops;
mod metrics;
pub mod private_postgres;
mod ratios;
mod samples;
mod service;
pub mod settings;
mod state_dir;
mod store;

pub use service::Service;
