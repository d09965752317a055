//! What the command line asks of the cloud: a token, ids for names, and whether Berth may read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use berth_engine::size::Resources;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Api, Call, Cloud, Reply};
use crate::flavor::{self, ExtraSpecs};

/// A project, a domain or a server.
#[derive(Deserialize)]
pub struct Named {
    pub id: String,
    #[serde(default)]
    pub name: String,
    pub domain_id: Option<String>,
}

#[derive(Deserialize)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: u32,
    pub ram: u32,
    disk: u64,
    #[serde(rename = "OS-FLV-EXT-DATA:ephemeral")]
    ephemeral: u64,
    /// In MiB.
    swap: u64,
    #[serde(default)]
    pub extra_specs: ExtraSpecs,
}

impl Flavor {
    /// What a server that boots from an image claims besides shared CPUs and RAM.
    pub fn resources(&self) -> Resources {
        let disk_gb = self.disk + self.ephemeral + self.swap.div_ceil(1024);
        flavor::resources(&self.extra_specs, self.vcpus, disk_gb)
    }
}

fn named(reply: &Reply, key: &str) -> Result<Vec<Named>> {
    let mut body: BTreeMap<String, serde_json::Value> = reply.json()?;
    let list = body.remove(key).unwrap_or_default();
    serde_json::from_value(list).with_context(|| format!("{} made no sense", reply.call))
}

impl Cloud {
    /// This login's own token.
    pub async fn token(&self) -> Result<String> {
        let session = self.session(None).await?;
        // The session gives its token to requests only. This one is never sent.
        let request = self.client.get("http://unused.invalid");
        let request = session.auth_type().authenticate(&self.client, request).await?.build()?;
        let token = request.headers().get("x-auth-token").context("Keystone gave no token")?;
        Ok(token.to_str()?.to_owned())
    }

    /// The projects of this name, or all. One who may not list projects gets their own.
    pub async fn projects_named(&self, name: Option<&str>) -> Result<Vec<Named>> {
        let query = name.map(|name| ("name", name));
        let reply = self.send(&Call::get(Api::Keystone, &["projects"], query.as_slice())).await?;
        if reply.status != StatusCode::FORBIDDEN {
            return named(&reply, "projects");
        }
        let reply = self.send(&Call::get(Api::Keystone, &["auth", "projects"], &[])).await?;
        let mut own = named(&reply, "projects")?;
        own.retain(|project| name.is_none_or(|name| project.name.eq_ignore_ascii_case(name)));
        Ok(own)
    }

    pub async fn domains_named(&self, name: &str) -> Result<Vec<Named>> {
        let reply = self.send(&Call::get(Api::Keystone, &["domains"], &[("name", name)])).await?;
        named(&reply, "domains")
    }

    /// Over all projects.
    pub async fn servers_named(&self, name: &str) -> Result<Vec<Named>> {
        // Nova takes a regular expression, in its database's dialect.
        let pattern = format!("^{}$", name.replace(|c: char| !c.is_alphanumeric(), "."));
        let query = [("name", &*pattern), ("all_tenants", "1")];
        let reply = self.send(&Call::get(Api::Nova, &["servers"], &query)).await?;
        let mut servers = named(&reply, "servers")?;
        servers.retain(|server| server.name == name);
        Ok(servers)
    }

    /// Public and private.
    pub async fn flavors(&self) -> Result<Vec<Flavor>> {
        #[derive(Deserialize)]
        struct Body {
            flavors: Vec<Flavor>,
            #[serde(default)]
            flavors_links: Vec<IgnoredAny>,
        }
        let mut all: Vec<Flavor> = Vec::new();
        loop {
            let mut query = vec![("is_public", "None")];
            query.extend(all.last().map(|last| ("marker", last.id.as_str())));
            let reply = self.send(&Call::get(Api::Nova, &["flavors", "detail"], &query)).await?;
            let page: Body = reply.json()?;
            let is_last = page.flavors_links.is_empty() || page.flavors.is_empty();
            all.extend(page.flavors);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// The hosts on which nova-scheduler is up.
    pub(crate) async fn schedulers(&self) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Service {
            host: String,
            state: Option<String>,
        }
        #[derive(Deserialize)]
        struct Body {
            services: Vec<Service>,
        }
        let call = Call::get(Api::Nova, &["os-services"], &[("binary", "nova-scheduler")]);
        let services = self.send(&call).await?.json::<Body>()?.services.into_iter();
        Ok(services
            .filter(|each| each.state.as_deref() == Some("up"))
            .map(|each| each.host)
            .collect())
    }

    /// Makes each kind of read that following the cloud needs, and gives its name and its status.
    pub(crate) async fn try_reads(&self) -> Result<Vec<(String, StatusCode)>> {
        let one = [("limit", "1")];
        let calls = [
            Call::get(Api::Nova, &["servers", "detail"], &[("limit", "1"), ("all_tenants", "1")]),
            Call::get(Api::Nova, &["os-hypervisors", "detail"], &one),
            Call::get(Api::Nova, &["os-migrations"], &one),
            Call::get(Api::Nova, &["os-aggregates"], &[]),
            Call::get(Api::Nova, &["os-services"], &[("binary", "nova-compute")]),
            Call::get(Api::Placement, &["resource_providers"], &[]),
            Call::get(Api::Keystone, &["projects"], &[("name", "berth")]),
        ];
        let mut statuses = Vec::new();
        for call in &calls {
            let reply = self.send(call).await?;
            statuses.push((reply.call, reply.status));
        }
        Ok(statuses)
    }
}
