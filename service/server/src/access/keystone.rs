//! Keystone's tokens, checked with Keystone and remembered for a while.

use std::time::Duration;

use chrono::{DateTime, Utc};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::tokens::Hash;
use super::{Caller, Role, Unverifiable};
use crate::cloud::Cloud;
use crate::cloud::keystone::Token;
use crate::settings::AccessSettings;

const MOST_REMEMBERED: usize = 10_000;
const LONGEST_TOKEN: usize = 8192;
/// Callers with bad tokens must not be able to flood Keystone through Berth.
const CHECKS_AT_ONCE: usize = 4;
const LONGEST_QUEUEING: Duration = Duration::from_secs(5);

pub struct KeystoneTokens {
    settings: AccessSettings,
    remembered: Mutex<HashMap<Hash, (Caller, DateTime<Utc>)>>,
    checks: Semaphore,
}

impl KeystoneTokens {
    pub fn new(settings: AccessSettings) -> Self {
        Self { settings, remembered: Mutex::default(), checks: Semaphore::new(CHECKS_AT_ONCE) }
    }

    pub(super) async fn check(
        &self,
        cloud: &Cloud,
        token: &str,
        hash: Hash,
    ) -> Result<Option<Caller>, Unverifiable> {
        let now = Utc::now();
        if let Some((caller, _)) =
            self.remembered.lock().get(&hash).filter(|(_, until)| now < *until)
        {
            return Ok(Some(caller.clone()));
        }
        if token.is_empty()
            || token.len() > LONGEST_TOKEN
            || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Ok(None);
        }
        let _turn = timeout(LONGEST_QUEUEING, self.checks.acquire())
            .await
            .map_err(|_| Unverifiable::Keystone)?;
        let token = cloud.validate_token(token).await.map_err(|error| {
            tracing::warn!("cannot check a token: {error:#}");
            Unverifiable::Keystone
        })?;
        let Some(token) = token.filter(|token| now < token.expires_at) else { return Ok(None) };
        let name = format!("user:{}@{}", token.user.name, token.user.domain.name)
            .replace(char::is_control, " ");
        let caller = Caller { name: name.into(), role: self.role(&token) };
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(
            hash,
            (caller.clone(), token.expires_at.min(now + self.settings.token_cache_s.0)),
        );
        Ok(Some(caller))
    }

    /// As in Nova, `admin` on any project is the cloud's admin. On a domain it is not.
    fn role(&self, token: &Token) -> Role {
        let has =
            |wanted: &str| token.roles.iter().any(|role| role.name.eq_ignore_ascii_case(wanted));
        let (project, system) = (token.project.as_ref(), token.system.is_some());
        if project.is_none() && !system {
            Role::Nobody
        } else if has(&self.settings.admin_role) {
            Role::Admin
        } else if has(&self.settings.reader_role) || (system && has("reader")) {
            Role::Reader
        } else {
            project.map_or(Role::Nobody, |project| Role::Tenant {
                project: project.id.clone(),
                is_member: has("member"),
            })
        }
    }
}
