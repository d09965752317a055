//! Projects, domains and callers' tokens.

use anyhow::Result;
use berth_engine::ids::{DomainId, ProjectId};
use berth_engine::isolation::Project;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Api, Call, Cloud};

#[derive(Deserialize)]
struct KeystoneProject {
    id: ProjectId,
    name: String,
    /// Null for a domain, which Keystone also serves as a project.
    domain_id: Option<DomainId>,
}

impl KeystoneProject {
    fn into_entry(self) -> Option<(ProjectId, Project)> {
        let (name, domain) = (self.name.parse().ok(), Some(self.domain_id?));
        Some((self.id, Project { name, domain, deleted: false }))
    }
}

#[derive(Deserialize)]
pub struct Token {
    pub expires_at: chrono::DateTime<chrono::Utc>,
    pub user: User,
    #[serde(default)]
    pub roles: Vec<Named>,
    pub project: Option<TokenProject>,
    pub system: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
pub struct User {
    pub name: String,
    pub domain: Named,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

#[derive(Deserialize)]
pub struct TokenProject {
    pub id: ProjectId,
}

impl Cloud {
    /// `None` if it is not valid. Keystone itself refuses one whose access rules Berth would have
    /// to enforce.
    pub async fn validate_token(&self, token: &str) -> Result<Option<Token>> {
        #[derive(Deserialize)]
        struct Body {
            token: Token,
        }
        let call = Call::get(Api::Keystone, &["auth", "tokens"], &[("nocatalog", "1")]);
        let reply = self.send(&Call { subject_token: Some(token), ..call }).await?;
        if reply.is_not_found("error") {
            return Ok(None);
        }
        // Not Keystone's own words, which can quote the token.
        anyhow::ensure!(reply.status.is_success(), "{} answered {}", reply.call, reply.status);
        Ok(Some(reply.json::<Body>()?.token))
    }

    /// Keystone may cut this list short, so absence from it proves nothing.
    pub async fn projects(&self) -> Result<Vec<(ProjectId, Project)>> {
        #[derive(Deserialize)]
        struct Body {
            projects: Vec<KeystoneProject>,
        }
        let body: Body = self.get(Api::Keystone, &["projects"]).await?;
        Ok(body.projects.into_iter().filter_map(KeystoneProject::into_entry).collect())
    }

    pub async fn project(&self, id: &ProjectId) -> Result<Option<Project>> {
        #[derive(Deserialize)]
        struct Body {
            project: KeystoneProject,
        }
        let body: Option<Body> = self.keystone_item("projects", id.as_str()).await?;
        let entry = body.and_then(|body| body.project.into_entry());
        Ok(entry.filter(|(found, _)| found == id).map(|(_, project)| project))
    }

    pub async fn has_domain(&self, id: &DomainId) -> Result<bool> {
        #[derive(Deserialize)]
        struct Domain {
            id: DomainId,
        }
        #[derive(Deserialize)]
        struct Body {
            domain: Domain,
        }
        // MariaDB matches `Default` to the id `default`, which no project's record would equal.
        let body: Option<Body> = self.keystone_item("domains", id.as_str()).await?;
        Ok(body.is_some_and(|body| body.domain.id == *id))
    }

    async fn keystone_item<T: DeserializeOwned>(&self, kind: &str, id: &str) -> Result<Option<T>> {
        // Keystone makes no such id, and a URL could not carry it as one segment.
        if id.len() > 64 || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Ok(None);
        }
        let reply = self.send(&Call::get(Api::Keystone, &[kind, id], &[])).await?;
        if reply.is_not_found("error") { Ok(None) } else { reply.json().map(Some) }
    }
}
