//! The ratio loop on one host, through the calls that the service makes.

mod forecast;
mod policy;
mod rig;
mod safety;
mod samples;
