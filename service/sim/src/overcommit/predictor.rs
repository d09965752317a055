//! The predictors that can be compared, by name.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::{HIGHEST_RATIO, QuietTest};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Predictor {
    /// The service's default policy.
    #[default]
    Berth,
    /// One CPU ratio for ever, as in Nova.
    Static(f64),
    Borg,
    Doa,
    ResourceCentral,
    NSigma(f64),
    /// The highest of Borg, Resource Central and N-sigma.
    Max,
    ScroogeVm(QuietTest),
}

pub(super) const NOVA_CPU_RATIO: f64 = 4.0;
pub(super) const RECOMMENDED_N: f64 = 5.0;

impl Predictor {
    pub const ALL: [Self; 11] = [
        Self::Berth,
        Self::Static(NOVA_CPU_RATIO),
        Self::Borg,
        Self::Doa,
        Self::ResourceCentral,
        Self::NSigma(RECOMMENDED_N),
        Self::Max,
        Self::ScroogeVm(QuietTest::Lstm),
        Self::ScroogeVm(QuietTest::Average),
        Self::ScroogeVm(QuietTest::Percentile),
        Self::ScroogeVm(QuietTest::PValue),
    ];
}

impl fmt::Display for Predictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Berth => f.write_str("berth"),
            Self::Static(ratio) => write!(f, "static:{ratio}"),
            Self::Borg => f.write_str("borg"),
            Self::Doa => f.write_str("doa"),
            Self::ResourceCentral => f.write_str("rclike"),
            Self::NSigma(n) => write!(f, "nsigma:{n}"),
            Self::Max => f.write_str("max"),
            Self::ScroogeVm(QuietTest::Lstm) => f.write_str("scroogevm"),
            Self::ScroogeVm(test) => write!(f, "scroogevm:{}", test.name()),
        }
    }
}

impl FromStr for Predictor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let (name, argument) = text.split_once(':').map_or((&*text, None), |(a, b)| (a, Some(b)));
        let number = |default: f64, low: f64| {
            let number = argument.map_or(Some(default), |number| number.parse().ok());
            number.filter(|number| (low..=HIGHEST_RATIO).contains(number)).ok_or_else(|| {
                format!(
                    "{name} takes a number from {low} to {HIGHEST_RATIO}, as in {name}:{default}"
                )
            })
        };
        match name {
            "static" => number(NOVA_CPU_RATIO, 1.0).map(Self::Static),
            "nsigma" => number(RECOMMENDED_N, 0.0).map(Self::NSigma),
            "scroogevm" if argument == Some("lstm") => Ok(Self::ScroogeVm(QuietTest::Lstm)),
            _ => Self::ALL.into_iter().find(|known| known.to_string() == text).ok_or_else(|| {
                format!(
                    "the predictors are {}",
                    Self::ALL.map(|known| known.to_string()).join(", ")
                )
            }),
        }
    }
}

impl Serialize for Predictor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
