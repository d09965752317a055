//! Exit codes. An error that carries none exits with 1.

use std::fmt::{self, Display};

use reqwest::StatusCode;

pub const HELP: &str = "Exit codes: 0 done, 1 any other error, 2 bad usage or input, 3 not found, \
    4 not allowed, 5 conflict, 6 service unavailable, 7 a problem was found";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Other = 1,
    /// clap's code for a bad command line, too.
    Invalid = 2,
    NotFound = 3,
    Denied = 4,
    Conflict = 5,
    Unavailable = 6,
    /// The command worked, and its answer is bad news.
    Problem = 7,
}

#[derive(Debug)]
pub struct Failure(Exit, String);

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Exit {
    /// An error, or an error's context, that ends the program with this code.
    pub fn with(self, message: impl Display) -> Failure {
        Failure(self, message.to_string())
    }

    pub fn unless(self, is_fine: bool, message: impl Display) -> anyhow::Result<()> {
        if is_fine { Ok(()) } else { Err(self.with(message).into()) }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Other, |failure| failure.0)
    }
}

impl From<StatusCode> for Exit {
    fn from(status: StatusCode) -> Self {
        match status.as_u16() {
            400 | 413 | 422 => Self::Invalid,
            401 | 403 => Self::Denied,
            404 => Self::NotFound,
            409 | 412 => Self::Conflict,
            502..=504 => Self::Unavailable,
            _ => Self::Other,
        }
    }
}
