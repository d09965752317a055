//! Finds the header among a file's first rows, and with it the delimiter.

use super::records::Records;

/// How far down a header may be.
const ROWS_SEARCHED: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

/// A column that a reader wants. Case, spaces and punctuation in a heading do not matter.
#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    /// Other headings that mean the same, used when `name` is absent.
    pub aliases: &'static [&'static str],
    pub required: bool,
}

impl Column {
    pub const fn required(name: &'static str, aliases: &'static [&'static str]) -> Self {
        Self { name, aliases, required: true }
    }

    pub const fn optional(name: &'static str, aliases: &'static [&'static str]) -> Self {
        Self { name, aliases, required: false }
    }

    /// Where the best spelling of this column stands among `keys`.
    fn positions(&self, keys: &[String]) -> Vec<usize> {
        let spellings = std::iter::once(&self.name).chain(self.aliases).map(|name| key(name));
        let mut found = spellings
            .map(|spelling| (0..keys.len()).filter(|i| keys[*i] == spelling).collect::<Vec<_>>());
        found.find(|positions| !positions.is_empty()).unwrap_or_default()
    }
}

/// A wanted column, as found in one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub(super) Option<usize>);

pub struct Header {
    pub delimiter: u8,
    pub line: u64,
    pub headings: Vec<String>,
}

fn key(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Header {
    /// The first row of `start` that names the most of `columns`, if any names one.
    pub fn find(start: &[u8], columns: &[Column]) -> Option<Self> {
        let mut best: Option<(_, Self)> = None;
        for delimiter in DELIMITERS {
            let mut records = Records::new(start, delimiter);
            for _ in 0..ROWS_SEARCHED {
                if !matches!(records.advance(), Ok(true)) {
                    break;
                }
                let cells = records.cells().take(records.width());
                let headings = cells.map(|cell| String::from_utf8_lossy(cell).into()).collect();
                let header = Self { delimiter, line: records.line(), headings };
                let keys = header.keys();
                let named = columns.iter().filter(|c| !c.positions(&keys).is_empty()).count();
                let merit = (named, keys.len() > 1, std::cmp::Reverse(header.line));
                if named > 0 && best.as_ref().is_none_or(|(best, _)| merit > *best) {
                    best = Some((merit, header));
                }
            }
        }
        best.map(|(_, header)| header)
    }

    fn keys(&self) -> Vec<String> {
        self.headings.iter().map(|heading| key(heading)).collect()
    }

    pub fn field(&self, column: &Column) -> Result<Field, String> {
        match column.positions(&self.keys())[..] {
            [] if column.required => Err(format!(
                "the header has no column `{}`; it has {}",
                column.name,
                super::quoted(&self.headings.join(", "))
            )),
            [] => Ok(Field(None)),
            [position] => Ok(Field(Some(position))),
            _ => Err(format!("the header has the column `{}` twice", column.name)),
        }
    }
}
