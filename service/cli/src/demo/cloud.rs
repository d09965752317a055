//! Plays Nova and the hosts for the demo: it asks where VMs go, lists them, and reports their use.

use std::time::Duration;

use anyhow::Result;
use berth_engine::ids::{DecisionId, HostId, InstanceId};
use berth_engine::size::{CPU_LEVEL_SPEC, Size};
use berth_sim::trace::Series;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::Client;

pub const RACKS: u64 = 4;
pub const HOSTS: u64 = 3 * RACKS;
pub const CORES: u32 = 32;
pub const RAM_GIB: u32 = 192;
/// What the operator had set by hand, before Berth.
pub const CPU_RATIO: f64 = 2.0;
pub const STEP_S: u32 = 600;
/// What a host's own software uses.
const HOST_CORES: f32 = 0.3;
const HOST_RAM_MIB: f32 = 2048.0;

pub fn host_name(host: HostId) -> String {
    let number = host.0.as_u128() as u64 - 1;
    format!("rack{}-host{}", number / 3 + 1, number % 3 + 1)
}

fn hosts() -> impl Iterator<Item = HostId> {
    (1..=HOSTS).map(HostId::numbered)
}

#[derive(Deserialize)]
pub struct Answer {
    pub id: DecisionId,
    pub hosts: Vec<Offer>,
}

#[derive(Deserialize)]
pub struct Offer {
    pub uuid: HostId,
}

/// What one VM uses, and where.
pub struct Load {
    pub instance: InstanceId,
    pub host: HostId,
    pub series: Series,
}

pub struct Cloud {
    pub berth: Client,
    instances: Vec<Value>,
    boots: u64,
}

impl Cloud {
    pub fn new(berth: Client) -> Self {
        Self { berth, instances: Vec::new(), boots: 0 }
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<()> {
        self.berth.call::<Value>(Method::PUT, path, Some(&body)).await.map(drop)
    }

    pub async fn list_inventory(&self) -> Result<()> {
        let host = |uuid: HostId| {
            let name = host_name(uuid);
            json!({
                "uuid": uuid, "name": name, "vcpus": CORES, "ram_mib": RAM_GIB * 1024,
                "cpu_ratio": CPU_RATIO, "ram_ratio": 1.0,
                "domains": {"zone": "zone1", "rack": name.split('-').next()},
            })
        };
        let hosts: Vec<_> = hosts().map(host).collect();
        self.put("/v1/inventory", json!({"hosts": hosts, "instances": self.instances})).await
    }

    /// Boots a VM on the first host of Berth's shortlist, if there is one.
    pub async fn boot(&mut self, project: &str, size: &Size) -> Result<(InstanceId, Answer)> {
        self.boots += 1;
        let instance = InstanceId::numbered(HOSTS + self.boots);
        let specs = size.cpu_level.map_or(json!({}), |n| json!({CPU_LEVEL_SPEC: n.to_string()}));
        let round = json!({
            "request": format!("req-{instance}"), "instance": instance, "project": project,
            "vcpus": size.vcpus, "ram_mib": size.ram_mib, "extra_specs": specs, "count": 1,
            "candidates": hosts().collect::<Vec<_>>(),
            // One boot follows another here, so there is no contention to wait out.
            "wait_ms": 0,
        });
        let answer: Answer = self.berth.call(Method::POST, "/v1/decisions", Some(&round)).await?;
        if let Some(host) = answer.hosts.first() {
            self.instances.push(json!({
                "uuid": instance, "project": project, "host": host.uuid,
                "vcpus": size.vcpus, "ram_mib": size.ram_mib, "extra_specs": specs,
            }));
            self.list_inventory().await?;
        }
        Ok((instance, answer))
    }

    /// Reports every host as it was at each of `times`. A series starts over when it runs out.
    pub async fn report(&self, loads: &[Load], times: impl Iterator<Item = i64>) -> Result<()> {
        let sample = |at: i64, host| {
            let (mut cores, mut mib, mut vms) = (HOST_CORES, HOST_RAM_MIB, Vec::new());
            for Load { instance, series, .. } in loads.iter().filter(|load| load.host == host) {
                let used = series.samples[(at / i64::from(STEP_S)) as usize % series.samples.len()];
                let (cpu, ram) = (used.cpu_cores(), used.ram_used_mib());
                (cores, mib) = (cores + cpu.unwrap_or(0.0), mib + ram.unwrap_or(0.0));
                vms.push(json!({"instance": instance, "cpu_cores": cpu, "ram_used_mib": ram}));
            }
            let cores = cores.min(CORES as f32);
            json!({"host": host, "at": at, "cpu_cores": cores, "ram_used_mib": mib, "vms": vms})
        };
        let samples = times.flat_map(|at| hosts().map(move |host| sample(at, host))).collect();
        let body = Value::from_iter([("samples", Value::Array(samples))]);
        self.berth.call::<Value>(Method::POST, "/v1/samples", Some(&body)).await.map(drop)
    }

    /// Never ends. Without fresh samples the hosts would go stale, and their ratios fall back.
    pub async fn keep_reporting(&self, loads: &[Load]) {
        loop {
            tokio::time::sleep(Duration::from_secs(60)).await;
            let now = chrono::Utc::now().timestamp();
            if let Err(error) = self.report(loads, [now].into_iter()).await {
                tracing::warn!("cannot report the demo's samples: {error:#}");
            }
        }
    }
}
