//! Dates that can be read only one way: those with the year first.

use chrono::{DateTime, NaiveDate, NaiveDateTime};

/// Seconds since the Unix epoch. A time with no zone is in UTC, as Nova's are.
pub fn parse(text: &str) -> Option<i64> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp());
    }
    if !text.as_bytes().get(..4)?.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let text = text.trim_end_matches("UTC").trim_end().replace('/', "-").replacen('T', " ", 1);
    let zoned = |format| Some(DateTime::parse_from_str(&text, format).ok()?.to_utc());
    let bare = |format| Some(NaiveDateTime::parse_from_str(&text, format).ok()?.and_utc());
    let day = || Some(NaiveDate::parse_from_str(&text, "%F").ok()?.and_hms_opt(0, 0, 0)?.and_utc());
    let time = bare("%F %T%.f")
        .or_else(|| zoned("%F %T%.f %#z"))
        .or_else(|| bare("%F %R"))
        .or_else(|| zoned("%F %R %#z"))
        .or_else(day);
    time.map(|time| time.timestamp())
}
