//! What fits on one host of 8 cores, 16 GiB and 100 GB.

use berth_engine::size::Size;

use crate::cloud::*;

fn at(cpu_level: u32, vcpus: u32) -> Size {
    level(Size::new(vcpus, 256, None), cpu_level)
}

/// How many VMs of `size` the host takes, one after another, and why it takes no more.
fn fill(cloud: &mut Cloud, size: Size) -> (usize, &'static str) {
    for taken in 0..100 {
        let request = cloud.request("p", size.clone());
        if let Some(reason) = reasons(&cloud.ask(&request)).get(&0) {
            return (taken, reason);
        }
        cloud.settle(&request, 0);
    }
    panic!("the host never filled");
}

#[test]
fn a_host_stops_exactly_at_its_limit() {
    let cases = [
        ("1:1", vec![], at(1, 1), (8, "cpu")),
        ("3:1", vec![], at(3, 1), (24, "cpu")),
        ("3:1 beside 1:1", vec![at(1, 6)], at(3, 1), (6, "cpu")),
        ("1:1 beside a pool that is rounded up", vec![at(3, 1); 4], at(1, 1), (6, "cpu")),
        ("a pool is as wide as its largest VM", vec![at(3, 6)], at(1, 1), (2, "cpu")),
        ("no VM is oversold against itself", vec![], at(3, 9), (0, "cpu")),
        ("3:1 pools with 2:1", vec![at(1, 7), at(2, 1)], at(3, 1), (1, "cpu")),
        ("nothing pools with 1:1", vec![at(1, 8)], at(3, 1), (0, "cpu")),
        ("a level does not lift Placement's ratio", vec![], at(8, 1), (32, "cpu")),
        ("no level: Placement's ratio", vec![], size(4, 1), (8, "cpu")),
        ("RAM", vec![size(1, 1)], size(1, 5), (3, "ram")),
        ("disk", vec![disk(size(1, 1), 20)], disk(size(1, 1), 40), (2, "resource")),
    ];
    for (case, residents, newcomer, expected) in cases {
        let mut cloud = Cloud::flat(1);
        residents.into_iter().for_each(|size| _ = cloud.run("p", size, 0));
        assert_eq!(fill(&mut cloud, newcomer), expected, "{case}");
    }
}

#[test]
fn pinned_cpus_are_counted_apart_and_never_oversold() {
    let mut cloud = Cloud::flat(1);
    cloud.edit_host(0, |host| _ = host.resources.insert(id("PCPU"), 6));
    assert_eq!(fill(&mut cloud, size(2, 1).claiming([(id("PCPU"), 2)].into())), (3, "resource"));
    assert_eq!(fill(&mut cloud, at(1, 1)), (8, "cpu"));
}

#[test]
fn huge_pages_are_never_oversold() {
    let mut cloud = Cloud::flat(1);
    cloud.edit_host(0, |host| host.ram_ratio = Some(2.0));
    assert_eq!(fill(&mut cloud.clone(), size(1, 4)), (8, "ram"));
    assert_eq!(fill(&mut cloud, Size { huge_pages: true, ..size(1, 4) }), (4, "ram"));
}

#[test]
fn a_class_that_the_host_does_not_list_is_left_to_placement() {
    let size = size(1, 4).claiming([(id("VGPU"), 1)].into());
    assert_eq!(fill(&mut Cloud::flat(1), size), (4, "ram"));
}
