//! Seeded hosts, sizes and rules, few enough that they keep running into each other.

use std::sync::Arc;

use berth_engine::fleet::Change;
use berth_engine::host::Host;
use berth_engine::ids::ProjectId;
use berth_engine::isolation::{Kind, Owner, Project, Rule};
use berth_engine::policy::Policy;
use berth_engine::search::Search;
use berth_engine::size::Size;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cloud::{disk, host, id, level, size};

pub const PROJECTS: usize = 6;
pub const SEARCHES: [Search; 7] = {
    use Search::*;
    [Ff, Ffs, Bf, Habf, Habfp, Habfl, Habfls]
};

pub fn project(n: usize) -> ProjectId {
    id(&format!("p{n}"))
}

pub struct Dice(Pcg64Mcg);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Pcg64Mcg::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.below(n) == 0
    }

    pub fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }

    pub fn project(&mut self) -> ProjectId {
        project(self.below(PROJECTS))
    }

    /// Mostly in one rack, sometimes in two or in none.
    pub fn host(&mut self, n: usize) -> Host {
        let rack = self.below(6);
        let place = match self.below(12) {
            0 => format!("z{}/", rack / 2),
            1 => format!("z{}/r{rack}+r{}", rack / 2, self.below(6)),
            _ => format!("z{}/r{rack}", rack / 2),
        };
        host(n, &place)
    }

    pub fn size(&mut self, with_level: bool) -> Size {
        let shapes = [(1, 1, 10), (1, 6, 5), (2, 2, 40), (2, 4, 10), (4, 2, 10), (6, 8, 20)];
        let (vcpus, gib, disk_gb) = self.pick(&shapes);
        let size = disk(size(vcpus, gib), disk_gb);
        if with_level { level(size, self.pick(&[1, 3])) } else { size }
    }

    fn owner(&mut self) -> Owner {
        match self.below(6) {
            0 => Owner::Domain(id(self.pick(&["d0", "d1"]))),
            1 => Owner::Group(id(self.pick(&["g0", "g1"]))),
            _ => Owner::Project(self.project()),
        }
    }

    fn rule(&mut self) -> Rule {
        let kind = self.pick(&[Kind::Alone, Kind::Friends, Kind::Enemies]);
        let level = self.pick(&["zone", "rack", "rack", "host", "host", "host", "host", "numa"]);
        let mut rule = Rule::new(kind, id(level), []);
        for _ in 0..if kind == Kind::Alone { 0 } else { 1 + self.below(2) } {
            match self.owner() {
                Owner::Project(id) => rule.projects.insert(id),
                Owner::Domain(id) => rule.domains.insert(id),
                Owner::Group(name) => rule.groups.insert(name),
            };
        }
        rule
    }

    /// A change to who may share with whom.
    pub fn change_of_law(&mut self) -> Change {
        match self.below(10) {
            0 => {
                let members = (0..self.below(4)).map(|_| self.project()).collect();
                Change::Group(id(self.pick(&["g0", "g1"])), (!self.one_in(4)).then_some(members))
            }
            1 => {
                let domain = Some(id(self.pick(&["d0", "d1"])));
                Change::Project(self.project(), Project { domain, ..Project::default() })
            }
            2 => {
                let mut policy = Policy { search: self.pick(&SEARCHES), ..Policy::default() };
                policy.exempt_projects.extend(self.one_in(3).then(|| self.project()));
                if self.one_in(4) {
                    let levels = self.pick(&["host", "rack host", "zone host"]).split(' ');
                    policy.hierarchy = levels.map(id).collect::<Vec<_>>().try_into().unwrap();
                }
                if self.one_in(2) {
                    (policy.spares.plenty_of_domains, policy.spares.plenty_of_room) = (0, 0);
                }
                Change::Policy(0, Arc::new(policy))
            }
            3..=6 => Change::Rules(self.owner(), None),
            _ => {
                let rules = (0..=self.below(2)).map(|_| self.rule()).collect();
                Change::Rules(self.owner(), Some(rules))
            }
        }
    }
}
