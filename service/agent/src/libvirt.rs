//! The running guests, from the status files that libvirt keeps for its own restarts.
//!
//! A hook that called libvirt would deadlock it, and the files also serve while it is down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use berth_engine::ids::InstanceId;
use berth_engine::pinning::CpuSet;
use berth_sim::trace::MOST_VCPUS;
use roxmltree::{Document, Node};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::settings::Settings;

const NOVA_NAMESPACE: &str = "http://openstack.org/xmlns/libvirt/nova/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub uuid: InstanceId,
    pub vcpus: u32,
    /// Nova writes its `cpu_shared_set` here.
    pub cpuset: Option<CpuSet>,
    /// Nova pinned it or gave it a NUMA topology, or it is not Nova's.
    pub is_foreign: bool,
    /// The CPUs that it is pinned to, if every vCPU is.
    pinned: Option<CpuSet>,
    /// 0 until QEMU runs.
    pub pid: i32,
    /// Each vCPU's number, and its thread.
    pub threads: Vec<(u32, i32)>,
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

impl Domain {
    /// Takes a domain's XML, or a status file, which has that inside.
    pub fn parse(xml: &str) -> Result<Self> {
        let document = Document::parse(xml)?;
        let root = document.root_element();
        let domain = child(root, "domain").unwrap_or(root);
        let text = |name| child(domain, name).and_then(|it| it.text()).unwrap_or_default().trim();
        let cpuset = |node: Node| node.attribute("cpuset").map(str::parse::<CpuSet>).transpose();
        let vcpus = text("vcpu").parse().ok().filter(|vcpus| *vcpus <= MOST_VCPUS);
        let vcpus = vcpus.context("no count of vCPUs")?;

        let tuning: Vec<Node> = child(domain, "cputune").iter().flat_map(Node::children).collect();
        let pins: Vec<_> = tuning.iter().map(|it| cpuset(*it)).collect::<Result<_, _>>()?;
        let pinned_vcpus = tuning.iter().filter(|it| it.has_tag_name("vcpupin")).count();
        let emulator_is_pinned = tuning.iter().any(|it| it.has_tag_name("emulatorpin"));
        let has_numa = child(domain, "numatune").is_some()
            || child(domain, "cpu").is_some_and(|cpu| child(cpu, "numa").is_some());
        let is_novas = child(domain, "metadata").iter().flat_map(Node::children).any(|it| {
            it.tag_name().namespace().is_some_and(|name| name.starts_with(NOVA_NAMESPACE))
        });
        let thread = |vcpu: Node| {
            let id = vcpu.attribute("pid")?.parse().ok().filter(|id| *id > 0)?;
            Some((vcpu.attribute("id")?.parse().ok()?, id))
        };
        let threads = child(root, "vcpus").filter(|_| root != domain);
        Ok(Self {
            uuid: InstanceId(text("uuid").parse().context("no uuid")?),
            vcpus,
            cpuset: child(domain, "vcpu").map_or(Ok(None), cpuset)?,
            is_foreign: pins.iter().any(Option::is_some) || has_numa || !is_novas,
            pinned: (pinned_vcpus >= vcpus as usize && emulator_is_pinned)
                .then(|| CpuSet::union(pins.into_iter().flatten())),
            pid: root.attribute("pid").and_then(|pid| pid.parse().ok()).unwrap_or(0),
            threads: threads.iter().flat_map(Node::children).filter_map(thread).collect(),
        })
    }

    /// The CPUs that it may use, if the agent must leave it alone. So it must one that was started
    /// under a `cpu_shared_set` that has none of today's CPUs.
    pub fn fixed(&self, all: CpuSet, shared: CpuSet) -> Option<CpuSet> {
        let confined = self.cpuset.is_some_and(|set| !set.covers(shared)) || shared.is_empty();
        let floating = if self.is_foreign { None } else { self.cpuset };
        (self.is_foreign || confined).then(|| self.pinned.or(floating).unwrap_or(all) & all)
    }

    /// Whether `pid` is this guest's QEMU. A status file can outlive it, and its id be reused.
    pub fn runs_as(&self, procfs: &Path, pid: i32) -> bool {
        let line = std::fs::read(procfs.join(format!("{pid}/cmdline"))).unwrap_or_default();
        let words: Vec<&[u8]> = line.split(|byte| *byte == 0).collect();
        let uuid = self.uuid.to_string();
        words.windows(2).any(|pair| pair == [&b"-uuid"[..], uuid.as_bytes()])
    }
}

/// Parses a file again only when it has changed.
#[derive(Default)]
pub struct Domains(BTreeMap<PathBuf, (Option<(SystemTime, u64)>, Domain)>);

impl Domains {
    pub fn running(&mut self, settings: &Settings) -> Result<Vec<Domain>> {
        let folder = &settings.libvirt_run_dir;
        let entries = std::fs::read_dir(folder).with_context(|| {
            format!(
                "cannot list {}; has libvirt run, and is `libvirt_run_dir` right?",
                folder.display()
            )
        })?;
        let mut known = std::mem::take(&mut self.0);
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension().is_none_or(|it| it != "xml") {
                continue;
            }
            let stamp = entry.metadata().and_then(|it| Ok((it.modified()?, it.len()))).ok();
            let domain = match known.remove(&path) {
                Some((read_at, domain)) if read_at == stamp => Ok(domain),
                _ => files::read(&path).and_then(|xml| Domain::parse(&xml)),
            };
            match domain {
                Ok(domain) => drop(self.0.insert(path, (stamp, domain))),
                Err(_) if !path.exists() => {}
                Err(error) => return Err(error.context(path.display().to_string())),
            }
        }
        let domains = self.0.values().map(|(_, domain)| domain);
        Ok(domains.filter(|it| it.runs_as(&settings.procfs, it.pid)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nova_s_floating_guests_are_the_agent_s_to_move() {
        let nova = format!("<metadata><n:instance xmlns:n='{NOVA_NAMESPACE}1.1'/></metadata>");
        let pin = "<vcpupin vcpu='0' cpuset='6'/>";
        for (cpuset, more, fixed) in [
            ("", nova.clone(), None),
            ("cpuset='0-3'", format!("{nova}<cputune><shares>1024</shares></cputune>"), None),
            ("cpuset='0-2'", nova.clone(), Some("0-2")),
            ("", format!("{nova}<cputune>{pin}<emulatorpin cpuset='1'/></cputune>"), Some("1,6")),
            ("", format!("{nova}<cputune>{pin}</cputune>"), Some("0-7")),
            ("", format!("{nova}<cpu><numa/></cpu>"), Some("0-7")),
            ("", String::new(), Some("0-7")),
        ] {
            let uuid = InstanceId::numbered(1);
            let xml = format!("<domain><uuid>{uuid}</uuid><vcpu {cpuset}>1</vcpu>{more}</domain>");
            let found = Domain::parse(&xml).unwrap().fixed((0..8).collect(), (0..4).collect());
            assert_eq!(found.map(String::from).as_deref(), fixed, "{xml}");
        }
    }

    #[test]
    fn fuzz_domains() {
        let uuid = InstanceId::numbered(1);
        let status = format!(
            "<domstatus pid='7'><vcpus><vcpu id='0' pid='9'/></vcpus><domain><uuid>{uuid}</uuid>
             <vcpu cpuset='0-3'>1</vcpu><cputune><vcpupin vcpu='0' cpuset='6'/>
             <emulatorpin cpuset='1'/></cputune></domain></domstatus>"
        );
        crate::fuzz::text(&[status], |xml| {
            let Ok(domain) = Domain::parse(xml) else { return false };
            // The planner visits each vCPU, and thread 0 would be the agent itself.
            assert!(domain.vcpus <= MOST_VCPUS && domain.threads.iter().all(|(_, id)| *id > 0));
            let all: CpuSet = (0..8).collect();
            assert!(domain.fixed(all, (0..4).collect()).is_none_or(|cpus| all.covers(cpus)));
            let stored = serde_json::to_vec(&domain).unwrap();
            assert_eq!(serde_json::from_slice::<Domain>(&stored).unwrap(), domain);
            true
        });
    }
}
