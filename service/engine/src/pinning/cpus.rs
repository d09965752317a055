//! A set of a host's CPUs, by the numbers that its kernel gives them.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const WORDS: usize = 16;

/// Written as Linux, libvirt and Nova do: `0-3,8`, or `0-11,^4`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String)]
pub struct CpuSet([u64; WORDS]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must list CPUs from 0 to {}, such as `0-3,8` or `0-11,^4`", CpuSet::LIMIT - 1)]
pub struct BadCpus;

impl CpuSet {
    /// As many as the C library's affinity masks hold.
    pub const LIMIT: usize = WORDS * 64;

    pub fn contains(&self, cpu: usize) -> bool {
        self.0.get(cpu / 64).is_some_and(|word| word >> (cpu % 64) & 1 == 1)
    }

    /// `cpu` must be below [`Self::LIMIT`].
    pub fn insert(&mut self, cpu: usize) {
        self.0[cpu / 64] |= 1 << (cpu % 64);
    }

    pub fn remove(&mut self, cpu: usize) {
        self.0[cpu / 64] &= !(1 << (cpu % 64));
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn meets(&self, other: Self) -> bool {
        !(*self & other).is_empty()
    }

    pub fn covers(&self, other: Self) -> bool {
        (other - *self).is_empty()
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> + use<> {
        self.0.into_iter().enumerate().flat_map(|(at, word)| {
            let rest = |word: u64| (word != 0).then_some(word);
            std::iter::successors(rest(word), move |word| rest(word & (word - 1)))
                .map(move |word| at * 64 + word.trailing_zeros() as usize)
        })
    }

    pub fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().fold(Self::default(), BitOr::bitor)
    }

    fn combine(self, other: Self, word: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|at| word(self.0[at], other.0[at])))
    }
}

impl BitOr for CpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.combine(other, |a, b| a | b)
    }
}

impl BitOrAssign for CpuSet {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for CpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.combine(other, |a, b| a & b)
    }
}

impl Sub for CpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        cpus.into_iter().for_each(|cpu| set.insert(cpu));
        set
    }
}

impl FromStr for CpuSet {
    type Err = BadCpus;

    fn from_str(text: &str) -> Result<Self, BadCpus> {
        let cpu = |text: &str| text.trim().parse().ok().filter(|cpu: &usize| *cpu < Self::LIMIT);
        let (mut listed, mut excluded) = (Self::default(), Self::default());
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (range, set) = match part.strip_prefix('^') {
                Some(range) => (range, &mut excluded),
                None => (part, &mut listed),
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let ends = cpu(first).zip(cpu(last)).filter(|(first, last)| first <= last);
            let (first, last) = ends.ok_or(BadCpus)?;
            *set |= (first..=last).collect();
        }
        Ok(listed - excluded)
    }
}

impl TryFrom<String> for CpuSet {
    type Error = BadCpus;

    fn try_from(text: String) -> Result<Self, BadCpus> {
        text.parse()
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<usize> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.pad(&runs.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl From<CpuSet> for String {
    fn from(set: CpuSet) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_nova_reads_them() {
        let read = |text: &str| text.parse::<CpuSet>().map(String::from);
        assert_eq!(read("^8, 4-12 ,^10-11,63-65,1023\n").unwrap(), "4-7,9,12,63-65,1023");
        assert_eq!(read("").unwrap(), "");
        for bad in ["3-1", "1024", "0-99999999999", "a", "1-", "-1", "1 2"] {
            assert_eq!(read(bad), Err(BadCpus), "{bad}");
        }
    }
}
