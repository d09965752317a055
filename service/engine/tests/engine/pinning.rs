//! The agent's planner, and the service's admission that must agree with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::audit::Audit;
use berth_engine::capacity::Load;
use berth_engine::decide::Request;
use berth_engine::dedicated;
use berth_engine::fleet::Change;
use berth_engine::ids::{InstanceId, ProjectId, Timestamp};
use berth_engine::isolation::{Kind, Owner, Rule};
use berth_engine::moves::{self, Constraints, Move, Purpose};
use berth_engine::pinning::{
    self, Agent, CpuSet, Enclave, Fit, Guest, Layout, Machine, Topology, Unit,
};
use berth_engine::recovery::Emergency;
use berth_engine::reserve::{self, Reserve, Shortfall};
use berth_engine::size::{Cores, Mib, Size};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cloud::*;

/// Numbered as Linux does: a core's second thread comes after every core's first.
fn topology(
    cores: usize,
    threads: usize,
    sockets: usize,
    nodes: usize,
    reserved: CpuSet,
) -> Topology {
    let parts = |parts: usize| -> Vec<CpuSet> {
        let cpus =
            |part| (0..cores * threads).filter(move |cpu| cpu % cores * parts / cores == part);
        (0..parts).map(|part| cpus(part).collect()).collect()
    };
    let shared = parts(1)[0] - reserved;
    let machine =
        Machine { shared, sockets: parts(sockets), nodes: parts(nodes), cores: parts(cores) };
    Topology::new(machine, &[parts(cores), vec![], parts(cores), parts(cores / 2)], vec![]).unwrap()
}

fn two_sockets() -> Topology {
    topology(16, 2, 2, 2, CpuSet::default())
}

fn sold(vcpus: u32, levels: &str) -> Size {
    size(vcpus, 1).at_levels(levels.parse().ok())
}

fn plan(topology: &Topology, vms: &[(u32, &str)], before: &Layout) -> Layout {
    let guest =
        |&(vcpus, levels): &(u32, &str)| Guest { size: sold(vcpus, levels), ..Guest::default() };
    Layout::plan(topology, vms.iter().map(guest).collect::<Vec<_>>().iter(), before)
}

fn cpus(layout: &Layout) -> Vec<String> {
    layout.pools.iter().map(|pool| pool.cpus.to_string()).collect()
}

fn agent(topology: &Topology, isolates: bool) -> Agent {
    let machine = Arc::new(topology.machine().clone());
    Agent { machine, isolates, fixed: BTreeMap::new(), occupied: None }
}

fn cloud_on(topology: &Topology) -> Cloud {
    let mut cloud = Cloud::flat(1);
    let cores = Cores(topology.machine().shared.len() as u32);
    cloud.edit_host(0, |host| (host.cores, host.ram_mib) = (cores, Mib(1 << 20)));
    set_agent(&mut cloud, Some(agent(topology, true)));
    cloud
}

fn set_agent(cloud: &mut Cloud, agent: Option<Agent>) {
    cloud.apply(Change::Agent(host_id(0), agent.map(Arc::new)));
}

fn verdict(cloud: &mut Cloud, project: &str, size: Size) -> &'static str {
    let request = cloud.request(project, size);
    reasons(&cloud.ask(&request)).get(&0).copied().unwrap_or("admitted")
}

#[test]
fn pools_start_far_apart_grow_to_the_nearest_cpus_and_shrink_from_the_farthest() {
    let topology = two_sockets();
    let first = plan(&topology, &[(2, "1"), (2, "3")], &Layout::default());
    assert_eq!(cpus(&first)[..2], ["0,16", "8,24"]);
    let grown = plan(&topology, &[(2, "1"), (2, "3"), (3, "1")], &first);
    assert_eq!(cpus(&grown)[..2], ["0-2,16-17", "8,24"]);
    let shrunk = plan(&topology, &[(2, "3"), (4, "1")], &grown);
    assert_eq!(cpus(&shrunk), ["0-1,16-17", "8,24", "2-7,9-15,18-23,25-31"]);
}

#[test]
fn oversold_levels_pool_unless_that_costs_more_or_oversells_a_vm_against_itself() {
    let sizes = |vms: &[(u32, &str)]| -> Vec<usize> {
        let layout = plan(&two_sockets(), vms, &Layout::default());
        layout.pools.iter().filter(|pool| !pool.dynamic).map(|pool| pool.cpus.len()).collect()
    };
    assert_eq!(sizes(&[(1, "2"), (1, "3")]), [1]);
    assert_eq!(sizes(&[&[(2, "2")], &[(1, "6"); 12][..]].concat()), [2, 2]);
    assert_eq!(sizes(&[(4, "2,2,3")]), [4]);
    assert_eq!(sizes(&[(4, "1,1.5,6"); 6]), [6, 4, 2]);
}

#[test]
fn an_overfull_host_gives_up_its_loosest_levels_first() {
    let layout = plan(
        &topology(4, 2, 1, 1, CpuSet::default()),
        &[(2, "1"), (2, "1"), (4, "2"), (4, "")],
        &Layout::default(),
    );
    assert_eq!(
        (layout.fit, cpus(&layout)),
        (Fit::Squeezed, vec!["0-1,4-5".into(), "2-3,6-7".into()])
    );
}

#[test]
fn a_template_is_charged_for_each_vcpu() {
    let mut cloud = Cloud::flat(1);
    (0..4).for_each(|_| drop(cloud.run("shop", sold(4, "1,6"), 0)));
    let load: &Load = cloud.fleet.hosts()[0].settled();
    assert_eq!(load.pool_cores, 4 + 3);
    assert_eq!(verdict(&mut cloud, "shop", sold(4, "1,6")), "admitted");
    assert_eq!(verdict(&mut cloud, "shop", sold(4, "1,1,6")), "cpu");
}

#[test]
fn a_host_is_shared_only_while_its_agent_can_keep_the_projects_apart() {
    let topology = two_sockets();
    let mut cloud = cloud_on(&topology);
    cloud.rule("bank", Kind::Alone, "socket", &[]);
    cloud.run("bank", sold(2, "1"), 0);
    assert_eq!(verdict(&mut cloud, "shop", sold(16, "1")), "admitted");
    assert_eq!(verdict(&mut cloud, "shop", sold(17, "1")), "isolation");
    assert_eq!(verdict(&mut cloud, "shop", Size { numa: true, ..size(1, 1) }), "isolation");

    let held = cloud.request("shop", sold(16, "1"));
    cloud.answer(&held, &call(&held));
    assert_eq!(verdict(&mut cloud, "blog", sold(1, "1")), "held");
    assert_eq!(verdict(&mut cloud, "bank", sold(14, "1")), "admitted");
    cloud.apply(Change::Hold(call(&held).id, None));

    for lesser in [Some(agent(&topology, false)), None] {
        set_agent(&mut cloud, lesser);
        assert_eq!(verdict(&mut cloud, "shop", size(1, 1)), "isolation");
    }
}

#[test]
fn the_audit_believes_only_the_cpus_that_the_agent_read_back() {
    let topology = two_sockets();
    let mut cloud = cloud_on(&topology);
    cloud.rule("bank", Kind::Alone, "core", &[]);
    cloud.run("bank", size(1, 1), 0);
    cloud.run("shop", size(1, 1), 0);
    for (shop, violations) in [(None, 0), (Some("1-15"), 0), (Some("1-16"), 1)] {
        let occupied = shop.map(|cpus| [(id("bank"), id("0")), (id("shop"), id(cpus))].into());
        set_agent(&mut cloud, Some(Agent { occupied, ..agent(&topology, true) }));
        assert_eq!(
            Audit::gather(&cloud.fleet, None).run().violations.len(),
            violations,
            "{shop:?}"
        );
    }
    for lesser in [Some(agent(&topology, false)), None] {
        set_agent(&mut cloud, lesser);
        assert_eq!(Audit::gather(&cloud.fleet, None).run().violations.len(), 1);
    }
}

#[test]
fn a_new_rule_that_does_not_fit_takes_nothing_from_an_older_one() {
    let guest = |owner: Option<&str>| {
        let enclave =
            owner.map(|it| Enclave { owner: Owner::Project(id(it)), units: [Unit::Socket].into() });
        Guest { size: size(1, 1), enclave, fixed: None }
    };
    let (topology, [bank, shop, spy]) =
        (two_sockets(), [Some("bank"), None, Some("a-spy")].map(guest));
    let mut layout = Layout::default();
    // The spy's rule comes, and then the shop and the bank are each rebooted.
    let all = [&bank, &shop, &spy];
    for guests in [&all[..2], &all, &[&bank, &spy], &all, &all[1..], &all] {
        layout = Layout::plan(&topology, guests.iter().copied(), &layout);
        if guests.len() == 3 {
            let [bank, shop, spy] = all.map(|guest| layout.cpus_of(guest, 0).unwrap());
            assert!(topology.machine().sockets.contains(&bank) && !bank.meets(shop | spy));
            assert_eq!(layout.fit, Fit::Unseparated);
        }
    }
}

#[test]
fn a_group_s_projects_share_one_enclave() {
    let mut cloud = cloud_on(&two_sockets());
    cloud.apply(Change::Group(id("banks"), Some([id("east"), id("west")].into())));
    let rule = Rule::new(Kind::Alone, id("socket"), []);
    cloud.apply(Change::Rules(Owner::Group(id("banks")), Some(vec![rule])));
    cloud.run("east", sold(8, "1"), 0);
    cloud.run("shop", sold(1, "1"), 0);
    assert_eq!(verdict(&mut cloud, "west", sold(8, "1")), "admitted");
    assert_eq!(verdict(&mut cloud, "west", sold(9, "1")), "isolation");
}

const PROJECTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const LEVELS: [&str; 9] = ["", "", "1", "1.5", "2", "3", "6", "1,1.5,6", "2,2,3"];

/// One host, with VMs coming and going as the service allows.
struct Story {
    random: Pcg64Mcg,
    topology: Topology,
    cloud: Cloud,
    rules: Vec<(ProjectId, Rule)>,
    vms: Vec<Request>,
    fixed: BTreeMap<InstanceId, CpuSet>,
    layout: Layout,
}

impl Story {
    fn new(seed: u64, with_rules: bool) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let (sockets, nodes) =
            *[(1, 1), (2, 1), (2, 2), (2, 4), (2, 8)].choose(&mut random).unwrap();
        let reserved = (0..random.random_range(0..4)).map(|_| random.random_range(0..32)).collect();
        let topology = topology(16, random.random_range(1..=2), sockets, nodes, reserved);
        let (mut cloud, mut rules) = (cloud_on(&topology), Vec::new());
        for project in &PROJECTS[..if with_rules { 3 } else { 0 }] {
            let mut rule = |_| {
                let kind =
                    *[Kind::Alone, Kind::Friends, Kind::Enemies].choose(&mut random).unwrap();
                let level = ["socket", "numa", "core", "core"].choose(&mut random).unwrap();
                let listed = PROJECTS.choose(&mut random).filter(|_| kind != Kind::Alone);
                Rule::new(kind, id(level), listed.map(|other| id(other)))
            };
            let own: Vec<Rule> = (0..1 + seed % 2).map(&mut rule).collect();
            rules.extend(own.iter().map(|rule| (id(project), rule.clone())));
            cloud.apply(Change::Rules(Owner::Project(id(project)), Some(own)));
        }
        let (vms, fixed, layout) = Default::default();
        Self { random, topology, cloud, rules, vms, fixed, layout }
    }

    /// One arrival or departure, and the guests after it.
    fn step(&mut self, with_nova_pins: bool) -> Vec<(ProjectId, Guest)> {
        let random = &mut self.random;
        if !self.vms.is_empty() && random.random_bool(0.3) {
            let gone = self.vms.swap_remove(random.random_range(0..self.vms.len())).instance;
            self.fixed.remove(&gone);
            self.cloud.apply(Change::Instance(gone, None));
        } else {
            let mut size = sold(random.random_range(1..=5), LEVELS.choose(random).unwrap());
            size.numa = with_nova_pins && random.random_bool(0.05);
            let request = self.cloud.request(PROJECTS.choose(random).unwrap(), size);
            if !self.cloud.ask(&request).shortlist.is_empty() {
                self.cloud.settle(&request, 0);
                let node = *self.topology.machine().nodes.choose(random).unwrap();
                self.fixed.extend(request.size.numa.then_some((request.instance, node)));
                self.vms.push(request);
            }
        }
        let fixed = self.fixed.clone();
        set_agent(&mut self.cloud, Some(Agent { fixed, ..agent(&self.topology, true) }));
        let orders = pinning::orders(&self.cloud.fleet, &self.cloud.fleet.hosts()[0]).guests;
        let guest = |vm: &Request| {
            let order = orders.iter().find(|order| order.instance == vm.instance).unwrap();
            let size = Size::new(order.vcpus.0, 0, None).at_levels(order.cpu_levels.clone());
            let (enclave, fixed) = (order.enclave.clone(), self.fixed.get(&vm.instance).copied());
            (vm.belonging.project.clone(), Guest { size, enclave, fixed })
        };
        let guests: Vec<_> = self.vms.iter().map(guest).collect();
        self.layout = Layout::plan(&self.topology, guests.iter().map(|it| &it.1), &self.layout);
        guests
    }

    /// Judges each vCPU's CPUs by the promises, and by none of the planner's own sums.
    fn check(&self, guests: &[(ProjectId, Guest)], layout: &Layout) {
        let machine = self.topology.machine();
        assert_eq!(layout.fit, Fit::Whole);
        let mut pools: Vec<(CpuSet, Vec<_>)> = Vec::new();
        let mut occupied = BTreeMap::<&ProjectId, CpuSet>::new();
        for (vm, (project, guest)) in guests.iter().enumerate() {
            let mine = occupied.entry(project).or_default();
            *mine |= guest.fixed.or(layout.emulator_cpus_of(guest)).unwrap();
            for vcpu in (0..guest.size.vcpus.0).filter(|_| guest.fixed.is_none()) {
                let cpus = layout.cpus_of(guest, vcpu).unwrap();
                *mine |= cpus;
                if !pools.iter().any(|(pool, _)| *pool == cpus) {
                    assert!(
                        machine.shared.covers(cpus) && !pools.iter().any(|it| it.0.meets(cpus))
                    );
                    pools.push((cpus, Vec::new()));
                }
                let pool = pools.iter_mut().find(|(pool, _)| *pool == cpus).unwrap();
                pool.1.push((vm, guest.size.level_of(vcpu).map(f64::from)));
            }
        }
        for (cpus, vcpus) in &pools {
            for (vm, level) in vcpus {
                assert!(level.is_none_or(|level| vcpus.len() as f64 <= level * cpus.len() as f64));
                assert!(vcpus.iter().filter(|(other, _)| other == vm).count() <= cpus.len());
            }
        }
        for (owner, rule) in &self.rules {
            let Some(own) = occupied.get(owner) else { continue };
            let units = machine.units(Unit::named(rule.level.as_str()).unwrap());
            for (other, theirs) in occupied.iter().filter(|(other, _)| **other != owner) {
                let is_unwelcome = rule.projects.contains(*other) == (rule.kind == Kind::Enemies);
                let shares = units.iter().any(|unit| unit.meets(*own) && unit.meets(*theirs));
                assert!(!(is_unwelcome && shares), "{owner} and {other} against {rule:?}");
            }
        }
    }
}

#[test]
fn whatever_the_service_admits_the_agent_lays_out_within_every_level_and_rule() {
    let (mut steps_divided, mut units) = (0, BTreeSet::<Unit>::new());
    for seed in 0..150 {
        let mut story = Story::new(seed, seed % 5 > 0);
        for _ in 0..50 {
            let guests = story.step(seed % 3 == 0);
            story.check(&guests, &story.layout);
            // Any of them may be stopped, and the agent may have lost its last layout.
            let running: Vec<_> =
                guests.into_iter().filter(|_| story.random.random_bool(0.8)).collect();
            let afresh =
                Layout::plan(&story.topology, running.iter().map(|it| &it.1), &Layout::default());
            story.check(&running, &afresh);

            let enclaves = || story.layout.pools.iter().filter_map(|pool| pool.enclave.as_ref());
            steps_divided += usize::from(enclaves().count() > 0);
            units.extend(enclaves().flat_map(|enclave| &enclave.units));
        }
    }
    assert!(steps_divided > 2000 && units.len() == 3, "{steps_divided} {units:?}");
}

#[test]
fn a_layout_changes_only_when_it_must_and_keeps_siblings_together() {
    let (mut moved, mut resized, mut pools, mut split) = (0, 0, 0, 0);
    for seed in 0..60 {
        let mut story = Story::new(seed, seed % 2 == 0);
        for _ in 0..50 {
            let before = story.layout.clone();
            let guests = story.step(false);
            let again =
                |last: &Layout| Layout::plan(&story.topology, guests.iter().map(|it| &it.1), last);
            assert_eq!(again(&story.layout), story.layout, "seed {seed}");
            for pool in story.layout.pools.iter().filter(|pool| !pool.dynamic && seed % 2 == 1) {
                let machine = story.topology.machine();
                let rest = (machine.widen(pool.cpus, Unit::Core) & machine.shared) - pool.cpus;
                (pools, split) = (pools + 1, split + usize::from(rest.len() > 1));
                if let Some(old) = before.pools.iter().find(|old| old.levels == pool.levels) {
                    moved += (pool.cpus - old.cpus).len() + (old.cpus - pool.cpus).len();
                    resized += pool.cpus.len().abs_diff(old.cpus.len());
                }
            }
        }
    }
    println!("{moved} CPUs moved for {resized}, and {split} of {pools} pools were ragged");
    assert!(moved * 10 <= resized * 11, "{moved} CPUs moved where {resized} had to");
    assert!(split * 50 <= pools, "{split} of {pools} pools have parts of several cores");
}

#[test]
fn a_cap_below_the_host_counts_the_hosts_that_no_agent_divides() {
    let mut cloud = Cloud::flat(3);
    set_agent(&mut cloud, Some(agent(&two_sockets(), true)));
    let (owner, rule) = (Owner::Project(id("bank")), Rule::new(Kind::Alone, id("core"), []));
    cloud.apply(Change::Rules(owner.clone(), Some(vec![Rule { max_hosts: Some(1), ..rule }])));
    cloud.run("bank", size(1, 1), 0);
    assert_eq!(cloud.open_to("bank"), [0, 1, 2]);

    cloud.run("bank", size(1, 1), 1);

    assert_eq!(cloud.open_to("bank"), [0, 1]);
    assert_eq!(dedicated::locked(&cloud.fleet, &owner)[0].hosts, [host_id(1)]);
}

#[test]
fn a_standby_whose_agent_could_not_pin_a_vm_keeps_no_reserve() {
    let mut cloud = Cloud::flat(2);
    _ = [0, 1].map(|n| cloud.edit_host(n, |host| host.cores = Cores(64)));
    cloud.run("shop", sold(40, "1"), 1);
    cloud.edit_policy(|policy| {
        policy.reserves.push(Reserve { hosts: Some(1), ..Reserve::default() })
    });
    assert_eq!(reserve::verdicts(&cloud.fleet)[0].shortfall, None);

    set_agent(&mut cloud, Some(agent(&two_sockets(), false)));

    assert_eq!(reserve::verdicts(&cloud.fleet)[0].shortfall, Some(Shortfall::Fragments));
}

#[test]
fn a_plans_gain_counts_no_violation_that_the_destinations_agent_will_prevent() {
    let (topology, mut cloud) = (two_sockets(), Cloud::flat(2));
    cloud.rule("bank", Kind::Alone, "core", &[]);
    _ = [("bank", 0), ("shop", 0), ("shop", 1)]
        .map(|(whose, host)| cloud.run(whose, size(1, 1), host));
    let vm = cloud.run("blog", size(1, 1), 1);
    let occupied =
        Some([(id("bank"), id("0")), (id("shop"), id("1")), (id("blog"), id("0"))].into());
    set_agent(&mut cloud, Some(Agent { occupied, ..agent(&topology, true) }));
    let step =
        Move { instance: vm.instance, from: host_id(1), to: host_id(0), purpose: Purpose::Drain };

    let gain = moves::gain(&mut cloud.fleet, &Constraints::at(NOW), &[step], &[]);

    assert_eq!((gain.before.violations, gain.after.violations), (0, 0));
    assert_eq!(Audit::gather(&cloud.fleet, None).run().violations.len(), 1);
}

#[test]
fn an_emergency_lifts_the_cpu_forecast_on_a_divided_host_too() {
    let (topology, mut cloud) = (two_sockets(), Cloud::flat(2));
    cloud.edit_host(0, |host| host.cores = Cores(32));
    set_agent(&mut cloud, Some(agent(&topology, true)));
    cloud.rule("bank", Kind::Alone, "socket", &[]);
    cloud.run("bank", sold(2, "1"), 0);
    cloud.run("shop", size(16, 1), 0);
    let stranded =
        Request { candidates: Some(vec![host_id(0)]), ..cloud.run("shop", size(8, 1), 1) };
    cloud.edit_host(1, |host| host.is_down = true);
    assert_eq!(reasons(&cloud.ask(&stranded))[&0], "isolation");

    let emergency = Emergency { until: Timestamp(NOW.0 + 60), reason: id("fire") };
    cloud.edit_policy(|policy| policy.emergency = Some(emergency));

    assert_eq!(shortlist(&cloud.ask(&stranded)), [0]);
}
