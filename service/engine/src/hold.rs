//! A hold keeps room on every host that Nova was given, because Nova may end up on any of them
//! and tells nobody which. It only widens, and it ends on evidence: see [`crate::evidence`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{DecisionId, HostId, InstanceId, RequestId, Timestamp};
use crate::instance::Belonging;
use crate::size::Size;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    #[default]
    Boot,
    /// A resize, a migration, an evacuation or an unshelve.
    Move,
}

/// What a hold keeps on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub host: HostId,
    /// How many of the request's VMs could end up here. Rules and capacity count this.
    pub most: u32,
    /// How many will, if nothing fails. Ranking counts this, so that spares attract nobody.
    pub expected: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldInstance {
    pub uuid: InstanceId,
    pub first_choice: HostId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub id: DecisionId,
    pub request: RequestId,
    pub operation: Operation,
    pub belonging: Belonging,
    pub size: Arc<Size>,
    pub instances: Vec<HeldInstance>,
    pub slots: Vec<Slot>,
    pub opened_at: Timestamp,
}

impl Hold {
    pub fn slot(&self, host: HostId) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.host == host)
    }

    /// One with no slots only watches, to learn where Nova puts a VM that it places by itself.
    pub fn keeps_room(&self) -> bool {
        !self.slots.is_empty()
    }

    pub fn covers(&self, instance: InstanceId) -> bool {
        self.instances.iter().any(|held| held.uuid == instance)
    }

    pub(crate) fn widen(&mut self, slot: Slot) {
        match self.slots.iter_mut().find(|old| old.host == slot.host) {
            Some(old) => *old = Slot { most: old.most.max(slot.most), ..slot },
            None => self.slots.push(slot),
        }
    }
}
