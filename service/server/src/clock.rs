//! The wall clock, in the engine's terms.

use berth_engine::ids::Timestamp;
use chrono::{DateTime, Utc};

pub fn now() -> Timestamp {
    Timestamp(Utc::now().timestamp())
}

pub fn date(time: Timestamp) -> DateTime<Utc> {
    DateTime::from_timestamp(time.0, 0).unwrap_or_default()
}
