//! `berth simulate pack`, as an operator runs it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const TRACE: &str = "vm,project,vcpus,ram_mib,start_s,end_s,cpu_level\n\
    =a,red,4,4096,0,100,\nb,blue,6,4096,10,,3\nc,blue,6,4096,20,,3\nhuge,red,64,1024,30,,\n";

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files.iter().chain(&[("trace.csv", TRACE)]) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn pack(&self, options: &str) -> Result<Value, String> {
        let output = Command::new(env!("CARGO_BIN_EXE_berth"))
            .current_dir(&self.0)
            .args("simulate pack trace.csv --host 10x32 --json".split(' '))
            .args(options.split_whitespace())
            .output()
            .unwrap();
        if output.status.success() {
            Ok(serde_json::from_slice(&output.stdout).unwrap())
        } else {
            Err(String::from_utf8(output.stderr).unwrap())
        }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn it_finds_the_hosts_and_lists_the_placements() {
    let folder = Folder::with(&[]);
    let report = folder.pack("--placements out.csv").unwrap();
    assert_eq!([&report["vms"], &report["skipped"], &report["lower_bound"]], [4, 1, 1]);
    assert_eq!(report["results"][0]["hosts"], 1);
    assert_eq!(folder.read("out.csv"), "vm,host\n'=a,0\nb,0\nc,0\n");

    let report = folder.pack("--levels 1=100 --hosts 1 --placements out.csv").unwrap();
    assert_eq!(report["results"][0]["refused"], 1);
    assert_eq!(folder.read("out.csv"), "vm,host\n'=a,0\nb,0\n");
}

#[test]
fn placements_survive_on_standard_output_that_leads_to_a_file() {
    let folder = Folder::with(&[]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args("simulate pack trace.csv --host 10x32 --placements /dev/stdout".split(' '));
    let out = fs::File::create(folder.0.path().join("out")).unwrap();
    assert!(command.current_dir(&folder.0).stdout(out).status().unwrap().success());
    assert!(folder.read("out").starts_with("vm,host\n'=a,0\nb,0\nc,0\n4 VMs"));
}

#[test]
fn the_report_has_every_baseline_and_loads_nothing() {
    let folder = Folder::with(&[]);
    let report = folder.pack("--strategy all --report out.html").unwrap();
    let (results, html) = (report["results"].as_array().unwrap(), folder.read("out.html"));
    assert_eq!(results.len(), 11);
    for result in results {
        let (strategy, hosts) = (result["strategy"].as_str().unwrap(), &result["hosts"]);
        assert_eq!(hosts, if strategy.ends_with(":per-level") { 2 } else { 1 });
        assert_eq!(&result["lower_bound"], hosts);
        assert!(html.contains(&format!("<td>{strategy}</td><td>{hosts}</td>")));
    }
    assert!(["src=", "href=", "url(", "NaN"].iter().all(|text| !html.contains(text)));
}

#[test]
fn rules_and_a_policy_take_effect() {
    let rules = json!({"red": {"rules": [{"kind": "alone", "level": "rack"}]}}).to_string();
    let spread = "\u{feff}{\"weights\": {\"empty_host\": -10}}";
    let folder = Folder::with(&[("rules.json", &rules), ("policy.json", spread)]);
    let report = folder.pack("--rules rules.json --hierarchy rack=3").unwrap();
    assert_eq!(report["results"][0]["hosts"], 4);
    folder.pack("--policy policy.json --hosts 3 --placements out.csv").unwrap();
    assert_eq!(folder.read("out.csv"), "vm,host\n'=a,0\nb,1\nc,2\n");
}

#[test]
fn a_mistake_is_named_and_loses_nothing() {
    let folder = Folder::with(&[
        ("rack.json", r#"{"red": {"rules": [{"kind": "alone", "level": "rack"}]}}"#),
        ("nobody.json", r#"{"rde": {"rules": [{"kind": "alone", "level": "host"}]}}"#),
        ("policy.json", r#"{"weights": {"bestfit": 1}}"#),
        ("copy.csv", TRACE),
    ]);
    for (options, cause) in [
        ("--rules rack.json", "--hierarchy"),
        ("--rules nobody.json", "none of its projects"),
        ("--policy policy.json", "weights.bestfit"),
        ("--policy copy.csv", "not a policy"),
        ("--strategy worst", "best-fit"),
        ("--strategy all --placements out.csv", "one strategy"),
        ("--placements ./trace.csv", "named twice"),
        ("--report no/out.html", "no such folder"),
        ("--levels 1=0", "shares"),
        ("--hosts 0", "--hosts"),
    ] {
        let error = folder.pack(options).unwrap_err();
        assert!(error.contains(cause), "{options}: {error}");
    }
    assert_eq!(folder.read("trace.csv"), TRACE);
}
