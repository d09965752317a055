//! Makes one series out of chunks that overlap, repeat and came in any order.

use std::collections::BTreeMap;

use berth_engine::ids::InstanceId;
use berth_engine::oversell::{HostSample, VmSample};
use foldhash::HashSet;

use super::chunk::{self, values_of};

/// Overload is judged on means of this length, so rolling up to it hides none.
const ROLLED_UP_S: i64 = 300;

/// A period ends on its boundary, as a sample describes the time before it.
pub(super) fn period(at: i64, length: i64) -> i64 {
    (at - 1).div_euclid(length)
}

/// The stored chunks of one host.
#[derive(Default)]
pub struct Stored(pub(super) Vec<(bool, Vec<u8>)>);

impl Stored {
    /// Oldest first, one for each time. Where two disagree, the higher value counts.
    pub fn samples(&self) -> Vec<HostSample> {
        let of_kind = |rolled_up| {
            let chunks = self.0.iter().filter(move |(kind, _)| *kind == rolled_up);
            chunks.filter_map(|(_, data)| chunk::decode(data)).flatten()
        };
        let mut all: Vec<HostSample> = of_kind(true).collect();
        // A sample that is sent again after its roll-up must not count twice.
        let closed: HashSet<i64> = all.iter().map(|mean| period(mean.at.0, ROLLED_UP_S)).collect();
        all.extend(of_kind(false).filter(|raw| !closed.contains(&period(raw.at.0, ROLLED_UP_S))));
        combine(all, 1, highest)
    }

    /// The mean of CPU use, and the highest of all else.
    pub(super) fn rolled_up(&self) -> Vec<HostSample> {
        combine(self.samples(), ROLLED_UP_S, mean)
    }
}

fn highest(values: &[Option<f64>]) -> Option<f64> {
    values.iter().flatten().copied().reduce(f64::max)
}

fn mean(values: &[Option<f64>]) -> Option<f64> {
    let known = || values.iter().flatten();
    known().copied().reduce(|sum, value| sum + value).map(|sum| sum / known().count() as f64)
}

type Summary = fn(&[Option<f64>]) -> Option<f64>;

/// One sample for each period, dated as the last in it.
fn combine(mut samples: Vec<HostSample>, length: i64, cpu: Summary) -> Vec<HostSample> {
    samples.sort_by_key(|sample| sample.at);
    let periods = samples.chunk_by_mut(|a, b| period(a.at.0, length) == period(b.at.0, length));
    let one = |group: &mut [HostSample]| {
        if let [only] = group {
            return std::mem::take(only);
        }
        let mut whole = HostSample { at: group[group.len() - 1].at, ..HostSample::default() };
        for (n, value) in values_of(&mut whole).into_iter().enumerate() {
            let values: Vec<_> = group.iter_mut().map(|part| *values_of(part)[n]).collect();
            *value = if n == 0 { cpu(&values) } else { highest(&values) };
        }
        let mut vms: BTreeMap<InstanceId, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for vm in group.iter().flat_map(|part| &part.vms) {
            vms.entry(vm.instance).or_default().extend([(vm.cpu_cores, vm.ram_used_mib)]);
        }
        whole.vms.extend(vms.into_iter().map(|(instance, (cores, mib))| VmSample {
            instance,
            cpu_cores: cpu(&cores),
            ram_used_mib: highest(&mib),
        }));
        whole
    };
    periods.map(one).collect()
}

#[cfg(test)]
mod tests {
    use berth_engine::ids::Timestamp;

    use super::*;

    fn sample(at: i64, cpu: f64, ram: f64) -> HostSample {
        let (cpu_cores, ram_used_mib) = (Some(cpu), Some(ram));
        let vms = vec![VmSample { instance: InstanceId::numbered(7), cpu_cores, ram_used_mib }];
        HostSample { at: Timestamp(at), cpu_cores, ram_used_mib, vms, ..HostSample::default() }
    }

    fn chunk(rolled_up: bool, mut samples: Vec<HostSample>) -> (bool, Vec<u8>) {
        (rolled_up, chunk::encode(&mut samples))
    }

    #[test]
    fn samples_come_back_as_they_were_with_missing_values_still_missing() {
        let mut samples = vec![sample(1_800_000_000, 0.0, 1e6), sample(1_800_000_060, 12.345, 0.0)];
        (samples[0].cpu_cores, samples[1].vms[0].ram_used_mib) = (None, None);
        (samples[1].signals.cpu_wait, samples[1].signals.oom_kills) = (Some(0.1234), Some(1.0));
        assert_eq!(Stored(vec![chunk(false, samples.clone())]).samples(), samples);
    }

    #[test]
    fn order_and_repeats_make_no_difference() {
        let [a, b, low] = [sample(60, 1.0, 10.0), sample(120, 2.0, 20.0), sample(120, 0.0, 0.0)];
        let chunks = [vec![low], vec![b.clone(), a.clone()], vec![a.clone()]];
        assert_eq!(Stored(chunks.map(|samples| chunk(false, samples)).into()).samples(), [a, b]);
    }

    #[test]
    fn a_roll_up_keeps_mean_cpu_peak_ram_and_every_signal() {
        let mut raw = vec![sample(60, 1.0, 30.0), sample(300, 3.0, 10.0), sample(360, 8.0, 5.0)];
        raw[0].signals.oom_kills = Some(1.0);
        let mut expected = vec![sample(300, 2.0, 30.0), sample(360, 8.0, 5.0)];
        expected[0].signals.oom_kills = Some(1.0);
        assert_eq!(Stored(vec![chunk(false, raw.clone())]).rolled_up(), expected);

        let again = Stored(vec![chunk(true, expected.clone()), chunk(false, raw[..1].to_vec())]);
        assert_eq!(again.rolled_up(), expected);
    }
}
