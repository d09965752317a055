//! Numbers as spreadsheets write them: with a decimal point or comma, and thousands set apart.
//!
//! `1,234` can mean two things. It gets its likelier reading at once, so that files stream, and
//! the file is refused at its end unless its other numbers bear that reading out.

use std::cell::{Cell, OnceCell};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Point,
    Comma,
}

impl Mark {
    fn other(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }

    fn char(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }
}

/// What a column holds, which decides the likelier reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Whole,
    MostlyWhole,
    Fraction,
}

/// What one file has shown of its decimal mark.
#[derive(Default)]
pub struct Notation {
    comma_delimited: bool,
    shown: [Cell<bool>; 2],
    /// The first line and value read on the assumption of each mark.
    assumed: [OnceCell<(u64, String)>; 2],
    /// Whether a doubtful value was read otherwise than a program would have meant it.
    unusual: Cell<bool>,
}

impl Notation {
    pub fn new(delimiter: u8) -> Self {
        Self { comma_delimited: delimiter == b',', ..Self::default() }
    }

    pub fn parse(&self, text: &str, expect: Expect, line: u64) -> Option<f64> {
        let Some(at) = text.bytes().rposition(|byte| matches!(byte, b'.' | b',')) else {
            return read(text, Mark::Point);
        };
        let last = if text.as_bytes()[at] == b'.' { Mark::Point } else { Mark::Comma };
        let (lead, tail) = (&text[..at], &text[at + 1..]);
        let doubtful = is_group(tail) && is_leading_group(lead.trim_start_matches(['-', '+']));
        if !doubtful {
            let mark = if lead.contains(last.char()) { last.other() } else { last };
            return read(text, mark).inspect(|_| self.shown[mark as usize].set(true));
        }
        let plain = last == Mark::Point && self.comma_delimited;
        let mark = if plain || expect == Expect::Fraction { last } else { last.other() };
        if expect == Expect::Whole && mark != last && tail != "000" {
            self.shown[mark as usize].set(true);
        } else {
            self.assumed[mark as usize].get_or_init(|| (line, text.to_owned()));
            self.unusual.set(self.unusual.get() || mark != last || mark == Mark::Comma);
        }
        read(text, mark)
    }

    /// The line and text of a value whose reading the file as a whole leaves in doubt.
    pub fn doubt(&self) -> Option<&(u64, String)> {
        [Mark::Comma, Mark::Point].into_iter().find_map(|mark| {
            let borne_out = self.shown[mark as usize].get() || !self.unusual.get();
            let settled = borne_out && !self.shown[mark.other() as usize].get();
            self.assumed[mark as usize].get().filter(|_| !settled)
        })
    }
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_leading_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len())
        && !digits.starts_with('0')
        && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn read(text: &str, mark: Mark) -> Option<f64> {
    let plain = if mark == Mark::Point { text.parse().ok() } else { None };
    plain.or_else(|| ungrouped(text, mark)?.parse().ok()).filter(|n: &f64| n.is_finite())
}

fn ungrouped(text: &str, mark: Mark) -> Option<String> {
    let (whole, fraction) = text.split_once(mark.char()).unwrap_or((text, ""));
    let separators = [mark.other().char(), ' ', '\u{a0}', '\u{202f}', '\'', '’'];
    let groups: Vec<_> = whole.split(separators).collect();
    let regular = groups.len() == 1
        || is_leading_group(groups[0].trim_start_matches(['-', '+']))
            && groups[1..].iter().all(|group| is_group(group));
    regular.then(|| format!("{}.{fraction}", groups.concat()))
}
