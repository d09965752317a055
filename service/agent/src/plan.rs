//! `berth-agent plan`: the layout of a list of guests on any machine.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_engine::ids::{Name, ProjectId};
use berth_engine::isolation::Owner;
use berth_engine::pinning::{CpuSet, Enclave, Fit, Guest, Layout, Topology, Unit};
use berth_engine::size::Size;
use berth_sim::input::{Column, InputError, Seen, Source, Table};
use berth_sim::output::guarded;
use berth_sim::trace::{CPU_LEVEL, CPU_TEMPLATE, PROJECT, VCPUS, VM, cpu_level};

use crate::hwloc;

const LARGEST_TOPOLOGY: usize = 16 << 20;
const MOST_GUESTS: usize = 10_000;
const ALONE: Column = Column::optional("alone", &[]);

#[derive(clap::Args)]
pub struct Arguments {
    /// The machine, from `lstopo FILE.xml`
    #[arg(long, value_name = "HWLOC_XML")]
    topology: PathBuf,
    /// vm,project,vcpus,cpu_level, and optionally cpu_template and alone (socket, numa or core)
    #[arg(long, value_name = "CSV", required_unless_present = "distances")]
    guests: Option<PathBuf>,
    /// Nova's cpu_shared_set. Every CPU by default
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuSet>,
    /// Print the distance between each two CPUs instead
    #[arg(long, conflicts_with = "guests")]
    distances: bool,
}

pub fn run(arguments: &Arguments, mut out: impl Write) -> Result<()> {
    let path = &arguments.topology;
    let xml = Source::open(path)?.into_bytes(LARGEST_TOPOLOGY)?;
    let topology = hwloc::read(&String::from_utf8_lossy(&xml), arguments.cpus)
        .with_context(|| format!("{} is not a usable hwloc topology", path.display()))?;
    let mut table = csv::Writer::from_writer(Vec::new());
    match &arguments.guests {
        Some(path) => write_plan(&topology, &read_guests(path)?, &mut table)?,
        None => {
            table.write_record(["from", "to", "distance"])?;
            let cpus = topology.machine().shared;
            for (from, to) in cpus.iter().flat_map(|from| cpus.iter().map(move |to| (from, to))) {
                table.serialize((from, to, topology.distance(from, to)))?;
            }
        }
    }
    match out.write_all(&table.into_inner()?) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

fn write_plan(
    topology: &Topology,
    guests: &[(Name, Guest)],
    table: &mut csv::Writer<Vec<u8>>,
) -> Result<()> {
    let layout = Layout::plan(topology, guests.iter().map(|(_, guest)| guest), &Layout::default());
    let cpus = topology.machine().shared.len();
    ensure!(
        layout.fit != Fit::Unseparated,
        "the machine has too few units to keep the projects apart"
    );
    let fits = layout.fit == Fit::Whole;
    ensure!(fits, "the guests do not fit: their levels need more than the machine's {cpus} CPUs");
    table.write_record(["vm", "vcpu", "cpus"])?;
    for (name, guest) in guests {
        for vcpu in 0..guest.size.vcpus.0 {
            let cpus = layout.cpus_of(guest, vcpu).context("a vCPU has no pool")?;
            let cpus: Vec<String> = cpus.iter().map(|cpu| cpu.to_string()).collect();
            table.serialize((guarded(name.as_str()), vcpu, cpus.join(" ")))?;
        }
    }
    Ok(())
}

fn read_guests(path: &Path) -> Result<Vec<(Name, Guest)>, InputError> {
    let columns = [VM, PROJECT, VCPUS, CPU_LEVEL, CPU_TEMPLATE, ALONE];
    let source = Source::open(path)?;
    let has_levels = source.has_column(CPU_LEVEL) || source.has_column(CPU_TEMPLATE);
    let (mut table, [name, project, vcpus, level, template, alone]) = Table::new(source, columns)?;
    if !has_levels {
        return Err(table.error_at(None, "has no cpu_level column; an empty one means no level"));
    }
    let (mut rows, mut seen) = (Vec::new(), Seen::default());
    let mut rules = BTreeMap::<ProjectId, BTreeSet<Unit>>::new();
    while table.next_row()? {
        let name: Name = table.need(name, Table::parsed)?;
        table.once("VM", &name, &mut seen)?;
        if rows.len() == MOST_GUESTS {
            return Err(table.error(format!("a host has {MOST_GUESTS} guests at most")));
        }
        if let Some(unit) = table.known(alone)? {
            let unit = Unit::named(&unit.to_lowercase());
            let unit = unit.ok_or_else(|| table.bad(alone, "not socket, numa or core"))?;
            rules.entry(table.need(project, Table::parsed)?).or_default().insert(unit);
        }
        let vcpus = table.need(vcpus, |it, field| it.whole(field, 1..=CpuSet::LIMIT as u32))?;
        let levels = table.parsed_if_known(template)?.or(cpu_level(&table, level)?.map(Into::into));
        let project: Option<ProjectId> = table.parsed(project)?;
        rows.push((name, project, Size::new(vcpus, 0, None).at_levels(levels)));
    }
    let guest = |(name, project, size): (Name, Option<ProjectId>, Size)| {
        let enclave = project.and_then(|id| {
            Some(Enclave { units: rules.get(&id)?.clone(), owner: Owner::Project(id) })
        });
        (name, Guest { size, enclave, fixed: None })
    };
    Ok(rows.into_iter().map(guest).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    fn plan(rows: &str) -> Result<String> {
        let tree = Tree::new();
        let csv = format!("vm,project,vcpus,cpu_level,cpu_template,alone\n{rows}");
        let (topology, guests) = (tree.put("t.xml", hwloc::tests::epyc(8)), tree.put("g.csv", csv));
        let mut out = Vec::new();
        run(&Arguments { topology, guests: Some(guests), cpus: None, distances: false }, &mut out)?;
        Ok(String::from_utf8(out)?)
    }

    #[test]
    fn levels_get_whole_cores_on_different_sockets_and_the_rest_is_dynamic() {
        let rows = plan("a,p,1,1,,\nb,q,3,,\"1,3\",\n=c,q,1,,,").unwrap();
        let expected = "vm,vcpu,cpus\na,0,0 8\nb,0,0 8\nb,1,4 12\nb,2,4 12\n\
                        '=c,0,1 2 3 5 6 7 9 10 11 13 14 15\n";
        assert_eq!(rows, expected);
    }

    #[test]
    fn a_project_that_is_alone_keeps_its_socket() {
        let rows = plan("a,bank,1,1,,Socket\nb,shop,1,,,").unwrap();
        assert_eq!(rows, "vm,vcpu,cpus\na,0,4\nb,0,0 1 2 3 8 9 10 11\n");
    }

    #[test]
    fn what_cannot_be_planned_is_refused() {
        for (rows, cause) in [
            ("a,p,16,1,,\nb,p,1,3,,", "do not fit"),
            ("a,p,1,1,,numa\nb,q,1,1,,numa\nc,r,1,1,,", "too few units"),
            ("a,p,1,1,,\na,p,1,1,,", "line 3: VM \"a\" is already on line 2"),
            ("a,p,1,0.5,,", "cpu_level"),
            ("a,p,1,1,,rack", "not socket, numa or core"),
        ] {
            let error = plan(rows).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn fuzz_guest_lists() {
        crate::fuzz::text(&["a,p,1,1,,core\nb,q,3,,\"1,3\",\nc,q,2,2.5,,\nd,r,1,,,"], |rows| {
            let Ok(plan) = plan(rows) else { return false };
            for row in plan.lines().skip(1) {
                let mut cpus = row.rsplit(',').next().unwrap().split(' ');
                assert!(cpus.all(|cpu| cpu.parse::<usize>().is_ok_and(|cpu| cpu < 16)), "{row}");
            }
            true
        });
    }
}
