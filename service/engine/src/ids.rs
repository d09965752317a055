//! Names for the things that Berth keeps apart, so that one cannot stand in for another.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

macro_rules! uuid_id {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
        )]
        pub struct $name(pub Uuid);

        impl $name {
            /// The `n`th of a numbered series, for generated fleets.
            pub const fn numbered(n: u64) -> Self {
                Self(Uuid::from_u128(n as u128))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

uuid_id! {
    /// A compute node's uuid, which is also its Placement provider's.
    HostId;
    /// A Nova server's uuid.
    InstanceId;
    /// A Nova server group's uuid.
    ServerGroupId;
    /// A Nova cell's uuid.
    CellId;
    /// One answer to one scheduling round. A hold bears the id of the decision that opened it.
    DecisionId;
}

const LONGEST_NAME: usize = 255;

macro_rules! text_id {
    ($($(#[$doc:meta])* $name:ident = $canonical:expr;)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
        )]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadName;

            fn from_str(text: &str) -> Result<Self, BadName> {
                Ok(Self($canonical(checked(text)?)))
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;

            fn try_from(text: String) -> Result<Self, BadName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

text_id! {
    /// A Keystone project's id. One that is a uuid is the same in upper case or with dashes.
    ProjectId = keystone_id;
    /// A Keystone domain's id, spelt as freely as a project's.
    DomainId = keystone_id;
    /// Nova's id for one API call, shared by all the scheduling rounds that the call causes.
    RequestId = Arc::from;
    /// What an operator calls a host, a rack, a level, a group or an application.
    Name = Arc::from;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be 1 to {LONGEST_NAME} characters, none of them a control character")]
pub struct BadName;

/// Stray spaces are dropped: a rack typed as `r1 ` must not become a rack of its own.
fn checked(text: &str) -> Result<&str, BadName> {
    let text = text.trim();
    let fits = (1..=LONGEST_NAME).contains(&text.chars().count());
    if fits && !text.chars().any(char::is_control) { Ok(text) } else { Err(BadName) }
}

fn keystone_id(text: &str) -> Arc<str> {
    match Uuid::try_parse(text) {
        Ok(uuid) => Arc::from(&*uuid.simple().encode_lower(&mut Uuid::encode_buffer())),
        Err(_) => Arc::from(text),
    }
}

/// Seconds since the Unix epoch, or since the start of a trace.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn seconds_since(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

/// How many changes a fleet has seen. Replicas that agree on it agree on everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_id_is_the_same_in_upper_case_or_with_dashes() {
        let plain: ProjectId = "0a1b2c3d4e5f40718293a4b5c6d7e8f9".parse().unwrap();
        for spelling in
            ["0A1B2C3D4E5F40718293A4B5C6D7E8F9", " 0a1b2c3d-4e5f-4071-8293-A4B5C6D7E8F9 "]
        {
            assert_eq!(spelling.parse(), Ok(plain.clone()));
        }
        assert_eq!("Team-A".parse::<ProjectId>().unwrap().as_str(), "Team-A");
    }

    #[test]
    fn names_that_cannot_be_stored_are_refused() {
        for bad in ["", "  ", "a\0b", "a\nb", &"x".repeat(256)] {
            assert_eq!(bad.parse::<Name>(), Err(BadName));
        }
    }
}
