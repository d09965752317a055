//! Berth's sim.
