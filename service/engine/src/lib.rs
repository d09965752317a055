//! Berth's engine.
