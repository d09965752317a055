//! Which host each of Prometheus's targets is. A name that could mean two hosts means neither.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use berth_engine::host::Host;
use berth_engine::ids::HostId;
use foldhash::HashMap;

use super::settings::Alias;

/// A value of the host label.
pub struct Target {
    pub label: String,
    /// From `node_uname_info`.
    pub nodename: Option<String>,
}

#[derive(Default)]
pub struct Matches {
    /// The hosts whose own use is to be had, with all their targets.
    pub hosts: BTreeMap<HostId, BTreeSet<String>>,
    pub strays: BTreeSet<String>,
}

#[derive(Default)]
struct Index(HashMap<String, Option<HostId>>);

impl Index {
    fn add(&mut self, name: &str, host: HostId) {
        self.0.entry(name.to_lowercase()).or_insert(Some(host)).take_if(|known| *known != host);
    }

    fn get(&self, name: &str) -> Option<HostId> {
        *self.0.get(&name.to_lowercase())?
    }
}

fn without_port(target: &str) -> &str {
    let split = target.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    split.filter(|_| target.parse::<IpAddr>().is_err()).map_or(target, |(address, _)| address)
}

fn short(name: &str) -> &str {
    name.split_once('.')
        .filter(|_| name.parse::<IpAddr>().is_err())
        .map_or(name, |(short, _)| short)
}

/// `nodes` are the targets that report on a host, and `others` those that report on its VMs.
pub fn find(
    hosts: &[Arc<Host>],
    aliases: &[Alias],
    nodes: &[Target],
    others: &[Target],
) -> Matches {
    let (mut whole, mut shortened, mut unqualified) = <(Index, Index, Index)>::default();
    for host in hosts {
        whole.add(&host.uuid.to_string(), host.uuid);
        for name in [host.name.as_str(), host.service.as_str()] {
            whole.add(name, host.uuid);
            shortened.add(short(name), host.uuid);
        }
        // cn1.a.example is not cn1.b.example, though either may be a host known only as cn1.
        if short(host.name.as_str()) == host.name.as_str() {
            unqualified.add(host.name.as_str(), host.uuid);
        }
    }
    let aliases: HashMap<&str, _> = aliases.iter().map(|a| (&*a.target, &a.host)).collect();
    let named = |name: &str| {
        whole.get(name).or_else(|| shortened.get(name)).or_else(|| unqualified.get(short(name)))
    };
    let identify = |Target { label, nodename }: &Target| match aliases
        .get(&**label)
        .or(aliases.get(without_port(label)))
    {
        Some(host) => whole.get(host.as_str()),
        None => named(without_port(label)).or_else(|| named(nodename.as_ref()?)),
    };

    let (mut matches, mut by_address) = (Matches::default(), Index::default());
    for target in nodes {
        let found = identify(target);
        match found {
            Some(host) => matches.hosts.entry(host).or_default().insert(target.label.clone()),
            None => matches.strays.insert(target.label.clone()),
        };
        found.inspect(|host| by_address.add(without_port(&target.label), *host));
    }
    for target in others {
        let found = identify(target).or_else(|| by_address.get(without_port(&target.label)));
        let known = found.and_then(|host| matches.hosts.get_mut(&host));
        known.unwrap_or(&mut matches.strays).insert(target.label.clone());
    }
    matches
}

#[cfg(test)]
mod tests {
    use berth_engine::size::{Cores, Mib};

    use super::*;

    fn target(label: &str, nodename: Option<&str>) -> Target {
        Target { label: label.into(), nodename: nodename.map(Into::into) }
    }

    #[test]
    fn a_target_is_matched_only_when_one_host_can_be_meant() {
        let names = ["cn0.a.example", "cn1", "twin.a.example", "twin.b.example", "10"];
        let host = |(n, name): (u64, &str)| {
            Arc::new(Host::new(HostId::numbered(n), name.parse().unwrap(), Cores(8), Mib(8)))
        };
        let hosts: Vec<_> = (0..).zip(names).map(host).collect();
        let aliases = [Alias { target: "192.0.2.7".into(), host: "cn1".parse().unwrap() }];
        for (label, nodename, expected) in [
            ("CN0.a.example:9100", None, Some(0)),
            ("cn0", None, Some(0)),
            ("cn0.b.example:9100", None, None),
            ("cn1.a.example", None, Some(1)),
            ("00000000-0000-0000-0000-000000000003", None, Some(3)),
            ("192.0.2.1:9100", Some("twin.a.example"), Some(2)),
            ("[2001:db8::1]:9100", Some("cn0"), Some(0)),
            ("192.0.2.1:9100", Some("twin"), None),
            ("192.0.2.7:9100", Some("cn0"), Some(1)),
            ("10.0.0.1:9100", None, None),
        ] {
            let vms = format!("{}:9177", without_port(label));
            let found = find(&hosts, &aliases, &[target(label, nodename)], &[target(&vms, None)]);
            let both = BTreeSet::from([label.to_owned(), vms]);
            match expected {
                Some(n) => assert_eq!(found.hosts, [(HostId::numbered(n), both)].into(), "{label}"),
                None => assert_eq!((found.hosts.len(), found.strays), (0, both), "{label}"),
            }
        }
    }

    #[test]
    fn fuzz_targets() {
        let name = "cn0.a.example".parse().unwrap();
        let hosts = [Arc::new(Host::new(HostId::numbered(1), name, Cores(8), Mib(8)))];
        crate::fuzz::text(&["CN0.a.example:9100", "cn0"], |label| {
            let found = find(&hosts, &[], &[target(label, None)], &[]);
            assert_eq!(found.hosts.len() + found.strays.len(), 1);
            assert!(found.hosts.is_empty() || label.to_lowercase().starts_with("cn0"));
            found.strays.is_empty()
        });
    }
}
