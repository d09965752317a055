//! Servers, migrations, hypervisors, services and aggregates, as Nova's API shows them.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_engine::decide::{GroupPolicy, GroupTerms};
use berth_engine::evidence::Phase;
use berth_engine::ids::{HostId, InstanceId, ProjectId, ServerGroupId};
use berth_engine::size::Size;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer};

use super::{Api, Call, Cloud};
use crate::flavor::{self, ExtraSpecs};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Flavor {
    pub vcpus: u32,
    pub ram: u32,
    disk: u32,
    ephemeral: u32,
    /// In MiB.
    swap: u32,
    pub extra_specs: ExtraSpecs,
}

/// With its cell down, a server has little but an id and the status `UNKNOWN`.
#[derive(Clone, Debug, Deserialize)]
pub struct Server {
    pub id: InstanceId,
    pub status: String,
    pub tenant_id: ProjectId,
    /// Any move, resize or start changes it.
    pub updated: Option<DateTime<Utc>>,
    #[serde(default)]
    pub flavor: Flavor,
    /// An empty string when it boots from a volume.
    #[serde(default)]
    image: serde_json::Value,
    /// Missing, and not just null, unless the caller is an admin.
    #[serde(rename = "OS-EXT-SRV-ATTR:hypervisor_hostname", default, deserialize_with = "present")]
    pub node: Option<Option<String>>,
    #[serde(rename = "OS-EXT-STS:task_state", default, deserialize_with = "present")]
    task_state: Option<Option<String>>,
    #[serde(rename = "OS-EXT-STS:vm_state")]
    vm_state: Option<String>,
    #[serde(default)]
    pub locked: bool,
    /// Only when it is asked for by id.
    #[serde(default)]
    pub server_groups: Vec<ServerGroupId>,
}

fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl Server {
    pub fn is_deleted(&self) -> bool {
        self.status == "DELETED"
    }

    /// `None` if Nova cannot tell.
    pub fn phase(&self) -> Option<Phase> {
        let task = self.task_state.as_ref().filter(|_| self.status != "UNKNOWN")?;
        Some(match (self.vm_state.as_deref()?, task) {
            ("building", _) => Phase::Building,
            (_, Some(_)) => Phase::Busy,
            ("resized", None) => Phase::Revertible,
            (_, None) => Phase::Settled,
        })
    }

    /// Whether its status is one that a move shows.
    pub fn may_be_moving(&self) -> bool {
        ["RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "MIGRATING", "REBUILD"]
            .contains(&&*self.status)
    }

    pub fn size(&self) -> Size {
        let Flavor { vcpus, ram, disk, ephemeral, swap, extra_specs } = &self.flavor;
        let root = if self.image.is_object() { *disk } else { 0 };
        let disk_gb = u64::from(root) + u64::from(*ephemeral) + u64::from(swap.div_ceil(1024));
        let size = Size { numa: flavor::wants_numa(extra_specs), ..Size::new(*vcpus, *ram, None) };
        let size = size.at_levels(flavor::cpu_levels(extra_specs).unwrap_or_default());
        let size = Size { huge_pages: flavor::wants_huge_pages(extra_specs), ..size };
        size.claiming(flavor::resources(extra_specs, *vcpus, disk_gb))
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Migration {
    pub uuid: Option<uuid::Uuid>,
    pub status: String,
    pub source_node: Option<String>,
    pub dest_node: Option<String>,
}

impl Migration {
    /// Arrived, and awaiting a confirm or a revert.
    pub fn is_revertible(&self) -> bool {
        self.status == "finished"
    }

    pub fn has_ended(&self) -> bool {
        let ended = ["confirmed", "reverted", "completed", "done", "error", "failed", "cancelled"];
        ended.contains(&&*self.status)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Service {
    /// Missing while its cell is down.
    pub id: Option<String>,
    #[serde(default)]
    pub forced_down: bool,
    pub host: String,
    status: String,
    state: Option<String>,
    pub zone: Option<String>,
}

impl Service {
    pub fn is_down(&self) -> bool {
        self.state.as_deref() == Some("down")
    }

    pub fn is_disabled(&self) -> bool {
        self.status == "disabled"
    }

    pub fn cell_is_down(&self) -> bool {
        self.status == "UNKNOWN"
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Hypervisor {
    pub id: HostId,
    pub hypervisor_version: u64,
    pub service: HypervisorService,
}

#[derive(Clone, Debug, Deserialize)]
pub struct HypervisorService {
    pub host: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Aggregate {
    pub name: String,
    pub hosts: Vec<String>,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Link {
    rel: String,
}

/// One page of a list. `next` is the marker of the page after it.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T> Page<T> {
    fn new(items: Vec<T>, links: &[Link], marker: impl Fn(&T) -> String) -> Self {
        let more = links.iter().any(|link| link.rel == "next");
        Self { next: items.last().filter(|_| more).map(marker), items }
    }
}

impl Cloud {
    async fn page(
        &self,
        path: &[&str],
        filter: &[(&str, &str)],
        marker: Option<&str>,
    ) -> Result<super::Reply> {
        let limit = self.page_size.to_string();
        let paging =
            [("limit", &*limit)].into_iter().chain(marker.map(|marker| ("marker", marker)));
        let query: Vec<_> = filter.iter().copied().chain(paging).collect();
        self.send(&Call::get(Api::Nova, path, &query)).await
    }

    /// Every project's servers that match. A cell that is down is left out without a word.
    pub async fn servers<T: serde::de::DeserializeOwned + AsRef<Server>>(
        &self,
        filter: &[(&str, &str)],
        marker: Option<&str>,
    ) -> Result<Page<T>> {
        #[derive(Deserialize)]
        struct Body<T> {
            servers: Vec<T>,
            #[serde(default)]
            servers_links: Vec<Link>,
        }
        let filter = [filter, &[("all_tenants", "1")]].concat();
        let body: Body<T> = self.page(&["servers", "detail"], &filter, marker).await?.json()?;
        Ok(Page::new(body.servers, &body.servers_links, |server| server.as_ref().id.to_string()))
    }

    /// `None` if Nova says that there is no such server.
    pub async fn server(&self, id: InstanceId) -> Result<Option<Server>> {
        #[derive(Deserialize)]
        struct Body {
            server: Server,
        }
        let reply = self.send(&Call::get(Api::Nova, &["servers", &id.to_string()], &[])).await?;
        if reply.is_not_found("itemNotFound") {
            return Ok(None);
        }
        Ok(Some(reply.json::<Body>()?.server))
    }

    /// Earlier ones are over, whatever status a crash left them in.
    pub async fn latest_migration(&self, id: InstanceId) -> Result<Option<Migration>> {
        #[derive(Deserialize)]
        struct Body {
            migrations: Vec<Migration>,
        }
        let filter = [("instance_uuid", &*id.to_string())];
        let body: Body = self.page(&["os-migrations"], &filter, None).await?.json()?;
        Ok(body.migrations.into_iter().next())
    }

    /// `None` if it has been deleted.
    pub async fn server_group(&self, id: ServerGroupId) -> Result<Option<GroupTerms>> {
        #[derive(Deserialize)]
        struct Body {
            server_group: Group,
        }
        #[derive(Deserialize)]
        struct Group {
            policy: GroupPolicy,
            members: Vec<InstanceId>,
            rules: Rules,
        }
        #[derive(Deserialize)]
        struct Rules {
            max_server_per_host: Option<u32>,
        }
        let path = ["os-server-groups", &id.to_string()];
        let reply = self.send(&Call::get(Api::Nova, &path, &[])).await?;
        if reply.is_not_found("itemNotFound") {
            return Ok(None);
        }
        let Group { policy, members, rules } = reply.json::<Body>()?.server_group;
        Ok(Some(GroupTerms {
            policy,
            members,
            max_per_host: rules.max_server_per_host.unwrap_or(1),
        }))
    }

    /// The compute services, and the time on Nova's clock. This is the one list that shows a cell
    /// to be down.
    pub async fn services(&self) -> Result<(Vec<Service>, DateTime<Utc>)> {
        #[derive(Deserialize)]
        struct Body {
            services: Vec<Service>,
        }
        let call = Call::get(Api::Nova, &["os-services"], &[("binary", "nova-compute")]);
        let reply = self.send(&call).await?;
        Ok((reply.json::<Body>()?.services, reply.date.unwrap_or_else(Utc::now)))
    }

    pub async fn hypervisors(&self) -> Result<Vec<Hypervisor>> {
        #[derive(Deserialize)]
        struct Body {
            hypervisors: Vec<Hypervisor>,
            #[serde(default)]
            hypervisors_links: Vec<Link>,
        }
        let (mut all, mut marker) = (Vec::new(), None::<String>);
        loop {
            let reply = self.page(&["os-hypervisors", "detail"], &[], marker.as_deref()).await?;
            let body: Body = reply.json()?;
            let page = Page::new(body.hypervisors, &body.hypervisors_links, |h| h.id.to_string());
            all.extend(page.items);
            marker = page.next;
            if marker.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn aggregates(&self) -> Result<Vec<Aggregate>> {
        #[derive(Deserialize)]
        struct Body {
            aggregates: Vec<Aggregate>,
        }
        Ok(self.get::<Body>(Api::Nova, &["os-aggregates"]).await?.aggregates)
    }
}

impl AsRef<Server> for Server {
    fn as_ref(&self) -> &Self {
        self
    }
}
