//! Who is calling, and what they may do.

mod keystone;
pub mod tokens;

use std::sync::Arc;

use berth_engine::ids::{HostId, ProjectId};

pub use self::keystone::KeystoneTokens;
use self::tokens::Tokens;
use crate::app::App;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// Sees all, and changes nothing.
    Reader,
    Scheduler,
    /// Sends this host's samples.
    Samples(HostId),
    /// An ordinary Keystone user, in the project that the token is scoped to.
    Tenant {
        project: ProjectId,
        is_member: bool,
    },
    /// A Keystone user with no role that Berth knows.
    Nobody,
}

impl Role {
    pub fn sees_all(&self) -> bool {
        matches!(self, Self::Admin | Self::Reader)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// What the record calls them: `token:NAME` or `user:NAME@DOMAIN`.
    pub name: Arc<str>,
    pub role: Role,
}

#[derive(Debug, thiserror::Error)]
pub enum Unverifiable {
    #[error("the database is not answering")]
    Database(#[from] sqlx::Error),
    #[error("Keystone cannot check the token now")]
    Keystone,
}

/// `None` for a token that is not valid.
pub async fn identify(app: &App, token: &str) -> Result<Option<Caller>, Unverifiable> {
    let hash = Tokens::hash(token);
    if let Some(caller) = app.tokens.known(&hash) {
        return Ok(Some(caller));
    }
    // Berth's own tokens are never shown to Keystone.
    match app.follower.as_ref().filter(|_| !token.starts_with(tokens::PREFIX)) {
        Some(follower) => app.keystone_tokens.check(&follower.cloud, token, hash).await,
        None => {
            // Another replica may have just made it.
            app.tokens.reload().await?;
            Ok(app.tokens.known(&hash))
        }
    }
}
