//! The stored form of some samples of one host: each VM is named once, and numbers are short.

use berth_engine::ids::{InstanceId, Timestamp};
use berth_engine::oversell::{HostSample, Signals, VmSample};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// A host's use, then its signals.
pub(super) type Values = [Option<f64>; 8];

pub(super) fn values_of(sample: &mut HostSample) -> [&mut Option<f64>; 8] {
    let Signals {
        cpu_wait,
        cpu_pressure,
        memory_pressure,
        swap_pages_per_s,
        major_faults_per_s,
        oom_kills,
    } = &mut sample.signals;
    [
        &mut sample.cpu_cores,
        &mut sample.ram_used_mib,
        cpu_wait,
        cpu_pressure,
        memory_pressure,
        swap_pages_per_s,
        major_faults_per_s,
        oom_kills,
    ]
}

/// Steps in one unit of each of [`Values`]. A VM's use has the first two.
const STEPS: [f64; 8] = [1e3, 1.0, 1e4, 1e4, 1e4, 1e2, 1e2, 1e2];

#[derive(Default, Serialize, Deserialize)]
struct Chunk {
    vms: Vec<InstanceId>,
    rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    /// Seconds since the row before.
    after: i64,
    values: [u64; 8],
    /// A position in the chunk's `vms`, CPU and RAM.
    vms: Vec<(usize, u64, u64)>,
}

/// Zero stands for a missing value.
fn pack(value: Option<f64>, steps: f64) -> u64 {
    value.map_or(0, |value| (value * steps).round() as u64 + 1)
}

fn unpack(packed: u64, steps: f64) -> Option<f64> {
    packed.checked_sub(1).map(|packed| packed as f64 / steps)
}

/// The samples must be valid.
pub(super) fn encode(samples: &mut [HostSample]) -> Vec<u8> {
    let (mut chunk, mut positions, mut before) = (Chunk::default(), HashMap::default(), 0);
    for sample in samples {
        let values: Values = values_of(sample).map(|value| *value);
        let vms = sample.vms.iter().map(|vm| {
            let position = *positions.entry(vm.instance).or_insert_with(|| {
                chunk.vms.push(vm.instance);
                chunk.vms.len() - 1
            });
            (position, pack(vm.cpu_cores, STEPS[0]), pack(vm.ram_used_mib, STEPS[1]))
        });
        chunk.rows.push(Row {
            after: sample.at.0 - std::mem::replace(&mut before, sample.at.0),
            values: std::array::from_fn(|n| pack(values[n], STEPS[n])),
            vms: vms.collect(),
        });
    }
    postcard::to_extend(&chunk, Vec::new()).expect("a vector takes any bytes")
}

pub(super) fn decode(data: &[u8]) -> Option<Vec<HostSample>> {
    let chunk: Chunk = postcard::from_bytes(data).ok()?;
    let mut at = 0_i64;
    let sample = |row: &Row| {
        at = at.checked_add(row.after)?;
        let vm = |&(position, cpu, ram): &(usize, u64, u64)| {
            Some(VmSample {
                instance: *chunk.vms.get(position)?,
                cpu_cores: unpack(cpu, STEPS[0]),
                ram_used_mib: unpack(ram, STEPS[1]),
            })
        };
        let vms = row.vms.iter().map(vm).collect::<Option<_>>()?;
        let mut sample = HostSample { at: Timestamp(at), vms, ..HostSample::default() };
        for (n, value) in values_of(&mut sample).into_iter().enumerate() {
            *value = unpack(row.values[n], STEPS[n]);
        }
        Some(sample)
    };
    chunk.rows.iter().map(sample).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(steps: &[i64]) -> Vec<u8> {
        let row =
            |&after| Row { after, values: [1501, 0, 1, 2, 3, 4, 5, 6], vms: vec![(0, 9, 513)] };
        let chunk =
            Chunk { vms: vec![InstanceId::numbered(1)], rows: steps.iter().map(row).collect() };
        postcard::to_extend(&chunk, Vec::new()).unwrap()
    }

    #[test]
    fn a_chunk_whose_times_overflow_is_damaged() {
        assert_eq!(decode(&stored(&[i64::MAX, 1])), None);
    }

    #[test]
    fn fuzz_chunks() {
        crate::fuzz::bytes(&[stored(&[1_735_689_600, 60, -30])], |data| {
            let valid =
                |all: &Vec<HostSample>| all.iter().all(|it| it.at.0 >= 0 && it.validate().is_ok());
            let Some(mut samples) = decode(data).filter(valid) else { return false };
            assert_eq!(decode(&encode(&mut samples)), Some(samples));
            true
        });
    }
}
