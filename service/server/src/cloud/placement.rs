//! Resource providers, with their inventories and traits.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_engine::ids::{HostId, Name};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::{Api, Call, Cloud};

#[derive(Clone, Debug, Deserialize)]
pub struct Provider {
    pub uuid: HostId,
    pub name: Name,
    /// Rises with every change to the provider, and with every claim on it.
    pub generation: u64,
    pub parent_provider_uuid: Option<HostId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub total: u32,
    pub reserved: u32,
    pub allocation_ratio: f64,
    /// A PUT resets any field that it leaves out.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

impl Inventory {
    pub fn usable(&self) -> u32 {
        self.total.saturating_sub(self.reserved)
    }

    pub fn capacity(&self) -> u64 {
        (f64::from(self.usable()) * self.allocation_ratio) as u64
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventories {
    pub resource_provider_generation: u64,
    pub inventories: BTreeMap<Name, Inventory>,
}

impl Inventories {
    pub fn of(&self, class: &str) -> Option<&Inventory> {
        self.inventories.iter().find(|(known, _)| known.as_str() == class).map(|(_, found)| found)
    }

    pub fn set_ratio(&mut self, class: &str, ratio: f64) {
        let found = self.inventories.iter_mut().filter(|(known, _)| known.as_str() == class);
        found.for_each(|(_, inventory)| inventory.allocation_ratio = ratio);
    }
}

impl Cloud {
    pub async fn providers(&self) -> Result<Vec<Provider>> {
        #[derive(Deserialize)]
        struct Body {
            resource_providers: Vec<Provider>,
        }
        Ok(self.get::<Body>(Api::Placement, &["resource_providers"]).await?.resource_providers)
    }

    /// `None` if the provider has been deleted.
    pub async fn inventories(&self, provider: HostId) -> Result<Option<Inventories>> {
        let path = ["resource_providers", &provider.to_string(), "inventories"];
        let reply = self.send(&Call::get(Api::Placement, &path, &[])).await?;
        if reply.is_not_found("errors") { Ok(None) } else { reply.json().map(Some) }
    }

    /// Returns what Placement now has, or `None` if the provider has changed since it was read.
    pub async fn replace_inventories(
        &self,
        provider: HostId,
        stock: &Inventories,
    ) -> Result<Option<Inventories>> {
        let path = ["resource_providers", &provider.to_string(), "inventories"];
        let body = serde_json::to_value(stock)?;
        let get = Call::get(Api::Placement, &path, &[]);
        let reply = self.send(&Call { method: Method::PUT, body: Some(&body), ..get }).await?;
        if reply.status == StatusCode::CONFLICT { Ok(None) } else { reply.json().map(Some) }
    }

    /// How much of each class is allocated.
    pub async fn usages(&self, provider: HostId) -> Result<BTreeMap<String, u64>> {
        #[derive(Deserialize)]
        struct Body {
            usages: BTreeMap<String, u64>,
        }
        let path = ["resource_providers", &provider.to_string(), "usages"];
        Ok(self.get::<Body>(Api::Placement, &path).await?.usages)
    }

    pub async fn traits(&self, provider: HostId) -> Result<BTreeSet<Name>> {
        #[derive(Deserialize)]
        struct Body {
            traits: BTreeSet<Name>,
        }
        let path = ["resource_providers", &provider.to_string(), "traits"];
        Ok(self.get::<Body>(Api::Placement, &path).await?.traits)
    }
}
