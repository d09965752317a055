//! When a hold may end, and where its VM counts afterwards.

use std::sync::Arc;

use berth_engine::decide::{Call, Pause, Request};
use berth_engine::evidence::Phase::{Building, Busy, Revertible, Settled};
use berth_engine::evidence::{self, Migration, Outdated, Phase, ReadStart, Server, Sighting};
use berth_engine::ids::{DecisionId, InstanceId};
use berth_engine::isolation::Kind;
use berth_engine::size::Size;

use crate::cloud::*;

fn seen(phase: Phase, host: Option<usize>, migration: Option<Migration>) -> Sighting {
    let (project, size) = (id("p"), Arc::new(size(1, 8)));
    Sighting::Seen(Server { project, host: host.map(host_id), size, phase, migration })
}

fn sized(sighting: Sighting, size: Size) -> Sighting {
    let Sighting::Seen(server) = sighting else { panic!("it has no size") };
    Sighting::Seen(Server { size: Arc::new(size), ..server })
}

fn running(to: Option<usize>) -> Option<Migration> {
    Some(Migration { source: Some(host_id(0)), destination: to.map(host_id), running: true })
}

fn finished(to: usize) -> Option<Migration> {
    running(Some(to)).map(|migration| Migration { running: false, ..migration })
}

/// One VM of an `alone` project, on five hosts.
struct Story {
    cloud: Cloud,
    vm: Request,
}

impl Story {
    fn new() -> Self {
        let mut cloud = Cloud::flat(5);
        cloud.rule("p", Kind::Alone, "host", &[]);
        Self { vm: cloud.request("p", size(1, 8)), cloud }
    }

    fn running_on_0() -> Self {
        let mut story = Self::new();
        story.cloud.settle(&story.vm, 0);
        story
    }

    fn hold(&mut self, call: Call, hosts: &[usize]) -> DecisionId {
        self.vm.candidates = Some(hosts.iter().copied().map(host_id).collect());
        let decision = self.cloud.answer(&self.vm, &Call { pause: Pause::Taken, ..call });
        assert_eq!(decision.shortlist.len(), hosts.len());
        decision.hold.unwrap().id
    }

    fn start_read(&self) -> ReadStart {
        ReadStart { version: self.cloud.fleet.version(), time: NOW }
    }

    fn record(&mut self, sighting: &Sighting, read: ReadStart) -> Result<(), Outdated> {
        let change = evidence::record(&self.cloud.fleet, self.vm.instance, sighting, read)?;
        self.cloud.fleet.apply(change);
        Ok(())
    }

    fn sees(&mut self, sighting: Sighting) {
        self.record(&sighting, self.start_read()).unwrap();
    }

    fn ends(&mut self, hold: DecisionId, sighting: &Sighting, read: ReadStart) -> bool {
        let sightings = [(self.vm.instance, sighting.clone())];
        let changes = evidence::end_hold(&self.cloud.fleet, hold, &sightings, read);
        changes.map(|changes| self.cloud.fleet.apply(changes)).is_some()
    }

    /// The hosts that another project is kept from.
    fn counts_on(&mut self) -> Vec<usize> {
        let open = self.cloud.open_to("other");
        (0..5).filter(|host| !open.contains(host)).collect()
    }

    fn sizes(&self) -> Vec<(usize, Size)> {
        let places = &self.cloud.fleet.instance(self.vm.instance).unwrap().places;
        places.iter().map(|place| (number(place.host), Size::clone(&place.size))).collect()
    }

    /// The hold must outlast every sighting but the last.
    #[track_caller]
    fn plays(mut self, case: &str, hold: DecisionId, sightings: &[Sighting], after: &[usize]) {
        let (last, earlier) = sightings.split_last().unwrap();
        let before = self.counts_on();
        for sighting in earlier {
            assert!(!self.ends(hold, sighting, self.start_read()), "{case}: {sighting:?}");
            self.sees(sighting.clone());
            assert_eq!(self.counts_on(), before, "{case}: {sighting:?}");
        }
        assert!(self.ends(hold, last, self.start_read()), "{case}");
        assert_eq!(self.counts_on(), after, "{case}");
        assert_eq!(self.cloud.fleet.holds().len(), 0, "{case}");
    }
}

#[test]
fn a_boot_or_an_unshelve_is_held_until_it_settles() {
    let building = |host| seen(Building, host, None);
    let settled = |host| seen(Settled, host, None);
    let cases: [(&str, Vec<Sighting>, &[usize]); 6] = [
        ("boot", vec![building(None), building(Some(1)), settled(Some(1))], &[1]),
        (
            "reschedule",
            vec![building(Some(1)), building(None), building(Some(2)), settled(Some(2))],
            &[2],
        ),
        ("refusal", vec![building(None), settled(None)], &[]),
        ("deleted during build", vec![building(Some(1)), Sighting::Deleted], &[]),
        ("cell down", vec![building(Some(1)), Sighting::Unknown, settled(Some(1))], &[1]),
        (
            "unshelve",
            vec![seen(Busy, None, None), seen(Busy, Some(2), None), settled(Some(2))],
            &[2],
        ),
    ];
    for (case, sightings, after) in cases {
        let mut story = Story::new();
        let call = if case == "unshelve" { move_call(1) } else { call(&story.vm) };
        let hold = story.hold(call, &[1, 2]);
        story.plays(case, hold, &sightings, after);
    }
}

#[test]
fn a_move_is_held_until_it_settles_and_its_migration_ends() {
    let busy = |host, to| seen(Busy, Some(host), running(to));
    let settled = |host, migration| seen(Settled, Some(host), migration);
    let resized = |migration| seen(Revertible, Some(2), migration);
    let cases: [(&str, Vec<Sighting>, &[usize]); 9] = [
        (
            "resize",
            vec![busy(0, Some(1)), busy(0, None), busy(2, Some(2)), resized(finished(2))],
            &[0, 2],
        ),
        ("resize, confirmed already", vec![busy(0, None), settled(2, None)], &[2]),
        ("resize, migration hidden", vec![resized(None), resized(finished(2))], &[0, 2]),
        ("resize, confirmed between the reads", vec![settled(2, finished(2))], &[0, 2]),
        ("ACTIVE before completed", vec![settled(1, running(Some(1))), settled(1, None)], &[1]),
        ("os-resetState", vec![settled(0, running(None)), settled(1, None)], &[1]),
        ("evacuation", vec![busy(0, None), busy(1, Some(1)), settled(1, None)], &[1]),
        ("failed on the source", vec![busy(0, Some(1)), settled(0, None)], &[0]),
        ("failed on the destination", vec![busy(0, Some(1)), settled(1, None)], &[1]),
    ];
    for (case, sightings, after) in cases {
        let mut story = Story::running_on_0();
        let hold = story.hold(move_call(1), &[1, 2]);
        story.plays(case, hold, &sightings, after);
    }
}

#[test]
fn the_source_counts_until_confirm_or_revert() {
    for ends_on in [0, 2] {
        let mut story = Story::running_on_0();
        story.sees(seen(Revertible, Some(2), finished(2)));
        story.sees(seen(Busy, Some(ends_on), None));
        story.sees(Sighting::Unknown);
        assert_eq!(story.counts_on(), [0, 2]);
        story.sees(seen(Settled, Some(ends_on), None));
        assert_eq!(story.counts_on(), [ends_on]);
    }
}

#[test]
fn time_alone_never_ends_a_hold() {
    let mut story = Story::new();
    let hold = story.hold(call(&story.vm), &[1]);
    let a_year_on = berth_engine::ids::Timestamp(NOW.0 + 365 * 86_400);
    let read = ReadStart { time: a_year_on, ..story.start_read() };
    assert!(!story.ends(hold, &seen(Building, None, None), read));
}

#[test]
fn a_multi_create_is_held_until_every_instance_is_settled_or_gone() {
    let mut story = Story::new();
    let (first, sibling, call) = (story.vm.instance, InstanceId::numbered(99), call(&story.vm));
    story.hold(call.clone(), &[1]);
    story.vm.instance = sibling;
    let hold = story.hold(call, &[2]);
    let ends = |of_sibling: Option<Sighting>| {
        let mut sightings = vec![(first, seen(Settled, Some(1), None))];
        sightings.extend(of_sibling.map(|sighting| (sibling, sighting)));
        evidence::end_hold(&story.cloud.fleet, hold, &sightings, story.start_read()).is_some()
    };
    let of_sibling = [None, Some(seen(Building, None, None)), Some(Sighting::Deleted)];
    assert_eq!(of_sibling.map(ends), [false, false, true]);
}

#[test]
fn a_sibling_that_moves_in_does_not_use_up_the_room_of_one_still_building() {
    let mut story = Story::new();
    let (first, call) = (story.vm.instance, call(&story.vm));
    story.hold(call.clone(), &[0]);
    story.vm.instance = InstanceId::numbered(99);
    story.hold(call.clone(), &[1]);
    story.vm.instance = first;
    let hold = story.hold(move_call(1), &[1]);
    let mut third = story.cloud.request("p", size(1, 8));
    third.candidates = Some(vec![host_id(1)]);
    story.sees(seen(Busy, Some(1), running(Some(1))));
    assert_eq!(story.cloud.ask(&third).shortlist, []);
    assert!(story.ends(hold, &seen(Settled, Some(1), None), story.start_read()));
    assert_eq!(story.cloud.ask(&third).shortlist, []);
    story.hold(call, &[0]);
    assert_eq!(story.cloud.ask(&third).shortlist, [], "after a late copy of its first round");
}

#[test]
fn a_read_from_before_the_latest_call_ends_nothing() {
    let mut story = Story::running_on_0();
    let hold = story.hold(move_call(1), &[1]);
    let read = story.start_read();
    story.hold(move_call(1), &[1]);
    assert!(!story.ends(hold, &seen(Settled, Some(0), None), read));
}

#[test]
fn a_read_that_a_later_move_overtook_ends_nothing() {
    // It shows the VM on host 3, and a migration from before the one that left host 2.
    let mut story = Story::running_on_0();
    let hold = story.hold(move_call(1), &[1, 2]);
    let read = story.start_read();
    story.hold(move_call(2), &[3]);
    assert!(!story.ends(hold, &seen(Revertible, Some(3), finished(1)), read));
}

#[test]
fn an_older_read_never_overwrites_a_newer_one() {
    for newer in [seen(Settled, Some(2), None), Sighting::Deleted] {
        let mut story = Story::new();
        let hold = story.hold(call(&story.vm), &[1, 2]);
        let older = story.start_read();
        assert!(story.ends(hold, &newer, story.start_read()));
        assert_eq!(story.record(&seen(Building, Some(1), None), older), Err(Outdated));
    }
}

#[test]
fn a_list_entry_is_not_enough_for_a_server_that_may_be_on_two_hosts() {
    let cases = [
        // recorded on host 0, as listed, needs a read by id
        (true, seen(Settled, Some(0), None), false),
        (true, seen(Settled, Some(1), None), true),
        (true, seen(Settled, None, None), true),
        (true, sized(seen(Settled, Some(0), None), size(2, 8)), true),
        (false, seen(Settled, Some(1), None), false),
        (false, seen(Building, Some(1), None), false),
        (false, seen(Revertible, Some(1), None), true),
        (false, seen(Busy, Some(1), None), true),
    ];
    for (recorded, listed, expected) in cases {
        let story = if recorded { Story::running_on_0() } else { Story::new() };
        let Sighting::Seen(server) = &listed else { unreachable!() };
        let unclear = evidence::has_moved(&story.cloud.fleet, story.vm.instance, server);
        assert_eq!(unclear, expected, "{listed:?}");
    }
}

#[test]
fn a_move_that_nobody_asked_about_counts_on_both_ends() {
    let mut story = Story::new();
    story.sees(seen(Busy, Some(0), running(Some(3))));
    assert_eq!(story.counts_on(), [0, 3]);
}

#[test]
fn each_end_of_a_resize_keeps_its_own_size_through_a_revert() {
    let with_disk = |gb| disk(size(1, 8), gb);
    for (old, new) in [(size(1, 8), size(1, 2)), (with_disk(20), with_disk(90))] {
        let mut story = Story::new();
        story.vm.size = Arc::new(old.clone());
        story.cloud.settle(&story.vm, 0);
        story.vm.size = Arc::new(new.clone());
        let hold = story.hold(move_call(1), &[1]);
        // The host changes before the flavor does.
        story.sees(sized(seen(Busy, Some(1), running(Some(1))), old.clone()));
        let resized = sized(seen(Revertible, Some(1), finished(1)), new.clone());
        assert!(story.ends(hold, &resized, story.start_read()));
        assert_eq!(story.sizes(), [(1, new), (0, old.clone())]);
        story.sees(sized(seen(Settled, Some(0), None), old.clone()));
        assert_eq!(story.sizes(), [(0, old)]);
    }
}

#[test]
fn a_vm_resized_before_its_boot_was_read_keeps_its_old_size_on_the_source() {
    let mut story = Story::new();
    let boot = story.hold(call(&story.vm), &[0]);
    story.vm.size = Arc::new(size(1, 2));
    let resize = story.hold(move_call(1), &[1]);
    let resized = sized(seen(Revertible, Some(1), finished(1)), size(1, 2));
    assert!(story.ends(resize, &resized, story.start_read()));
    assert!(story.ends(boot, &resized, story.start_read()));
    assert_eq!(story.sizes(), [(1, size(1, 2)), (0, size(1, 8))]);
}

#[test]
fn what_the_image_added_outlives_the_hold() {
    let mut story = Story::new();
    let whole = Size { huge_pages: true, ..size(1, 8) };
    story.vm.size = Arc::new(whole.clone());
    let hold = story.hold(call(&story.vm), &[1]);
    assert!(story.ends(hold, &seen(Settled, Some(1), None), story.start_read()));
    story.sees(seen(Settled, Some(1), None));
    assert_eq!(story.sizes(), [(1, whole)]);
}
