//! Follows hosts that come, go or change places. Only their VMs are counted afresh: counting a
//! million would hold up decisions for seconds.

use foldhash::HashSet;

use super::Fleet;
use super::derived::Derived;
use super::index::Index;
use crate::ids::HostId;

impl Fleet {
    pub(super) fn reshape(&mut self) {
        self.derived = Derived::default();
        let known = self.index.hosts.iter().map(|host| host.uuid);
        let gone = known.filter(|id| !self.hosts.contains_key(id)).collect();
        let new = self.hosts.keys().filter(|id| !self.index.positions.contains_key(id));
        let new = new.copied().collect();

        self.count_on(&gone, -1);
        self.index.settle(&mut self.tenants);
        let old = std::mem::replace(&mut self.index, Index::new(self.hosts.values(), &self.policy));
        self.index.take_over(old, &self.tenants);
        self.reprice_all();
        self.count_on(&new, 1);
    }

    /// Counts all that is on these hosts in (`step` 1) or out (-1).
    fn count_on(&mut self, hosts: &HashSet<HostId>, step: i32) {
        if hosts.is_empty() {
            return;
        }
        let is_one = |host: HostId| hosts.contains(&host);
        for (instance, _) in self.instances.values() {
            if instance.places.iter().any(|place| is_one(place.host)) {
                self.index.count_instance(instance, step, &mut self.tenants, is_one);
            }
        }
        for (hold, _) in self.holds.values() {
            self.index.count_hold(hold, step, &mut self.tenants, is_one);
        }
    }
}
