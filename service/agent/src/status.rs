//! A report in words, for the log and the terminal.

use berth_engine::pinning::wire::Report;

pub fn mode(report: &Report) -> &'static str {
    match (report.pins, report.isolates) {
        (true, true) => "pinning, and keeping rules below the host",
        (true, false) => "pinning",
        (false, _) => "observing",
    }
}

pub fn print(report: &Report) {
    let left_alone = report.guests.iter().filter(|guest| guest.left_alone).count();
    println!("The agent is {}.", mode(report));
    let (guests, shared) = (report.guests.len(), report.machine.shared);
    println!("Guests: {guests}, of which {left_alone} left alone. Shared CPUs: {shared}.\n");
    println!("{:<16} {:>6}  {:<24} FOR", "POOL", "VCPUS", "CPUS");
    for pool in &report.layout.pools {
        let levels = pool.levels.iter().map(|level| format!("{level}:1"));
        let name: Vec<_> =
            pool.dynamic.then(|| "dynamic".into()).into_iter().chain(levels).collect();
        let owner = pool.enclave.as_ref().map_or("anybody".into(), |it| it.owner.to_string());
        println!("{:<16} {:>6}  {:<24} {owner}", name.join(" + "), pool.vcpus, pool.cpus);
    }
    report.problems.iter().for_each(|problem| println!("\nProblem: {problem}"));
}
