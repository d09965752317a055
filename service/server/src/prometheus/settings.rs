//! The `[prometheus]` section, and the queries that it defaults to.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;

use berth_engine::ids::Name;
use serde::Deserialize;

use crate::settings::Seconds;

/// No `Debug`: the URL and the headers can hold secrets.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrometheusSettings {
    /// Without it, nothing is pulled.
    pub url: Option<String>,
    pub interval_s: NonZeroU16,
    /// The range of each rate. It must span two scrapes or more.
    pub window_s: NonZeroU16,
    pub backfill_days: u16,
    pub timeout_s: Seconds,
    /// The label that tells hosts apart.
    pub host_label: String,
    /// Matchers that every query adds, such as `region="one"`.
    pub selector: String,
    pub libvirt: Libvirt,
    pub aliases: Vec<Alias>,
    /// Replaces presets. An empty one is not asked.
    pub queries: BTreeMap<Query, String>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key, as PEM.
    pub identity_file: Option<PathBuf>,
}

impl Default for PrometheusSettings {
    fn default() -> Self {
        let seconds = |n| NonZeroU16::new(n).expect("it is not zero");
        Self {
            url: None,
            interval_s: seconds(60),
            window_s: seconds(300),
            backfill_days: 7,
            timeout_s: Seconds::new(60),
            host_label: "instance".into(),
            selector: String::new(),
            libvirt: Libvirt::Both,
            aliases: Vec::new(),
            queries: BTreeMap::new(),
            username: None,
            password_file: None,
            token_file: None,
            headers: BTreeMap::new(),
            ca_file: None,
            identity_file: None,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    /// A value of the host label, with or without its port.
    pub target: String,
    /// A name or a uuid.
    pub host: Name,
}

/// Which libvirt exporter gives each VM's use.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Libvirt {
    Both,
    Inovex,
    Tinkoff,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    Hosts,
    VmHosts,
    CpuCores,
    RamUsedMib,
    CpuWait,
    CpuPressure,
    MemoryPressure,
    SwapPagesPerS,
    MajorFaultsPerS,
    OomKills,
    VmCpuCores,
    VmRamUsedMib,
}

impl Query {
    pub const OF_USE: [Self; 10] = [
        Self::CpuCores,
        Self::RamUsedMib,
        Self::CpuWait,
        Self::CpuPressure,
        Self::MemoryPressure,
        Self::SwapPagesPerS,
        Self::MajorFaultsPerS,
        Self::OomKills,
        Self::VmCpuCores,
        Self::VmRamUsedMib,
    ];

    fn preset(self, libvirt: Libvirt) -> String {
        let per_host = |value: &str| format!("max by ($host) ({value})");
        let rate = |metric: &str| format!("rate({metric}{{$labels}}[$window])");
        match self {
            Self::Hosts => "max by ($host, nodename) (node_uname_info{$labels}) \
                 or on ($host) max by ($host) (node_memory_MemTotal_bytes{$labels})"
                .into(),
            Self::VmHosts if libvirt == Libvirt::None => String::new(),
            Self::VmHosts => per_host("libvirt_up{$labels}"),
            // As a share of all CPU time, since a plain rate sags where scrapes are missing.
            Self::CpuCores => format!(
                r#"sum by ($host) (rate(node_cpu_seconds_total{{mode!~"idle|iowait",$labels}}[$window]))
                   / sum by ($host) ({})
                   * count by ($host) (max by ($host, cpu) (node_cpu_seconds_total{{mode="idle",$labels}}))"#,
                rate("node_cpu_seconds_total")
            ),
            Self::RamUsedMib => per_host(
                "(node_memory_MemTotal_bytes{$labels} \
                  - min_over_time(node_memory_MemAvailable_bytes{$labels}[$window])) / 2^20",
            ),
            // On a CPU that hardly runs, any wake-up would look like a long wait.
            Self::CpuWait => format!(
                "sum by ($host) ({}) / sum by ($host) (clamp_min({}, 0.25))",
                rate("node_schedstat_waiting_seconds_total"),
                rate("node_schedstat_running_seconds_total")
            ),
            Self::CpuPressure => per_host(&rate("node_pressure_cpu_waiting_seconds_total")),
            Self::MemoryPressure => per_host(&rate("node_pressure_memory_waiting_seconds_total")),
            Self::SwapPagesPerS => {
                per_host(&[rate("node_vmstat_pswpin"), rate("node_vmstat_pswpout")].join(" + "))
            }
            Self::MajorFaultsPerS => per_host(&rate("node_vmstat_pgmajfault")),
            // `increase` alone misses a kill between one window's last scrape and the next's first.
            Self::OomKills => per_host(
                "(node_vmstat_oom_kill{$labels} - node_vmstat_oom_kill{$labels} offset $window) > 0 \
                 or increase(node_vmstat_oom_kill{$labels}[$window])",
            ),
            Self::VmCpuCores => {
                per_vm(libvirt, &rate("libvirt_domain_info_cpu_time_seconds_total"))
            }
            Self::VmRamUsedMib => per_vm(
                libvirt,
                "max_over_time(libvirt_domain_memory_stats_rss_bytes{$labels}[$window]) / 2^20",
            ),
        }
    }
}

/// The `domain` label is not Nova's uuid, which each exporter has in a series of its own.
fn per_vm(libvirt: Libvirt, value: &str) -> String {
    let inovex = r#"label_replace(libvirt_domain_openstack_info{$labels}, "uuid", "$1", "instance_id", "(.+)")"#;
    let tinkoff = "libvirt_domain_info_meta{$labels}";
    let uuids = match libvirt {
        Libvirt::Both => format!("{inovex} or {tinkoff}"),
        Libvirt::Inovex => inovex.into(),
        Libvirt::Tinkoff => tinkoff.into(),
        Libvirt::None => return String::new(),
    };
    format!(
        "group by ($host, domain, uuid) ({uuids}) \
         * on ($host, domain) group_left max by ($host, domain) ({value})"
    )
}

impl PrometheusSettings {
    /// The query for these targets or for all, or `None` if it is not to be asked.
    pub(super) fn promql(&self, query: Query, targets: &[&str], window_s: i64) -> Option<String> {
        let text = self.queries.get(&query).cloned().unwrap_or_else(|| query.preset(self.libvirt));
        let escaped =
            |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        let literal = |target: &&str| target.chars().flat_map(escaped).collect::<String>();
        let pattern = targets.iter().map(literal).collect::<Vec<_>>().join("|");
        let pattern = serde_json::Value::from(if targets.is_empty() { ".+" } else { &pattern });
        let labels = format!("{}=~{pattern},{}", self.host_label, self.selector);
        let text = text.replace("$host", &self.host_label);
        let text = text.replace("$window", &format!("{window_s}s"));
        // Last, so that nothing in a target's name is taken for a placeholder.
        let text = text.replace("$labels", labels.trim_end_matches(','));
        (!text.trim().is_empty()).then_some(text)
    }
}
