//! Every server that Nova still remembers, deleted ones included, and when each held a host.

use anyhow::{Result, ensure};
use berth_engine::ids::{InstanceId, ProjectId, Timestamp};
use berth_engine::size::{CpuLevel, CpuTemplate, Mib, Vcpus};
use chrono::{DateTime, NaiveDateTime, Utc};
use serde::Deserialize;

use super::Cloud;
use super::nova::Server;

/// This filter is the one that lists live, soft-deleted and deleted servers together.
const EVER: [(&str, &str); 1] = [("changes-since", "1970-01-01T00:00:00Z")];

#[derive(Deserialize)]
struct Dated {
    #[serde(flatten)]
    server: Server,
    created: DateTime<Utc>,
    updated: DateTime<Utc>,
    /// Nova resets it at a rebuild or a move, so it tells only whether the server ever ran.
    #[serde(rename = "OS-SRV-USG:launched_at")]
    launched: Option<NaiveDateTime>,
    #[serde(rename = "OS-SRV-USG:terminated_at")]
    terminated: Option<NaiveDateTime>,
}

impl AsRef<Server> for Dated {
    fn as_ref(&self) -> &Server {
        &self.server
    }
}

/// One VM's time on the cloud's hosts, at its latest size.
#[derive(Debug, PartialEq)]
pub struct Stay {
    pub uuid: InstanceId,
    pub project: ProjectId,
    pub vcpus: Vcpus,
    pub ram_mib: Mib,
    pub cpu_level: Option<CpuLevel>,
    pub cpu_template: Option<CpuTemplate>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct History {
    pub stays: Vec<Stay>,
    /// Left out: servers that were refused, failed to build or are still building.
    pub never_ran: usize,
    /// Left out: servers whose flavor claims no vCPUs or no RAM.
    pub bare_metal: usize,
}

impl History {
    fn add(&mut self, Dated { server, created, updated, launched, terminated }: Dated) {
        let (flavor, specs) = (&server.flavor, &server.flavor.extra_specs);
        let unclaimed = |key| specs.get(key).is_some_and(|amount| amount.trim() == "0");
        let pinned = server.size().pinned_cpus() > 0;
        if launched.is_none() {
            self.never_ran += 1;
            return;
        }
        if flavor.vcpus == 0 || flavor.ram == 0 || unclaimed("resources:MEMORY_MB") {
            self.bare_metal += 1;
            return;
        }
        // A soft-deleted server keeps its host. An offloaded one gave it up at its last change.
        let end = match &*server.status {
            "DELETED" => Some(terminated.map_or(updated, |time| time.and_utc())),
            "SHELVED_OFFLOADED" => Some(updated),
            _ => None,
        };
        let size = server.size();
        self.stays.push(Stay {
            uuid: server.id,
            project: server.tenant_id.clone(),
            vcpus: Vcpus(flavor.vcpus),
            ram_mib: Mib(flavor.ram),
            cpu_level: if pinned { Some(CpuLevel::DEDICATED) } else { size.cpu_level },
            cpu_template: size.cpu_template.filter(|_| !pinned),
            start: Timestamp(created.timestamp()),
            // The two stamps come from different machines' clocks.
            end: end.map(|end| Timestamp(end.max(created).timestamp())),
        });
    }
}

impl Cloud {
    /// Only reads. `progress` is told how many servers each page had.
    pub async fn history(&self, progress: impl Fn(usize)) -> Result<History> {
        let (mut history, mut marker) = (History::default(), None::<String>);
        loop {
            self.ensure_cells_are_up().await?;
            let page = self.servers::<Dated>(&EVER, marker.as_deref()).await?;
            progress(page.items.len());
            page.items.into_iter().for_each(|server| history.add(server));
            marker = page.next;
            if marker.is_none() {
                return self.ensure_cells_are_up().await.map(|()| history);
            }
        }
    }

    async fn ensure_cells_are_up(&self) -> Result<()> {
        let (services, _) = self.services().await?;
        ensure!(
            !services.iter().any(|service| service.cell_is_down()),
            "a cell is down, and Nova would leave its servers out; try again when it is back"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CREATED: i64 = 1_735_689_600;

    fn history(changes: Value) -> History {
        let mut server = json!({
            "id": InstanceId::numbered(1), "tenant_id": "shop", "status": "ACTIVE",
            "flavor": {"vcpus": 2, "ram": 4096},
            "created": "2025-01-01T00:00:00Z", "updated": "2025-01-01T00:10:00Z",
            "OS-SRV-USG:launched_at": "2025-01-01T00:05:00.000000",
        });
        server.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let mut history = History::default();
        history.add(serde_json::from_value(server).unwrap());
        history
    }

    #[test]
    fn a_stay_ends_when_the_host_is_given_up() {
        for (status, terminated, seconds) in [
            ("SHUTOFF", None, None),
            ("SOFT_DELETED", None, None),
            ("SHELVED_OFFLOADED", None, Some(600)),
            ("DELETED", None, Some(600)),
            ("DELETED", Some("2025-01-01T00:09:00.000000"), Some(540)),
            ("DELETED", Some("2024-12-31T23:59:58.000000"), Some(0)),
        ] {
            let history =
                history(json!({"status": status, "OS-SRV-USG:terminated_at": terminated}));
            let Stay { start, end, .. } = history.stays[0];
            assert_eq!((start.0, end.map(|end| end.0 - CREATED)), (CREATED, seconds), "{status}");
        }
    }

    #[test]
    fn pinned_cpus_are_dedicated_and_bare_metal_is_left_out() {
        let with = |specs| history(json!({"flavor": {"vcpus": 2, "ram": 1, "extra_specs": specs}}));
        let pinned = &with(json!({"hw:cpu_policy": "dedicated"})).stays[0];
        assert_eq!((pinned.vcpus, pinned.cpu_level), (Vcpus(2), Some(CpuLevel::DEDICATED)));
        let metal = with(json!({"resources:VCPU": "0", "resources:MEMORY_MB": "0"}));
        assert_eq!((metal.stays.len(), metal.bare_metal), (0, 1));
    }
}
