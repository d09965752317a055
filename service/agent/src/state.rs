//! What the daemon, the hook and the commands share, and what outlives a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use berth_engine::ids::InstanceId;
use berth_engine::pinning::wire::{Order, Orders};
use berth_engine::pinning::{CpuSet, Layout};
use serde::{Deserialize, Serialize};

use crate::libvirt::Domain;

/// A guest between libvirt's `start` and `started` hooks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Starting {
    pub domain: Domain,
    pub since: SystemTime,
    /// All its pools together.
    pub home: CpuSet,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// When the service was asked for `orders`.
    asked_at: Option<SystemTime>,
    /// The agent is set to isolate and such rules could apply, so the hook refuses what is unsafe.
    pub rules_below_host: bool,
    pub guarded: bool,
    pub orders: Vec<Order>,
    pub layout: Layout,
    /// By the domain's name.
    pub starting: BTreeMap<String, Starting>,
    /// Those of the orders' guests that have run here.
    pub have_run: BTreeSet<InstanceId>,
}

impl State {
    /// Says whether they are news. An answer that was overtaken by another process's is ignored.
    pub fn take(&mut self, new: Orders, asked_at: SystemTime, running: &[Domain]) -> bool {
        if self.asked_at.is_some_and(|last| asked_at < last && last <= SystemTime::now()) {
            return false;
        }
        let listed: BTreeSet<_> = new.guests.iter().map(|order| order.instance).collect();
        // A guest that is being deleted or has moved keeps its place until its QEMU has gone.
        let lingers = |order: &&Order| {
            !listed.contains(&order.instance) && running.iter().any(|it| it.uuid == order.instance)
        };
        let mut orders = new.guests;
        if self.orders.iter().any(|order| lingers(&order)) {
            // So do the enclaves that it was the reason for.
            for order in orders.iter_mut().filter(|order| order.enclave.is_none()) {
                let old = self.orders.iter().find(|old| old.instance == order.instance);
                order.enclave = old.and_then(|old| old.enclave.clone());
            }
        }
        orders.extend(self.orders.iter().filter(lingers).cloned());
        self.guarded = new.guarded;
        self.have_run.retain(|instance| listed.contains(instance));
        let is_news = (&orders, new.rules_below_host) != (&self.orders, self.rules_below_host);
        (self.orders, self.rules_below_host) = (orders, new.rules_below_host);
        self.asked_at = Some(asked_at);
        is_news
    }

    /// During a resize in place, the strictest order for the size that the guest has now.
    pub fn order_for(&self, domain: &Domain) -> Option<&Order> {
        let its_own = self.orders.iter().filter(|order| order.instance == domain.uuid);
        its_own.min_by_key(|order| {
            let levels = &order.cpu_levels;
            (order.vcpus.0 != domain.vcpus, levels.is_none(), levels.clone())
        })
    }
}

#[derive(Clone, Debug)]
pub struct StateDir(pub PathBuf);

impl StateDir {
    pub fn file(&self) -> PathBuf {
        self.0.join("state.json")
    }

    /// A file of its own, so that no damage to the state can make the agent pin.
    pub fn pins(&self) -> bool {
        self.0.join("pinning").exists()
    }

    pub fn set_pins(&self, pins: bool) -> Result<()> {
        let flag = self.0.join("pinning");
        match pins {
            true => File::create(flag)?.sync_all()?,
            false if self.pins() => fs::remove_file(flag)?,
            false => {}
        }
        Ok(())
    }

    /// Keeps every other process of the agent from changing pins or state, until it is dropped.
    pub fn lock(&self) -> Result<File> {
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let file = File::create(self.0.join("lock"))?;
            file.lock().map(|()| file)
        };
        lock().with_context(|| format!("cannot use the state folder {}", self.0.display()))
    }

    pub fn read(&self) -> Result<State> {
        let state = match fs::read(self.file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(State::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        state.with_context(|| format!("cannot read {}; `unpin` resets it", self.file().display()))
    }

    /// Runs `change` under the lock, and stores the state if that succeeds.
    pub fn edit<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        let before = self.read()?;
        let mut state = before.clone();
        let outcome = change(&mut state)?;
        if state != before {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&serde_json::to_vec(&state)?)?;
            file.as_file().sync_all()?;
            file.persist(self.file())?;
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_engine::ids::HostId;
    use berth_engine::size::Vcpus;

    use super::*;

    #[test]
    fn a_slow_answer_does_not_undo_a_later_one() {
        let orders = |n| {
            let (instance, vcpus) = (InstanceId::numbered(n), Vcpus(1));
            let guests = vec![Order { instance, vcpus, cpu_levels: None, enclave: None }];
            Orders { host: HostId::numbered(1), rules_below_host: true, guarded: true, guests }
        };
        let (mut state, now) = (State::default(), SystemTime::now());
        assert!(state.take(orders(2), now, &[]));
        assert!(!state.take(orders(1), now - Duration::from_secs(1), &[]));
        assert_eq!(state.orders, orders(2).guests);
    }
}
