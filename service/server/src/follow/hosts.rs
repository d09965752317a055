//! Hosts: Placement says which there are and how large, and Nova where they stand.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_engine::fleet::Change;
use berth_engine::host::Host;
use berth_engine::ids::{HostId, Name};
use berth_engine::size::{Cores, Mib};
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};

use super::{CALLS_AT_ONCE, Follower};
use crate::cloud::nova::{Aggregate, Hypervisor, Service};
use crate::cloud::placement::{Inventories, Provider};
use crate::flavor::is_cpu_or_ram;

const LEVEL_PREFIX: &str = "berth:";
const ZONE: &str = "zone";

/// What takes one call per host, or one slow call, and so is read again only when it may differ.
#[derive(Default)]
pub(super) struct HostCache {
    providers: HashMap<HostId, (Inventories, BTreeSet<Name>)>,
    hypervisors: HashMap<HostId, Hypervisor>,
}

impl HostCache {
    /// Bare-metal nodes and shared storage have no memory to hand out, and hold no VMs.
    fn runs_vms(&self, id: HostId) -> bool {
        self.providers.get(&id).is_some_and(|(stock, _)| stock.of("MEMORY_MB").is_some())
    }

    fn host(&self, provider: &Provider) -> Option<Host> {
        let (stock, traits) = self.providers.get(&provider.uuid)?;
        let hypervisor = self.hypervisors.get(&provider.uuid)?;
        let (cpu, ram) = (stock.of("VCPU"), stock.of("MEMORY_MB")?);
        let others = stock.inventories.iter().filter(|(class, _)| !is_cpu_or_ram(class.as_str()));
        let cores = Cores(cpu.map_or(0, |cpu| cpu.usable()));
        Some(Host {
            service: hypervisor.service.host.parse().ok()?,
            cpu_ratio: cpu.map(|cpu| cpu.allocation_ratio),
            ram_ratio: Some(ram.allocation_ratio),
            resources: others.map(|(class, stock)| (class.clone(), stock.capacity())).collect(),
            traits: traits.clone(),
            hypervisor_version: hypervisor.hypervisor_version,
            ..Host::new(provider.uuid, provider.name.clone(), cores, Mib(ram.usable()))
        })
    }
}

impl Follower {
    pub(super) async fn read_hosts(&self, services: &[Service], thorough: bool) -> Result<()> {
        let mut cache = self.hosts.lock().await;
        let stamp = self.store.stamp();
        let mut providers = self.cloud.providers().await?;
        providers.retain(|provider| provider.parent_provider_uuid.is_none());
        let listed: HashSet<HostId> = providers.iter().map(|provider| provider.uuid).collect();
        cache.providers.retain(|id, _| listed.contains(id));
        cache.hypervisors.retain(|id, _| listed.contains(id));
        self.read_providers(&mut cache, &providers).await?;
        let is_new = |id: &HostId| cache.runs_vms(*id) && !cache.hypervisors.contains_key(id);
        if thorough || listed.iter().any(is_new) {
            let hypervisors = self.cloud.hypervisors().await?;
            cache.hypervisors.extend(hypervisors.into_iter().map(|found| (found.id, found)));
        }
        let aggregates = self.cloud.aggregates().await?;

        let mut hosts: Vec<Host> = providers.iter().filter_map(|found| cache.host(found)).collect();
        label(&mut hosts, &aggregates, services);
        let changed: Vec<Option<Change>> = self.store.read_each(hosts, |fleet, host| {
            fleet.host(host.uuid).is_none_or(|old| *old.host != host).then(|| host.into())
        });
        let gone = self.host_ids().into_iter().filter(|id| !listed.contains(id));
        let changes: Vec<Change> =
            changed.into_iter().flatten().chain(gone.flat_map(Change::host_removed)).collect();
        if !changes.is_empty() {
            // If another reader wrote first, the next read settles any difference.
            let write = self.store.write(move |txn| {
                if txn.descends_from(stamp) && !txn.fleet().hosts_changed_since(stamp.version) {
                    txn.apply(changes);
                }
            });
            write.await?;
        }
        Ok(())
    }

    async fn read_providers(&self, cache: &mut HostCache, providers: &[Provider]) -> Result<()> {
        let is_current = |provider: &&Provider| {
            let cached = cache.providers.get(&provider.uuid);
            cached
                .is_some_and(|(stock, _)| stock.resource_provider_generation == provider.generation)
        };
        let changed: Vec<HostId> =
            providers.iter().filter(|p| !is_current(p)).map(|p| p.uuid).collect();
        let read = |id| async move {
            let Some(stock) = self.cloud.inventories(id).await? else { return Ok(None) };
            anyhow::Ok(Some((id, (stock, self.cloud.traits(id).await?))))
        };
        let mut reads = stream::iter(changed).map(read).buffer_unordered(CALLS_AT_ONCE);
        while let Some(provider) = reads.next().await {
            cache.providers.extend(provider?);
        }
        Ok(())
    }
}

/// Gives each host its aggregates and domains. One whose cell is down is dropped from the list,
/// and so stays as it was: Nova cannot tell its default zone.
fn label(hosts: &mut Vec<Host>, aggregates: &[Aggregate], services: &[Service]) {
    let services: HashMap<&str, &Service> = services.iter().map(|s| (&*s.host, s)).collect();
    let mut memberships: HashMap<&str, Vec<&Aggregate>> = HashMap::default();
    for aggregate in aggregates {
        aggregate
            .hosts
            .iter()
            .for_each(|host| memberships.entry(host).or_default().push(aggregate));
    }
    hosts.retain_mut(|host| {
        let service = services.get(host.service.as_str());
        let aggregates = memberships.get(host.service.as_str()).map_or(&[][..], Vec::as_slice);
        let metadata = aggregates.iter().flat_map(|aggregate| &aggregate.metadata);
        let others = metadata.clone().filter(|(key, _)| *key != "availability_zone");
        host.metadata = by_key(others.map(|(key, value)| (key.as_str(), value.as_str())));
        let mut labels: Vec<(&str, &str)> = metadata
            .filter_map(|(key, value)| match key.as_str() {
                "availability_zone" => Some((ZONE, value.as_str())),
                key => Some((key.strip_prefix(LEVEL_PREFIX)?, value.as_str())),
            })
            .collect();
        if labels.iter().all(|(level, _)| *level != ZONE) {
            labels.extend(service.and_then(|service| Some((ZONE, service.zone.as_deref()?))));
        }
        host.domains = by_key(labels.into_iter());
        host.aggregates = aggregates.iter().filter_map(|found| found.name.parse().ok()).collect();
        host.is_down = service.is_some_and(|service| service.is_down());
        service.is_some_and(|service| !service.cell_is_down())
    });
}

/// As everywhere in aggregate metadata, a comma separates values.
fn by_key<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<Name, BTreeSet<Name>> {
    let mut found: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
    for (key, names) in pairs {
        for (key, name) in names.split(',').filter_map(|n| key.parse().ok().zip(n.parse().ok())) {
            found.entry(key).or_default().insert(name);
        }
    }
    found
}
