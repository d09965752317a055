//! What draws one request to some hosts, besides packing: its preferred labels, its project's lane
//! and secret order, and the class of hardware that it is due. Each is worked out once a round.

use std::cell::OnceCell;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::decide::Request;
use crate::exposure::labels::is_selectable;
use crate::exposure::{Key, MOST_PREFERENCES, Preference};
use crate::fleet::{Fleet, HostState};
use crate::hold::Hold;
use crate::ids::ProjectId;
use crate::seeking::{self, Due};

/// What a decision's record keeps of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Steered {
    /// The request's `berth:prefer:<label>` hints and extra specs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferences: Vec<Preference>,
    /// Set if a defence against instance seeking chose a class of hardware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Due>,
}

pub(crate) struct Steering<'a> {
    fleet: &'a Fleet,
    project: &'a ProjectId,
    pub steered: Steered,
    /// How many preferences count, and for each host a bit for each that it meets.
    asked: u32,
    met: Vec<u16>,
    lane: Option<u32>,
    order: OnceCell<Key>,
}

impl<'a> Steering<'a> {
    /// `count` VMs are still to place, and `hold` has the request's earlier ones.
    pub fn new(fleet: &'a Fleet, request: &'a Request, count: u32, hold: Option<&Hold>) -> Self {
        let (policy, project) = (fleet.policy(), &request.belonging.project);
        let hardware = seeking::due(fleet, request, count, hold);
        let (mut asked, mut met, mut preferences) = (0, Vec::new(), Vec::new());
        for (label, values) in request.prefer.iter().take(MOST_PREFERENCES) {
            let hidden = !is_selectable(label.as_str())
                || policy.seeking.guards(label)
                || policy.exposure.hides(&fleet.key, project, label);
            if !hidden {
                met.resize(fleet.hosts().len(), 0);
                fleet.labels().mark(label, values, 1 << asked, &mut met);
                asked += 1;
            }
            preferences.push(Preference { label: label.clone(), values: values.clone(), hidden });
        }
        let lanes = policy.exposure.lanes;
        let lane = (lanes > 1).then(|| fleet.key.lane(project, lanes));
        let steered = Steered { preferences, hardware };
        Self { fleet, project, steered, asked, met, lane, order: OnceCell::new() }
    }

    /// Whether idle hosts that are alike but for their labels can rank apart.
    pub fn reads_labels(&self) -> bool {
        self.asked > 0 || self.steered.hardware.is_some()
    }

    pub fn has_lane(&self) -> bool {
        self.lane.is_some()
    }

    pub fn has_preferences(&self) -> bool {
        self.asked > 0
    }

    /// The share of the preferences that the host does not meet.
    pub fn unmet(&self, at: usize) -> f64 {
        let unmet = |met: &u16| f64::from(self.asked - met.count_ones()) / f64::from(self.asked);
        self.met.get(at).map_or(0.0, unmet)
    }

    pub fn is_other_class(&self, at: usize) -> bool {
        self.steered.hardware.as_ref().is_some_and(|due| self.fleet.classes().of(at) != due.class)
    }

    pub fn is_other_lane(&self, at: usize) -> bool {
        let Some(own) = self.lane else { return false };
        let host = &self.fleet.hosts()[at];
        host.lane.get_or_init(|| lane_of(self.fleet, host)).is_some_and(|lane| lane != own)
    }

    pub fn strays_to(&self, at: usize) -> bool {
        self.is_other_class(at) || self.is_other_lane(at)
    }

    /// Where the host stands in the project's secret order, from 0 up to 1. It is the same for all
    /// the project's requests, so that neither a retry nor ten VMs get another draw.
    pub fn standing(&self, host: &HostState) -> f64 {
        let order = self.order.get_or_init(|| self.fleet.key.of("order", self.project));
        order.fraction(host.host.uuid.0.as_bytes())
    }
}

/// A host is in the lane of its oldest VM, or else of the first that is on its way there. So lanes
/// grow and shrink with their projects, and an empty host is anybody's.
fn lane_of(fleet: &Fleet, host: &HostState) -> Option<u32> {
    let belonging = match host.residents.iter().min_by_key(|vm| (vm.since, vm.instance)) {
        Some(oldest) => &fleet.instance(oldest.instance)?.belonging,
        None => {
            let expected = host.holds.iter().filter(|(_, slot)| slot.expected > 0);
            &expected.min_by_key(|(hold, _)| (hold.opened_at, hold.id))?.0.belonging
        }
    };
    Some(fleet.key.lane(&belonging.project, fleet.policy().exposure.lanes))
}
