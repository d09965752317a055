//! The one place that reads users' CSV files, and Nova's settings.
//!
//! A file as people save it gives the same rows as a clean one, or an error that names the line
//! and the cause. `docs/workloads.md` lists the forms and the limits.

mod date;
mod header;
mod number;
pub mod oslo;
mod records;
mod source;
mod table;

use std::fmt::{self, Display};

pub use self::header::{Column, Field};
pub use self::source::{Source, read_json};
pub use self::table::{Seen, Table};

pub const MOST_LINES: u64 = 200_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InputError {
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
}

impl InputError {
    pub fn new(file: impl Display, line: Option<u64>, cause: impl Display) -> Self {
        Self { file: file.to_string(), line, cause: cause.to_string() }
    }
}

impl Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

/// Users' text as it appears in a message: short, and with no control character.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 120;
    let start: String = text.chars().take(SHOWN).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
