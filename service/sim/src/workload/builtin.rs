//! The statistics that CloudFactory's authors published for three clouds (Inria, BSD-3-Clause).

use berth_engine::size::{Mib, Vcpus};

use super::model::{Cpu, Flavor, Model, Profile, Spread};

pub const BUILT_IN: [&str; 4] = ["azure", "ovhcloud", "ovhcloud-week", "chameleon"];

/// Sizes in ascending order, each with its percentage of running VMs.
type Shares = &'static [(u32, u32)];

/// Name, share, bounds of mean and of 95th-percentile CPU, arrivals, departures, periodic share.
type Published = (&'static str, f64, [f64; 2], [f64; 2], f64, f64, f64);

const AZURE_PROFILES: [Published; 4] = [
    ("low", 0.28, [0.0, 25.9], [0.0, 31.2], 0.15, 0.15, 0.004),
    ("low_mid", 0.21, [0.1, 51.9], [26.0, 70.2], 0.32, 0.32, 0.008),
    ("low_with_peak", 0.36, [0.2, 33.3], [66.6, 100.0], 0.6, 0.6, 0.011),
    ("intensive", 0.14, [29.3, 100.0], [52.1, 100.0], 0.57, 0.57, 0.008),
];

const OVHCLOUD_PROFILES: [Published; 4] = [
    ("low", 0.22, [0.1, 20.1], [0.1, 31.0], 0.21, 0.205, 0.059),
    ("medium", 0.15, [5.8, 59.6], [22.2, 75.6], 0.095, 0.095, 0.06),
    ("medium_high", 0.21, [9.6, 74.0], [59.9, 100.0], 0.225, 0.2, 0.019),
    ("intensive", 0.42, [71.1, 100.0], [75.3, 100.0], 0.135, 0.115, 0.028),
];

impl Model {
    /// One of [`BUILT_IN`].
    #[rustfmt::skip]
    pub fn built_in(name: &str) -> Option<Self> {
        let (source, vcpus, ram_mib, profiles): (_, Shares, Shares, _) = match name {
            "azure" => (
                "Microsoft Azure, 2017 (AzurePublicDataset, CC BY 4.0)",
                &[(1, 51), (2, 25), (4, 17), (8, 7)],
                &[(768, 4), (1792, 47), (3584, 25), (7168, 16), (14336, 6), (57344, 2)],
                AZURE_PROFILES,
            ),
            "ovhcloud" => (
                "OVHcloud, 2023",
                &[(1, 10), (2, 47), (4, 33), (8, 5), (16, 3)],
                &[(2048, 10), (4096, 19), (7168, 25), (8192, 13), (15360, 20), (30720, 5),
                  (61440, 3)],
                OVHCLOUD_PROFILES,
            ),
            "ovhcloud-week" => (
                "OVHcloud, one week of 2023",
                &[(1, 19), (2, 44), (4, 27), (8, 5), (16, 3), (56, 2)],
                &[(2048, 17), (4096, 22), (7168, 22), (8192, 13), (15360, 15), (30720, 4),
                  (61440, 3), (184320, 2)],
                OVHCLOUD_PROFILES,
            ),
            // Chameleon publishes no usage, so the paper lends it Azure's.
            "chameleon" => (
                "Chameleon Cloud, 2020, with Microsoft Azure's usage and rates",
                &[(1, 26), (2, 20), (4, 12), (8, 43)],
                &[(512, 2), (2048, 24), (4096, 20), (8192, 12), (16384, 43)],
                AZURE_PROFILES,
            ),
            _ => return None,
        };
        let credit = format!("{source}, as analysed by CloudFactory (Inria, BSD-3-Clause)");
        Some(Self {
            credit: credit.parse().ok(),
            flavors: paired(vcpus, ram_mib),
            profiles: profiles.into_iter().map(profile).collect(),
        })
    }
}

fn profile((name, share, mean, p95, arrivals, departures, periodic): Published) -> Profile {
    let spread = |[min, max]: [f64; 2]| Spread { min, max, average: None };
    Profile {
        name: crate::name(name),
        share,
        arrivals_per_day: arrivals,
        departures_per_day: departures,
        cpu: Some(Cpu { mean_pct: spread(mean), p95_pct: spread(p95), periodic }),
        ram_peak_pct: None,
    }
}

/// Flavors from shares that were published for vCPUs and for RAM apart. Pairing them by rank
/// keeps both sets of shares, and gives larger VMs more of each, as catalogues do.
fn paired(vcpus: Shares, ram_mib: Shares) -> Vec<Flavor> {
    let total = |shares: Shares| shares.iter().map(|(_, share)| share).sum::<u32>();
    let ranked = |shares: Shares, scale: u32| {
        let copies = move |&(size, share)| std::iter::repeat_n(size, (share * scale) as usize);
        shares.iter().flat_map(copies)
    };
    let pairs: Vec<_> = ranked(vcpus, total(ram_mib)).zip(ranked(ram_mib, total(vcpus))).collect();
    let flavor = |run: &[(u32, u32)]| Flavor {
        vcpus: Vcpus(run[0].0),
        ram_mib: Mib(run[0].1),
        cpu_level: None,
        share: run.len() as f64 / pairs.len() as f64,
    };
    pairs.chunk_by(|a, b| a == b).map(flavor).collect()
}
