//! Berth's server.
