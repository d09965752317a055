//! Turns the answers to the queries of one span into samples.

use std::collections::BTreeMap;

use berth_engine::ids::{HostId, InstanceId, Timestamp};
use berth_engine::oversell::{HostSample, VmSample};

use super::client::{Series, Span};
use super::settings::Query;
use crate::samples::{MOST_CORES, MOST_MIB};

#[derive(Default)]
struct Parts {
    host: HostSample,
    vms: BTreeMap<InstanceId, VmSample>,
}

impl Parts {
    fn slot(&mut self, query: Query, vm: Option<InstanceId>) -> Option<&mut Option<f64>> {
        let HostSample { cpu_cores, ram_used_mib, signals, .. } = &mut self.host;
        let blank = |instance| VmSample { instance, cpu_cores: None, ram_used_mib: None };
        Some(match query {
            Query::Hosts | Query::VmHosts => return None,
            Query::CpuCores => cpu_cores,
            Query::RamUsedMib => ram_used_mib,
            Query::CpuWait => &mut signals.cpu_wait,
            Query::CpuPressure => &mut signals.cpu_pressure,
            Query::MemoryPressure => &mut signals.memory_pressure,
            Query::SwapPagesPerS => &mut signals.swap_pages_per_s,
            Query::MajorFaultsPerS => &mut signals.major_faults_per_s,
            Query::OomKills => &mut signals.oom_kills,
            Query::VmCpuCores => &mut self.vms.entry(vm?).or_insert(blank(vm?)).cpu_cores,
            Query::VmRamUsedMib => &mut self.vms.entry(vm?).or_insert(blank(vm?)).ram_used_mib,
        })
    }
}

/// Values that are NaN, negative or absurd are left out. Of two for one thing, the higher counts.
pub fn samples(
    answers: &[(Query, Vec<Series>)],
    span: Span,
    host_of: impl Fn(&Series) -> Option<HostId>,
) -> BTreeMap<HostId, Vec<HostSample>> {
    let mut hosts: BTreeMap<HostId, BTreeMap<i64, Parts>> = BTreeMap::new();
    for (query, series) in answers.iter().flat_map(|(q, all)| all.iter().map(|one| (*q, one))) {
        let Some(host) = host_of(series) else { continue };
        let vm = series.metric.get("uuid").and_then(|uuid| uuid.parse().ok()).map(InstanceId);
        let in_cores = matches!(query, Query::CpuCores | Query::VmCpuCores);
        let sane = 0.0..=if in_cores { MOST_CORES } else { MOST_MIB };
        let times = hosts.entry(host).or_default();
        for (at, value) in &series.values {
            if let Some(value) = value.parse().ok().filter(|value| sane.contains(value))
                && (span.start..=span.end).contains(&(*at as i64))
                && let Some(slot) = times.entry(*at as i64).or_default().slot(query, vm)
            {
                *slot = Some(slot.map_or(value, |known| known.max(value)));
            }
        }
    }
    let whole = |(at, Parts { host, vms }): (i64, Parts)| {
        let says_something = host != HostSample::default();
        let vms = vms.into_values().collect();
        says_something.then_some(HostSample { at: Timestamp(at), vms, ..host })
    };
    let of_host = |times: BTreeMap<i64, Parts>| times.into_iter().filter_map(whole).collect();
    hosts.into_iter().map(|(host, times)| (host, of_host(times))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sane_values_at_the_times_asked_for_become_samples() {
        let series = |values: &[(f64, &str)]| Series {
            metric: BTreeMap::new(),
            values: values.iter().map(|(at, value)| (*at, value.to_string())).collect(),
        };
        let odd = series(&[(1.0, "NaN"), (2.0, "-1"), (3.0, "+Inf"), (4.0, "2"), (9.0, "1")]);
        let answers = [(Query::CpuCores, vec![odd, series(&[(4.0, "1")])])];
        let found =
            samples(&answers, Span { start: 1, end: 4, step: 1 }, |_| Some(HostId::numbered(1)));
        let expected = HostSample { at: Timestamp(4), cpu_cores: Some(2.0), ..Default::default() };
        assert_eq!(found[&HostId::numbered(1)], [expected]);
    }

    #[test]
    fn fuzz_answers() {
        let uuid = InstanceId::numbered(1);
        let answer = format!(
            r#"[{{"metric": {{"uuid": "{uuid}"}}, "values": [[60, "0.5"], [120.5, "2"], [180, "0"]]}}]"#
        );
        crate::fuzz::bytes(&[answer], |json| {
            let answers =
                Query::OF_USE.map(|query| Some((query, serde_json::from_slice(json).ok()?)));
            let answers: Vec<_> = answers.into_iter().flatten().collect();
            let span = Span { start: 60, end: 180, step: 60 };
            let found = samples(&answers, span, |_| Some(HostId::numbered(1)));
            for all in found.values() {
                assert!(all.is_sorted_by(|a, b| a.at < b.at));
                assert!(
                    all.iter().all(|it| (60..=180).contains(&it.at.0) && it.validate().is_ok())
                );
            }
            !found.is_empty()
        });
    }
}
