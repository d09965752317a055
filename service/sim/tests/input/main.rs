//! A trace as people save it gives the clean trace, or an error that names the line and the cause.

mod fuzz;
mod parsers;

use std::fs;
use std::io::{self, Cursor, Write};

use berth_engine::ids::Timestamp;
use berth_engine::size::{Mib, Vcpus};
use berth_sim::input::Source;
use berth_sim::output::{distinct, save};
use berth_sim::trace::{Lifecycle, Usage, Vm};
use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HEADER: &str = "vm,project,vcpus,ram_mib,start_s,end_s";
const CLEAN: &str = "\
vm,project,vcpus,ram_mib,start_s,end_s,cpu_level
vm9,café,2,2048,1735689600,1735693200,1.5
vm10,,16,65536,1735689600,,
db,shop,4,8192,1735776000,1735776000,3
";
const USAGE_HEADER: &str = "vm,time_s,vcpus,ram_mib,cpu_cores,ram_used_mib";

fn source(bytes: impl Into<Vec<u8>>) -> Source {
    Source::new("t.csv", Cursor::new(bytes.into())).unwrap()
}

fn lifecycle(bytes: impl Into<Vec<u8>>) -> Result<Lifecycle, String> {
    Lifecycle::from_source(source(bytes)).map_err(|error| error.to_string())
}

fn usage(text: String) -> Result<Usage, String> {
    Usage::from_source(source(text)).map_err(|error| error.to_string())
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn written(trace: &Lifecycle) -> String {
    let mut out = Vec::new();
    trace.write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn a_clean_trace_is_read_and_written_as_it_is() {
    let trace = lifecycle(CLEAN).unwrap();
    let first = Vm {
        name: "vm9".parse().unwrap(),
        project: "café".parse().ok(),
        vcpus: Vcpus(2),
        ram_mib: Mib(2048),
        cpu_level: "1.5".parse().ok(),
        start: Timestamp(1_735_689_600),
        end: Some(Timestamp(1_735_693_200)),
        batch: None,
        cpu_template: None,
    };
    assert_eq!(trace.vms[0], first);
    assert_eq!(written(&trace), CLEAN);
}

#[test]
fn a_trace_as_people_save_it_is_the_clean_trace() {
    let lines = |change: &dyn Fn(&str) -> String| -> String {
        CLEAN.lines().map(|line| change(line) + "\n").collect()
    };
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let dated = |first, second, third| {
        CLEAN
            .replace("1735689600", first)
            .replace("1735693200", second)
            .replace("1735776000", third)
    };
    let forms = [
        ("a BOM", format!("\u{feff}{CLEAN}")),
        ("CRLF", CLEAN.replace('\n', "\r\n")),
        ("CR", CLEAN.replace('\n', "\r")),
        ("no last line end", CLEAN.trim_end().to_owned()),
        ("tabs", CLEAN.replace(',', "\t")),
        ("semicolons", CLEAN.replace(',', ";")),
        ("decimal commas", CLEAN.replace(',', ";").replace("1.5", "1,5").replace("2048", "2.048")),
        ("thousands", CLEAN.replace("65536", "\"65,536\"").replace("8192", "8 192")),
        ("whole floats", CLEAN.replace("2048", "2048.0").replace("1735693200", "1.7356932e9")),
        ("spaces", CLEAN.replace(',', " , ")),
        ("quotes", lines(&|line| format!("\"{}\"", line.replace(',', "\",\"")))),
        ("blank rows", CLEAN.replace('\n', "\n\n,,,\n  \n")),
        ("a title", format!("sep=,\nVMs, January\nVM\n\n{CLEAN}# the end\n")),
        ("short rows", lines(&|line| line.trim_end_matches(',').to_owned())),
        ("more columns", lines(&|line| format!("\"a\nnote\",{line},,"))),
        ("columns reversed", lines(&|line| line.rsplit(',').collect::<Vec<_>>().join(","))),
        ("headings", format!("VM,Tenant,vCPUs,RAM (MiB),Start,deleted_at,CPU level\n{rows}")),
        (
            "rows reversed",
            format!("{header}\n{}", rows.rsplit('\n').collect::<Vec<_>>().join("\n")),
        ),
        ("files joined", CLEAN.replace("db,", &format!("{header}\ndb,"))),
        ("nulls", CLEAN.replace("vm10,,", "vm10,NULL,").replace(",,\n", ",\\N,NaN\n")),
        ("ratios", CLEAN.replace(",3\n", ",3:1\n")),
        ("ISO", dated("2025-01-01T00:00:00Z", "2025-01-01T03:00:00+02:00", "2025-01-02")),
        ("SQL", dated("2025-01-01 00:00:00.25", "2025-01-01 02:00:00+01", "2025/01/02 00:00")),
    ];
    for (form, text) in forms {
        assert_eq!(lifecycle(text), lifecycle(CLEAN), "{form}");
    }
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [utf16, gzipped(CLEAN)] {
        assert_eq!(lifecycle(bytes), lifecycle(CLEAN));
    }
}

#[test]
fn a_bad_row_is_named_by_line_and_cause_whatever_ends_the_lines() {
    let long = format!("b,{}", "x".repeat(70_000));
    let rows = [
        ("b,p,two,512,0,9", "vcpus is \"two\": must be a number"),
        ("b,p,1.5,512,0,9", "must be a whole number"),
        ("b,p,0,512,0,9", "from 1 to"),
        ("b,p,1,8589934592,0,9", "from 1 to"),
        ("b,p,1,2 GB,0,9", "no unit"),
        ("b,p,1,,0,9", "ram_mib is empty"),
        (",p,1,512,0,9", "vm is empty"),
        ("b,p,1,512,inf,", "must be seconds"),
        ("b,p,1,512,9,0", "before the VM's start"),
        ("b,p,1,512,01/02/2025,", "a date like 2025-01-31"),
        ("b,p,1,512,2025-01-01,", "mixes dates and seconds"),
        ("b,p,1,512,1735689600000,", "not milliseconds"),
        ("b,p,1,\"2,000\",0,9", "decimals or thousands"),
        ("a,p,1,512,0,9", "already on line 3"),
        ("b,p,1,2,048,0,9", "7 values and the header 6"),
        ("b,\"p,1,512,0,9", "never closes"),
        ("b\u{1b}[2J,p,1,512,0,9", "\\u{1b}"),
        ("Total,,9,4096,0,9", "row of totals"),
        (&long, "longer than"),
    ];
    for (row, cause) in rows {
        for end in ["\n", "\r\n", "\r"] {
            let text = ["Title", HEADER, "a,p,1,512,0,9", "", row, ""].join(end);
            let error = lifecycle(text).unwrap_err();
            assert!(error.starts_with("t.csv, line 5: ") && error.contains(cause), "{error}");
        }
    }
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let row = "a,p,1,512,0,9";
    let files: [(Vec<u8>, _); 8] = [
        ("".into(), "is empty"),
        (format!("{HEADER}\na,p,1,512,45658,45659.25").into(), "line 2: the times look like"),
        (row.into(), "has no header"),
        (HEADER.into(), "has no VMs"),
        (format!("vm,vcpus,ram_gb,start_s,end_s\n{row}").into(), "no column `ram_mib`"),
        (format!("{HEADER},VCPUS\n{row},2").into(), "`vcpus` twice"),
        (format!("{HEADER}\na,p,1,512,0,1735689600").into(), "over 50 years"),
        ([HEADER.as_bytes(), b"\na,caf\xe9,1,512,0,9"].concat(), "not UTF-8"),
    ];
    for (bytes, cause) in files {
        let error = lifecycle(bytes).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_gzip_file_that_is_cut_short_is_refused() {
    let rows: String = (0..20_000).map(|n| format!("{n},p,1,512,0,9\n")).collect();
    let whole = gzipped(&format!("{HEADER}\n{rows}"));
    assert_eq!(lifecycle(whole.clone()).unwrap().vms.len(), 20_000);
    for kept in [whole.len() / 2, whole.len() - 4] {
        assert!(lifecycle(&whole[..kept]).unwrap_err().contains("cut short"));
    }
}

#[test]
fn a_doubtful_number_is_settled_by_the_rest_of_its_file() {
    let cores = |values: [&str; 2]| {
        let rows = format!("a;0;2;512;{};\na;300;2;512;{};", values[0], values[1]);
        let trace = usage(format!("{}\n{rows}", USAGE_HEADER.replace(',', ";")))?;
        Ok::<_, String>(trace.vms[0].samples[0].cpu_cores().unwrap())
    };
    assert_eq!(cores(["1,234", "0,5"]), Ok(1.234));
    assert_eq!(cores(["1.234", "2"]), Ok(1.234));
    for values in [["1,234", "2"], ["1,234", "0.5"], ["1.234", "0,5"]] {
        assert!(cores(values).unwrap_err().contains("line 2: \"1"), "{values:?}");
    }
}

#[test]
fn usage_keeps_resizes_and_unknowns_in_any_order_of_rows() {
    let mut rows =
        ["a,0,2,512,0.5,100", "a,300,,,,", "a,600,4,512,1,", "a,600,4,512,3,", "b,0,16,,17.5,"];
    let trace = usage(format!("{USAGE_HEADER}\n{}", rows.join("\n"))).unwrap();
    let [a, b] = &trace.vms[..] else { panic!("{trace:?}") };
    let used: Vec<_> = a.samples.iter().map(|s| (s.cpu_cores(), s.ram_used_mib())).collect();
    assert_eq!(used, [(Some(0.5), Some(100.0)), (None, None), (Some(3.0), None)]);
    assert_eq!([599, 600].map(|time| a.size_at(Timestamp(time)).vcpus), [Vcpus(2), Vcpus(4)]);
    assert_eq!(b.largest_size(), (Vcpus(16), None));

    rows.reverse();
    assert_eq!(usage(format!("{USAGE_HEADER}\n{}", rows.join("\n"))).unwrap(), trace);
    let mut out = Vec::new();
    trace.write(&mut out).unwrap();
    assert_eq!(usage(String::from_utf8(out).unwrap()).unwrap(), trace);
}

#[test]
fn a_failed_save_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.csv.gz");
    save(&path, |out| out.write_all(CLEAN.as_bytes())).unwrap();
    save(&path, |out| out.write_all(b"vm").and(Err(io::Error::other("disk full")))).unwrap_err();
    assert_eq!(Lifecycle::read(&path).unwrap(), lifecycle(CLEAN).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let link = folder.path().join("link");
    std::os::unix::fs::symlink(&path, &link).unwrap();
    assert!(distinct([&path, &link]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn names_come_back_and_are_never_formulas(name in "[-=+@'\",;#a1é ]{0,5}[-'\"a1]") {
        let mut trace = lifecycle(CLEAN).unwrap();
        trace.vms[2].name = name.parse().unwrap();
        let text = written(&trace);
        let last_row = text.lines().last().unwrap();
        prop_assert!(!last_row.trim_start_matches('"').starts_with(['=', '+', '-', '@'])
            || name.trim().starts_with('"'));
        prop_assert_eq!(lifecycle(text), Ok(trace));
    }
}
