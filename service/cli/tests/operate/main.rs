//! The commands that act on a service, run as a user would against a real one.

mod commands;
mod doctor;
mod harness;
mod neighbours;
mod plans;
mod tenants;
