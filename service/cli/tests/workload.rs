//! `berth workload` and `berth export`, through the command line.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Standard output, or standard error if the command fails.
fn berth(folder: &Path, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let done = command.env_clear().current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
}

#[test]
fn traces_become_a_model_that_names_nobody_and_then_traces_again() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments| berth(folder.path(), arguments).unwrap();
    run("workload generate OVHcloud --vms 50 --days 4 -o vms.csv --usage use.csv.gz");
    assert!(run("workload analyze use.csv.gz vms.csv -k 2 -o model.json").contains("profile-2"));

    let model = fs::read_to_string(folder.path().join("model.json")).unwrap();
    assert_eq!(run("workload analyze vms.csv use.csv.gz -k 2 --json"), model);
    assert!(!model.contains("vm-") && !model.contains("project"), "{model}");

    let trace = run("workload generate model.json --sizes chameleon --vcpus 4500 --days 0.001");
    let rows = trace.lines().map(|row| row.split(',').collect::<Vec<_>>());
    let vcpus: u32 =
        rows.filter(|row| row[4] == "0").map(|row| row[2].parse::<u32>().unwrap()).sum();
    assert!(vcpus.abs_diff(4500) < 20, "{vcpus}");
}

#[test]
fn a_command_that_cannot_work_says_why_and_changes_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments| berth(folder.path(), arguments);
    let trace = run("workload generate azure --vms 5").unwrap();
    fs::write(folder.path().join("vms.csv"), &trace).unwrap();
    run("workload analyze vms.csv -o model.json").unwrap();

    for (arguments, cause) in [
        ("workload analyze vms.csv -o ./vms.csv", "named twice"),
        ("workload analyze vms.csv -k 0", "from 1 to 32"),
        ("workload generate model.json -o model.json", "named twice"),
        ("workload generate model.json -o vms.csv --usage use.csv", "no CPU figures"),
        ("workload generate vms.csv", "not a model"),
        ("workload generate azur", "one of azure, ovhcloud"),
        ("workload generate azure --levels 1:50", "LEVEL=SHARE"),
        ("export -o vms.csv", "no cloud is named"),
    ] {
        let error = run(arguments).unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("vms.csv")).unwrap(), trace);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
