//! Splits a stream into CSV records of bounded size, and knows the line that each starts on.

use std::io::{self, BufRead};

use csv_core::ReadRecordResult;

pub const LONGEST_ROW: usize = 64 * 1024;
const MOST_COLUMNS: usize = 16_384;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot be read further ({0}); is the file cut short?")]
    Io(#[from] io::Error),
    #[error("the row is longer than {LONGEST_ROW} bytes; is a quote left open?")]
    TooLong,
    #[error("the row has more than {MOST_COLUMNS} columns")]
    TooWide,
    #[error("a quote opens here and never closes")]
    OpenQuote,
}

pub struct Records<R> {
    source: R,
    parser: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    cells: usize,
    /// The parser counts line feeds only, and some files end their lines with returns alone.
    returns: u64,
    line: u64,
}

impl<R: BufRead> Records<R> {
    pub fn new(source: R, delimiter: u8) -> Self {
        Self {
            source,
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            bytes: vec![0; LONGEST_ROW],
            ends: vec![0; MOST_COLUMNS],
            cells: 0,
            returns: 0,
            line: 1,
        }
    }

    /// Moves to the next record, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool, Fault> {
        self.skip_line_ends()?;
        self.line = self.parser.line().max(self.returns + 1);
        self.cells = 0;
        let (mut filled, mut cells, mut last) = (0, 0, 0);
        loop {
            let input = self.source.fill_buf()?;
            let (result, read, written, ended) =
                self.parser.read_record(input, &mut self.bytes[filled..], &mut self.ends[cells..]);
            match input[..read].last() {
                Some(byte) => last = *byte,
                // Only an open quote carries a record past the file's last line end.
                None if input.is_empty() && is_line_end(last) => return Err(Fault::OpenQuote),
                None => {}
            }
            self.source.consume(read);
            filled += written;
            cells += ended;
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => return Err(Fault::TooLong),
                ReadRecordResult::OutputEndsFull => return Err(Fault::TooWide),
                ReadRecordResult::End => return Ok(false),
                ReadRecordResult::Record => {
                    self.returns += u64::from(last == b'\r');
                    self.cells = cells;
                    return Ok(true);
                }
            }
        }
    }

    fn skip_line_ends(&mut self) -> io::Result<()> {
        while let Some(&byte) = self.source.fill_buf()?.first().filter(|b| is_line_end(**b)) {
            self.returns += u64::from(byte == b'\r');
            self.parser.set_line(self.parser.line() + u64::from(byte == b'\n'));
            self.source.consume(1);
        }
        Ok(())
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Cells past the row's end are empty.
    #[inline]
    pub fn raw(&self, index: usize) -> &[u8] {
        if index >= self.cells {
            return &[];
        }
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..self.ends[index]]
    }

    /// A cell without the spaces around it.
    #[inline]
    pub fn cell(&self, index: usize) -> &[u8] {
        self.raw(index).trim_ascii()
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.cells).map(|index| self.cell(index))
    }

    /// How many cells there are, up to the last that is not empty.
    pub fn width(&self) -> usize {
        (0..self.cells).rfind(|index| !self.cell(*index).is_empty()).map_or(0, |last| last + 1)
    }
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
