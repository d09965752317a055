//! Opens a user's file, whatever its encoding or compression.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use serde::de::DeserializeOwned;

use super::header::Header;
use super::records::{Fault, LONGEST_ROW};
use super::{Column, InputError};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// A named stream of text, gunzipped if need be.
pub struct Source {
    pub(super) name: String,
    /// Read ahead, to look for the header in.
    pub(super) start: Vec<u8>,
    pub(super) rest: Box<dyn Read>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, InputError> {
        let file = File::open(path).map_err(|e| InputError::new(path.display(), None, e))?;
        Self::new(path.display(), file)
    }

    pub fn new(name: impl Display, bytes: impl Read + 'static) -> Result<Self, InputError> {
        let mut bytes = BufReader::with_capacity(LONGEST_ROW, bytes);
        let start = bytes.fill_buf().map_err(|e| InputError::new(&name, None, e))?;
        if start.starts_with(ZIP_MAGIC) {
            return Err(InputError::new(name, None, "is a workbook or a zip file; save it as CSV"));
        }
        let bytes: Box<dyn Read> = match start.starts_with(GZIP_MAGIC) {
            true => Box::new(MultiGzDecoder::new(bytes)),
            false => Box::new(bytes),
        };
        let mut text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut start = Vec::new();
        match text.by_ref().take(LONGEST_ROW as u64).read_to_end(&mut start) {
            Ok(_) => Ok(Self { name: name.to_string(), start, rest: Box::new(text) }),
            Err(error) => Err(InputError::new(name, None, Fault::Io(error))),
        }
    }

    pub fn has_column(&self, column: Column) -> bool {
        Header::find(&self.start, &[column]).is_some()
    }

    /// All of a small file that is not a table.
    pub fn into_bytes(self, limit: usize) -> Result<Vec<u8>, InputError> {
        let Self { name, start: mut bytes, rest } = self;
        match rest.take(limit as u64).read_to_end(&mut bytes) {
            Ok(_) if bytes.len() <= limit => Ok(bytes),
            Ok(_) => Err(InputError::new(name, None, format!("is larger than {limit} bytes"))),
            Err(error) => Err(InputError::new(name, None, Fault::Io(error))),
        }
    }
}

/// Reads a JSON file of at most `limit` bytes. `wanted` says what it should hold.
pub fn read_json<T: DeserializeOwned>(
    path: &Path,
    limit: usize,
    wanted: &str,
) -> Result<T, InputError> {
    let json = Source::open(path)?.into_bytes(limit)?;
    let refuse = |cause: &dyn Display| {
        InputError::new(path.display(), None, format!("not {wanted}: {cause}"))
    };
    let mut parser = serde_json::Deserializer::from_slice(&json);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| refuse(&error))?;
    parser.end().map_err(|error| refuse(&error))?;
    Ok(value)
}
