//! The REST API of a Berth that follows no cloud, on a real Postgres.

mod bad_input;
mod decisions;
mod harness;
mod replicas;
mod rules;
