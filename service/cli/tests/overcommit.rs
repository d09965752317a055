//! `berth simulate overcommit`, as an operator runs it.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Two days of a VM that uses half its vCPUs, and of one that fits no host.
fn folder() -> TempDir {
    let rows = (0..576).map(|n| format!("=a,{0},2,1024,1,\nhuge,{0},64,1024,1,\n", n * 300));
    let trace = "vm,time_s,vcpus,ram_mib,cpu_cores,ram_used_mib\n".to_owned();
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("<use>.csv"), trace + &rows.collect::<String>()).unwrap();
    folder
}

fn overcommit(folder: &TempDir, options: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.current_dir(folder).args("simulate overcommit <use>.csv --hosts 2".split(' '));
    let done = command.args(options.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
}

#[test]
fn it_runs_the_default_policy_and_lists_the_stays() {
    let folder = folder();
    let json = overcommit(&folder, "--host 32x1024 --json --placements out.csv").unwrap();
    let outcome = &serde_json::from_str::<Value>(&json).unwrap()["traces"][0]["outcomes"][0];
    assert_eq!((&outcome["predictor"], &outcome["skipped"]), (&"berth".into(), &1.into()));
    assert!((1.0..2.0).contains(&outcome["cpu"]["ratio"].as_f64().unwrap()));
    assert_eq!(outcome["ram"]["overloaded"], Value::Null);
    let stays = fs::read_to_string(folder.path().join("out.csv")).unwrap();
    assert!(stays.starts_with("vm,host,start_s,end_s\n'=a,host-0,0,"), "{stays}");
}

#[test]
fn it_compares_every_predictor_in_tables_and_on_a_page() {
    let folder = folder();
    let options = "--host 8x64,16x128 --predictor all --best-static --scores --report out.html";
    let tables = overcommit(&folder, options).unwrap();
    let page = fs::read_to_string(folder.path().join("out.html")).unwrap();
    for words in ["scroogevm:p-value", "best static:2.", "mispredictions", "F-score"] {
        assert!(tables.contains(words) && page.contains(words), "{words}: {tables}");
    }
    assert!(page.contains("<circle") && !page.contains("<use>") && !page.contains("NaN"));
}

#[test]
fn bad_options_are_refused_by_name() {
    for (options, cause) in [
        ("--host 1x1", "no VM of the trace fits 1x1"),
        ("--host 8x64 --predictor best", "the predictors are berth,"),
        ("--host 8x64 --risk 5", "must be from 0.0001 to 0.2"),
        ("--host 8x64 --seeds 2 --placements out.csv", "one seed"),
        ("--host 8x64 --placements <use>.csv", "named twice"),
        ("--host 8x64 --report no/out.html", "no such folder"),
    ] {
        let error = overcommit(&folder(), options).unwrap_err();
        assert!(error.contains(cause), "{options}: {error}");
    }
}
