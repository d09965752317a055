//! The REST API of a Berth that follows no cloud, on a real Postgres.

mod access;
mod agents;
mod asking_first;
mod bad_input;
mod decisions;
mod dedicated;
mod following;
mod harness;
mod interference;
mod neighbours;
mod open_pool;
mod overload;
mod plans;
mod policy;
mod ratios;
mod replicas;
mod rules;
mod samples;
