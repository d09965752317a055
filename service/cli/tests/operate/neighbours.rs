//! `berth exposure` on a table, which needs no service, and the two studies.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_table_of_labels_is_measured_or_refused_by_line() {
    let (user, _port) = stranded();
    let measure = |text: &str, options: &str, code: i32| {
        let file = user.write("labels.csv", text);
        user.exits(code, format!("exposure --labels {} {options}", file.display()).trim_end())
    };
    let score = |text: &str, options: &str| {
        let found: Value =
            serde_json::from_str(&measure(text, &format!("--json {options}"), 0).out).unwrap();
        found["heteroscore"].clone()
    };
    // In order of size, only 8 and 512 are more than 1 apart. The gap takes its leaves' mean.
    let table = "host,ram,gpu\na,8,none\nb,64,none\nc,512,none\nd,,none\n";
    assert_eq!(score(table, ""), json!(0.125));
    assert_eq!(score(table, "--encoding one-hot"), json!(0.375));
    assert_eq!(
        score("\u{feff}gpu;Host;ram\r\nx;a;8\r\nx;b;64\r\nx;c;512\r\nx;d;N/A\r\n", ""),
        json!(0.125)
    );
    assert!(has_line(&measure(table, "--target 0.1", 0).out, &["to hide", "ram"]));

    assert!(measure("host,ram\na,1\na,2\n", "", 2).err.contains("line 3"));
    assert!(measure("host,cpu\na,xeon\nb,Xeon\n", "", 2).err.contains("spell them alike"));
    assert_eq!(score("host;ghz\na;2,5\nb;10,5\nc;10,5\nd;3,5\n", ""), json!(0.25));
    assert!(measure("host,ram,ram\na,1,2\n", "", 2).err.contains("two columns"));
    assert!(measure(table, "--cost disk=2", 2).err.contains("disk"));
    assert!(measure(table, "--threshold=-1", 2).err.contains("threshold"));
}

#[test]
fn both_studies_replay_a_trace() {
    let (user, _port) = stranded();
    let vms: String = (0..64).map(|n| format!("v{n},,4,4096,{n},{}\n", 100 + n)).collect();
    let trace = user.write("trace.csv", &format!("vm,project,vcpus,ram_mib,start_s,end_s\n{vms}"));
    let rows = |study: &str| -> Value {
        serde_json::from_str(&user.ok(&format!("simulate {study} {} --json", trace.display())))
            .unwrap()
    };
    let exposure = rows("exposure");
    assert_eq!((&exposure[1]["scheduler"], &exposure[1]["hosts"]), (&json!("default"), &json!(8)));
    assert!(exposure[1]["one_vm"].as_f64() > Some(0.8), "{exposure}");
    let seeking = rows("seeking");
    assert_eq!((&seeking[0]["projects"], &seeking[0]["refused"]), (&json!(64), &json!(0)));
}
