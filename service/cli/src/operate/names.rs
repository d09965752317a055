//! Ids for the names that an operator types, and names for the ids that the service gives.

use std::collections::HashMap;

use anyhow::{Context, Result};
use berth_server::cloud::Cloud;
use berth_server::cloud::lookup::Named;
use berth_server::settings::Settings;
use serde_json::Value;
use uuid::Uuid;

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::view::{Format, items, text};

/// The one domain whose id is no uuid.
const DEFAULT_DOMAIN: &str = "default";

pub fn is_id(text: &str) -> bool {
    Uuid::try_parse(text.trim()).is_ok()
}

/// A name that could mean two things means neither.
pub fn only(kind: &str, name: &str, mut ids: Vec<String>) -> Result<String> {
    let several =
        format!("more than one {kind} is named `{name}`; give one of: {}", ids.join(", "));
    Exit::Invalid.unless(ids.len() < 2, several)?;
    ids.pop().context(Exit::NotFound.with(format!("no {kind} `{name}`")))
}

pub fn ids(found: Vec<Named>) -> Vec<String> {
    found.into_iter().map(|each| each.id).collect()
}

impl Session {
    /// `None` without a login, or if Berth follows no cloud: one in the environment is then not its.
    pub async fn cloud(&self) -> Result<Option<&Cloud>> {
        let find = async || match self.status().await?["follows_cloud"] == true {
            true => self.connection.cloud(&Settings::default()),
            false => Ok(None),
        };
        Ok(self.cloud.get_or_try_init(find).await?.as_ref())
    }

    /// Where to look `name` up. `None` if it can only be an id.
    async fn directory(&self, name: &str) -> Result<Option<&Cloud>> {
        let cloud = if is_id(name) { return Ok(None) } else { self.cloud().await? };
        let can_tell = cloud.is_some() || self.status().await?["follows_cloud"] == false;
        Exit::Invalid.unless(can_tell, format!("give an id, or --os-cloud to look up `{name}`"))?;
        Ok(cloud)
    }

    /// For an id, a name, or `NAME@DOMAIN`.
    pub async fn project(&self, name: &str) -> Result<String> {
        let Some(cloud) = self.directory(name).await? else { return Ok(name.into()) };
        let mut found = cloud.projects_named(Some(name)).await?;
        if let Some((name, domain)) = name.rsplit_once('@').filter(|_| found.is_empty()) {
            let domain = Some(self.domain(domain).await?);
            found = cloud.projects_named(Some(name)).await?;
            found.retain(|project| project.domain_id == domain);
        }
        only("project", name, ids(found))
    }

    pub async fn project_filter(
        &self,
        name: Option<String>,
    ) -> Result<(&'static str, Option<String>)> {
        let Some(name) = name else { return Ok(("project", None)) };
        Ok(("project", Some(self.project(&name).await?)))
    }

    pub async fn domain(&self, name: &str) -> Result<String> {
        let cloud = if name == DEFAULT_DOMAIN { None } else { self.directory(name).await? };
        let Some(cloud) = cloud else { return Ok(name.into()) };
        only("domain", name, ids(cloud.domains_named(name).await?))
    }

    /// For a uuid, a hypervisor's name, or the host of its nova-compute.
    pub async fn host(&self, name: &str) -> Result<String> {
        if let Ok(uuid) = Uuid::try_parse(name.trim()) {
            return Ok(uuid.to_string());
        }
        let found = self.get(&path(&["hosts"], &[("name", Some(name.into()))])?).await?;
        only("host", name, items(&found["hosts"]).iter().map(|host| text(&host["uuid"])).collect())
    }

    pub async fn host_filter(
        &self,
        name: Option<String>,
    ) -> Result<(&'static str, Option<String>)> {
        let Some(name) = name else { return Ok(("host", None)) };
        Ok(("host", Some(self.host(&name).await?)))
    }

    /// Names only ease reading, so where they cannot be had the ids stay.
    pub async fn project_names(&self) -> Names {
        let mut names = Names::default();
        if !matches!(self.format, Format::Table | Format::Csv) {
            return names;
        }
        if let Ok(Some(cloud)) = self.cloud().await {
            let projects = cloud.projects_named(None).await.unwrap_or_default();
            names.add(projects.into_iter().map(|project| (project.id, project.name)).collect());
        } else {
            // These can be minutes old: good enough to show, and not to choose a project by.
            let known = self.get("/v1/projects").await.unwrap_or_default();
            let known = items(&known["projects"]).iter();
            names.add(known.map(|each| (text(&each["id"]), text(&each["name"]))).collect());
        }
        names
    }

    /// Of projects and of hosts.
    pub async fn names(&self) -> Names {
        let mut names = self.project_names().await;
        if matches!(self.format, Format::Table | Format::Csv) {
            let hosts = self.get("/v1/host-names").await.unwrap_or_default();
            let hosts = hosts["names"].as_object().into_iter().flatten();
            names.add(hosts.map(|(uuid, name)| (uuid.clone(), text(name))).collect());
        }
        names
    }
}

#[derive(Default)]
pub struct Names(HashMap<String, String>);

impl Names {
    /// Those who share a name keep their ids.
    fn add(&mut self, named: Vec<(String, String)>) {
        let mut uses: HashMap<String, usize> = HashMap::new();
        named.iter().for_each(|(_, name)| *uses.entry(name.clone()).or_default() += 1);
        self.0.extend(named.into_iter().filter(|(_, name)| uses[name] == 1));
    }

    /// `value`, with a name for each id in it that has one, in sentences too.
    pub fn put_in(&self, value: &Value) -> Value {
        match value {
            Value::String(words) => {
                let name = |word| self.0.get(word).map_or(word, String::as_str);
                words.split(' ').map(name).collect::<Vec<_>>().join(" ").into()
            }
            Value::Array(values) => values.iter().map(|value| self.put_in(value)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| (key.clone(), self.put_in(value))).collect()
            }
            other => other.clone(),
        }
    }
}
