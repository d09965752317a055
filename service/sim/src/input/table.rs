//! The rows of a CSV file, and their values as text, numbers and times.

use std::cell::{Cell, OnceCell};
use std::fmt::Display;
use std::io::{self, BufReader, Cursor, Read};
use std::ops::RangeInclusive;
use std::str::FromStr;

use berth_engine::ids::{Name, Timestamp};
use foldhash::HashMap;

use super::header::Header;
use super::number::{Expect, Notation};
use super::records::{LONGEST_ROW, Records};
use super::{Column, Field, InputError, MOST_LINES, Source, date, quoted};

/// The year 5138. Anything later is a count of milliseconds.
const LATEST_TIME_S: f64 = 1e11;
/// The years 2000 to 2050, as a spreadsheet counts days. It writes a time of day as a fraction.
const SPREADSHEET_DAYS: RangeInclusive<f64> = 36_526.0..=55_153.0;
const TOTALS: [&str; 4] = ["total", "totals", "subtotal", "grand total"];
/// How databases, R, pandas and spreadsheets write an unknown value.
const UNKNOWN: [&str; 10] = ["null", "\\N", "na", "n/a", "#n/a", "nan", "nat", "none", "-", "<na>"];

/// The line of each name so far.
pub type Seen = HashMap<Name, u64>;

type Text = BufReader<io::Chain<Cursor<Vec<u8>>, Box<dyn Read>>>;

/// A cursor over a file's rows: call [`Table::next_row`], then read the row's fields.
pub struct Table {
    name: String,
    header: Header,
    records: Records<Text>,
    notation: Notation,
    /// Whether times are dates or seconds, once one has been read.
    dated: Cell<Option<bool>>,
    /// The line of the first time with a fraction.
    fractional: OnceCell<u64>,
    /// Whether every time so far could be a spreadsheet's count of days.
    daylike: Cell<bool>,
}

impl Table {
    /// Finds the header, and each of `columns` in it.
    pub fn new<const N: usize>(
        source: Source,
        columns: [Column; N],
    ) -> Result<(Self, [Field; N]), InputError> {
        let Source { name, start, rest } = source;
        let Some(header) = Header::find(&start, &columns) else {
            let required: Vec<_> = columns.iter().filter(|c| c.required).map(|c| c.name).collect();
            let lack = if start.trim_ascii().is_empty() { "is empty" } else { "has no header" };
            let cause = format!("{lack}; expected CSV with the columns {}", required.join(", "));
            return Err(InputError::new(name, None, cause));
        };
        let mut fields = [Field(None); N];
        for (field, column) in fields.iter_mut().zip(&columns) {
            *field =
                header.field(column).map_err(|e| InputError::new(&name, Some(header.line), e))?;
        }
        let text = BufReader::with_capacity(LONGEST_ROW, Cursor::new(start).chain(rest));
        let mut table = Self {
            name,
            records: Records::new(text, header.delimiter),
            notation: Notation::new(header.delimiter),
            dated: Cell::new(None),
            fractional: OnceCell::new(),
            daylike: Cell::new(true),
            header,
        };
        while table.advance()? && table.line() < table.header.line {}
        Ok((table, fields))
    }

    /// Every column that has a heading, for tables whose columns the user chooses.
    pub fn headings(&self) -> impl Iterator<Item = (&str, Field)> {
        let headings = self.header.headings.iter().enumerate();
        headings.filter(|(_, h)| !h.is_empty()).map(|(i, h)| (h.as_str(), Field(Some(i))))
    }

    fn advance(&mut self) -> Result<bool, InputError> {
        self.records.advance().map_err(|fault| self.error(fault))
    }

    /// Moves to the next row of data. Read to the end: some faults show only there.
    pub fn next_row(&mut self) -> Result<bool, InputError> {
        while self.advance()? {
            let (width, columns) = (self.records.width(), self.header.headings.len());
            if self.line() > MOST_LINES {
                return Err(self.error(format!("the file has more than {MOST_LINES} lines")));
            }
            let comment = width == 1 && self.records.cell(0).starts_with(b"#");
            if width == 0 || comment || self.repeats_header() {
                continue;
            }
            if width > columns {
                return Err(self.error(format!(
                    "the row has {width} values and the header {columns}; \
                     put quotes around a value that contains {:?}",
                    char::from(self.header.delimiter)
                )));
            }
            let first = self.records.cell(0);
            if TOTALS.iter().any(|word| first.eq_ignore_ascii_case(word.as_bytes())) {
                return Err(self.error("this looks like a row of totals; remove it"));
            }
            return Ok(true);
        }
        self.check_readings().map(|()| false)
    }

    /// Refuses values whose meaning the whole file has left in doubt.
    fn check_readings(&self) -> Result<(), InputError> {
        if let Some(line) = self.fractional.get().filter(|_| self.daylike.get()) {
            let cause = "the times look like a spreadsheet's day numbers; \
                         give them the format YYYY-MM-DD hh:mm:ss and save again";
            return Err(self.error_at(Some(*line), cause));
        }
        let Some((line, text)) = self.notation.doubt() else { return Ok(()) };
        let cause = format!(
            "{} could have decimals or thousands; save numbers with no thousands separator, \
             and a point before decimals",
            quoted(text)
        );
        Err(self.error_at(Some(*line), cause))
    }

    /// As where files were joined end to end.
    fn repeats_header(&self) -> bool {
        let mut headings = self.header.headings.iter().enumerate();
        headings.all(|(index, heading)| self.records.cell(index) == heading.as_bytes())
    }

    pub fn line(&self) -> u64 {
        self.records.line()
    }

    /// A fault of the current row.
    pub fn error(&self, cause: impl Display) -> InputError {
        self.error_at(Some(self.line()), cause)
    }

    pub fn error_at(&self, line: Option<u64>, cause: impl Display) -> InputError {
        InputError::new(&self.name, line, cause)
    }

    /// A fault of one value: `cause` continues "vcpus is "two": ".
    #[cold]
    pub fn bad(&self, field: Field, cause: impl Display) -> InputError {
        let heading = field.0.map_or("a column", |index| &self.header.headings[index]);
        let value = match self.bytes(field) {
            [] => "empty".to_owned(),
            bytes => quoted(&String::from_utf8_lossy(bytes)),
        };
        self.error(format!("{} is {value}: {cause}", heading.escape_debug()))
    }

    /// Reads a field with one of the methods below, and refuses an unknown value.
    pub fn need<T>(
        &self,
        field: Field,
        read: impl FnOnce(&Self, Field) -> Result<Option<T>, InputError>,
    ) -> Result<T, InputError> {
        read(self, field)?.ok_or_else(|| self.bad(field, "every row needs a value there"))
    }

    /// Refuses a second row for `name`, which is that of a `kind` of thing.
    pub fn once(&self, kind: &str, name: &Name, seen: &mut Seen) -> Result<(), InputError> {
        let Some(first) = seen.insert(name.clone(), self.line()) else { return Ok(()) };
        Err(self.error(format!("{kind} {} is already on line {first}", quoted(name.as_str()))))
    }

    #[inline]
    fn bytes(&self, field: Field) -> &[u8] {
        field.0.map_or(&[], |index| self.records.cell(index))
    }

    /// The field's text, unless it is empty or the column is absent.
    pub fn text(&self, field: Field) -> Result<Option<&str>, InputError> {
        let text = str::from_utf8(self.bytes(field))
            .map_err(|_| self.bad(field, "not UTF-8; save the file as \"CSV UTF-8\""))?
            .trim();
        // A quote that follows a space is not CSV's own, so the parser has left it.
        let spaced = |_: &&str| field.0.is_some_and(|i| self.records.raw(i).starts_with(b" "));
        let unquoted = text.strip_prefix('"').filter(spaced).and_then(|t| t.strip_suffix('"'));
        let text = crate::output::unguarded(unquoted.map_or(text, str::trim)).trim_start();
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, field: Field) -> Result<Option<T>, InputError> {
        self.text(field)?.map(|text| text.parse().map_err(|e| self.bad(field, e))).transpose()
    }

    /// The field's text, unless it stands for an unknown value.
    pub fn known(&self, field: Field) -> Result<Option<&str>, InputError> {
        let unknown = |text: &str| UNKNOWN.iter().any(|word| text.eq_ignore_ascii_case(word));
        Ok(self.text(field)?.filter(|text| text.as_bytes()[0].is_ascii_digit() || !unknown(text)))
    }

    /// Like [`Self::parsed`], but `NULL` and its like are no value.
    pub fn parsed_if_known<T: FromStr<Err: Display>>(
        &self,
        field: Field,
    ) -> Result<Option<T>, InputError> {
        self.known(field)?.map_or(Ok(None), |_| self.parsed(field))
    }

    /// Most values are bare digits, which need none of the care that the others get.
    #[inline]
    fn digits(&self, field: Field) -> Option<f64> {
        let bytes = Some(self.bytes(field)).filter(|bytes| (1..=15).contains(&bytes.len()))?;
        let push = |n: u64, b: &u8| b.is_ascii_digit().then(|| n * 10 + u64::from(b - b'0'));
        bytes.iter().try_fold(0, push).map(|n| n as f64)
    }

    fn any_number(&self, field: Field, expect: Expect) -> Result<Option<f64>, InputError> {
        if let Some(number) = self.digits(field) {
            return Ok(Some(number));
        }
        let Some(text) = self.known(field)? else { return Ok(None) };
        let number = self.notation.parse(text, expect, self.line());
        number.map(Some).ok_or_else(|| self.bad(field, "must be a number, with no unit"))
    }

    pub fn number(
        &self,
        field: Field,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, InputError> {
        match self.any_number(field, Expect::Fraction)? {
            Some(n) if !range.contains(&n) => {
                Err(self.bad(field, format!("must be from {} to {}", range.start(), range.end())))
            }
            number => Ok(number),
        }
    }

    pub fn whole(
        &self,
        field: Field,
        range: RangeInclusive<u32>,
    ) -> Result<Option<u32>, InputError> {
        let Some(number) = self.any_number(field, Expect::Whole)? else { return Ok(None) };
        let whole = number as u32;
        if f64::from(whole) == number && range.contains(&whole) {
            return Ok(Some(whole));
        }
        let (least, most) = range.into_inner();
        Err(self.bad(field, format!("must be a whole number from {least} to {most}")))
    }

    /// Seconds or an ISO 8601 date, to the second below. One file uses one of the two.
    pub fn time(&self, field: Field) -> Result<Option<Timestamp>, InputError> {
        let (seconds, dated) = match self.digits(field) {
            Some(seconds) => (seconds, false),
            None => {
                let Some(text) = self.known(field)? else { return Ok(None) };
                let date = date::parse(text).map(|seconds| (seconds as f64, true));
                let number = || self.notation.parse(text, Expect::MostlyWhole, self.line());
                date.or_else(|| Some((number()?, false))).ok_or_else(|| {
                    self.bad(field, "must be seconds, or a date like 2025-01-31T14:00:00Z")
                })?
            }
        };
        if self.dated.replace(Some(dated)) == Some(!dated) {
            return Err(self.bad(field, "the file mixes dates and seconds; use one of them"));
        }
        if seconds.abs() > LATEST_TIME_S {
            return Err(self.bad(field, "too far off; times are in seconds, not milliseconds"));
        }
        self.daylike.set(self.daylike.get() && SPREADSHEET_DAYS.contains(&seconds));
        if seconds.fract() != 0.0 {
            self.fractional.get_or_init(|| self.line());
        }
        Ok(Some(Timestamp(seconds.floor() as i64)))
    }
}
