//! Reads what `perf stat -x, -I MS` writes. It has no header, and its columns depend on the options,
//! so a line is known by its event's name.
//!
//! A file may hold several runs, each after a line `# run: NAME`.

use std::array::from_fn;
use std::path::Path;

use berth_engine::interference::slowdown::Progress;
use berth_engine::interference::{EVENTS, IndexModel, Reading, Series};

use crate::input::{InputError, Source, quoted};

const LARGEST_FILE: usize = 256 << 20;
/// Besides [`EVENTS`], which come first. `progress` is not perf's: it counts steps of work.
const OTHERS: [&str; 4] = ["task-clock", "cycles", "page-faults", "progress"];
const TASK_CLOCK: usize = 9;
const CYCLES: usize = 10;
const FAULTS: usize = 11;
const PROGRESS: usize = 12;
const HOW: &str = "record it with `perf stat -x, -I 1000 -e task-clock,page-faults,...`";

/// The machine that made the files, where they do not say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine {
    pub cores: Option<u32>,
    /// Needed only for a file with cycles and no task-clock.
    pub mhz: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// `APP`, or `APP+NEIGHBOUR`.
    pub name: String,
    pub cores: u32,
    /// Each with the time that its interval ends.
    pub readings: Vec<(f64, Reading)>,
    /// Empty if it counted neither instructions nor steps.
    pub progress: Progress,
}

impl Run {
    pub fn duration_s(&self) -> f64 {
        self.readings.last().map_or(0.0, |(end, _)| *end)
    }

    /// At about the period that it was recorded with.
    pub fn series(&self, model: &IndexModel) -> Series {
        let intervals = (self.duration_s() / self.readings[0].0).round() as usize;
        self.resampled(model, intervals.clamp(1, self.readings.len().min(Series::MOST_SAMPLES)))
    }

    /// In equal intervals, which perf's own are not: the last is short.
    pub fn resampled(&self, model: &IndexModel, intervals: usize) -> Series {
        let period_s = self.duration_s() / intervals as f64;
        let sample = |n: usize| {
            let reading = self.between(n as f64 * period_s, (n + 1) as f64 * period_s);
            model.indices(&reading, self.cores.into())
        };
        Series { cores: self.cores, period_s, samples: (0..intervals).map(sample).collect() }
    }

    fn between(&self, from: f64, to: f64) -> Reading {
        let first = self.readings.partition_point(|(end, _)| *end <= from);
        let mut start = first.checked_sub(1).map_or(0.0, |before| self.readings[before].0);
        // Each reading with its share of the new interval, and the share of it that lies there.
        let mut parts = Vec::new();
        for (end, reading) in &self.readings[first..] {
            let overlap = end.min(to) - start.max(from);
            if overlap <= 1e-9 * (to - from) && !parts.is_empty() {
                break;
            }
            parts.push((reading, overlap / (to - from), overlap / (end - start)));
            start = *end;
        }
        let sum = |each: &dyn Fn(&Reading, f64, f64) -> Option<f64>| {
            let each = parts.iter().filter_map(|&(it, weight, share)| each(it, weight, share));
            each.reduce(|a, b| a + b)
        };
        Reading {
            busy_cores: sum(&|it, weight, _| Some(it.busy_cores * weight)).unwrap_or(0.0),
            faults_per_s: sum(&|it, weight, _| Some(it.faults_per_s? * weight)),
            events: from_fn(|k| sum(&|it, _, share| Some(it.events[k]? * share))),
        }
    }
}

/// Readings as perf would have written them, for counters that came from elsewhere.
pub fn write(name: &str, cores: u32, readings: &[(f64, Reading)]) -> String {
    let mut lines = vec![format!("# run: {name}"), format!("# cores: {cores}")];
    let mut end = 0.0;
    for (seconds, reading) in readings {
        end += seconds;
        lines.push(format!("{end:.3},{:.2},msec,task-clock", reading.busy_cores * seconds * 1e3));
        let faults = reading.faults_per_s.map(|rate| rate * seconds);
        let counts = EVENTS.into_iter().zip(reading.events).chain([("page-faults", faults)]);
        lines.extend(counts.filter_map(|(event, n)| Some(format!("{end:.3},{:.0},,{event}", n?))));
    }
    lines.join("\n") + "\n"
}

pub fn read_all(paths: &[impl AsRef<Path>], machine: Machine) -> Result<Vec<Run>, InputError> {
    let mut runs = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let bytes = Source::open(path)?.into_bytes(LARGEST_FILE)?;
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = file.trim_end_matches(".gz");
        let stem = stem.rsplit_once('.').map_or(stem, |(stem, _)| stem);
        let parsed = parse(&String::from_utf8_lossy(&bytes), stem, machine);
        runs.extend(parsed.map_err(|(line, cause)| InputError::new(path.display(), line, cause))?);
    }
    Ok(runs)
}

type Fault = (Option<u64>, String);

#[derive(Default)]
struct Counts {
    name: String,
    cores: Option<u32>,
    /// The end of each interval, its first line, and its counts.
    intervals: Vec<(f64, u64, [Option<f64>; PROGRESS])>,
    steps: Vec<(f64, f64)>,
}

pub fn parse(text: &str, name: &str, machine: Machine) -> Result<Vec<Run>, Fault> {
    let (mut runs, mut run) = (Vec::new(), Counts { name: name.into(), ..Counts::default() });
    let mut named = false;
    for (line, number) in text.split("\r\n").flat_map(|part| part.split(['\n', '\r'])).zip(1..) {
        let line = line.trim().trim_start_matches('"');
        let setting = |key| Some(line.strip_prefix(key)?.trim_matches([' ', ',', ';', '"', '\t']));
        if let Some(name) = setting("# run:") {
            let next = Counts { name: name.into(), cores: run.cores, ..Counts::default() };
            let ended = std::mem::replace(&mut run, next);
            if std::mem::replace(&mut named, true) || !ended.intervals.is_empty() {
                runs.push(ended.finish(machine)?);
            }
        } else if let Some(cores) = setting("# cores:") {
            let cores = cores.parse().ok().filter(|cores| (1..=100_000).contains(cores));
            run.cores = Some(cores.ok_or((Some(number), "cores must be 1 to 100000".into()))?);
        } else if !line.starts_with('#') {
            run.add(line, number).map_err(|cause| (Some(number), cause))?;
        }
    }
    runs.push(run.finish(machine)?);
    Ok(runs)
}

/// Without its modifiers or its PMU, as in `cycles:u` and `cpu_core/cycles/`.
fn event(field: &str) -> Option<usize> {
    let name = field.split('/').nth(1).unwrap_or(field).split(':').next()?;
    let name = match name {
        "cpu-cycles" => "cycles",
        "branch-instructions" => "branches",
        "faults" => "page-faults",
        other => other,
    };
    EVENTS.iter().chain(&OTHERS).position(|known| known.eq_ignore_ascii_case(name))
}

fn number(field: &str) -> Option<f64> {
    field.replace(',', ".").parse().ok().filter(|value| (0.0..=1e20).contains(value))
}

impl Counts {
    fn add(&mut self, line: &str, line_number: u64) -> Result<(), String> {
        let delimiter = [';', '\t', '|'].into_iter().find(|each| line.contains(*each));
        let fields = line.split(delimiter.unwrap_or(','));
        let fields: Vec<&str> = fields.map(|field| field.trim().trim_matches('"')).collect();
        let found = fields.iter().enumerate().skip(2).find_map(|(at, it)| Some((at, event(it)?)));
        let Some((at, event)) = found.filter(|_| fields[0] != "summary") else { return Ok(()) };
        if at == 2 {
            return Err(format!("has totals and no times; {HOW}"));
        }
        let time = number(fields[0]).filter(|time| (1e-6..=1e9).contains(time));
        let time = time.ok_or_else(|| format!("{} is not a time in seconds", quoted(fields[0])))?;
        if at > 3 && number(fields[1]).is_some() {
            return Err("has a comma inside a number; run perf with LC_ALL=C".into());
        }
        if fields[0].contains(',') && fields[at - 2].contains('.') {
            return Err("has points between thousands; run perf with LC_ALL=C".into());
        }
        let count = match fields[at - 2] {
            // A task that slept used no time. A counter that never had its turn says nothing.
            "<not counted>" if event >= TASK_CLOCK => Some(0.0),
            "<not counted>" | "<not supported>" => None,
            text => Some(number(text).ok_or_else(|| format!("{} is no count", quoted(text)))?),
        };
        // For a whole CPU, it runs whether the CPU is busy or not.
        let is_of_cpu = at > 3 && (fields[1].starts_with("CPU") || at > 4);
        let count = count.filter(|_| !(event == TASK_CLOCK && is_of_cpu));
        // Newer releases of perf give task-clock in nanoseconds, with no unit.
        let in_ns = match fields[at - 1].to_lowercase().as_str() {
            _ if event != TASK_CLOCK => false,
            "msec" => false,
            "" | "ns" if count.is_none_or(|count| count.fract() == 0.0) => true,
            unit => return Err(format!("the unit of task-clock is {}, not msec", quoted(unit))),
        };
        let count = count.map(|count| if in_ns { count / 1e6 } else { count });
        let latest = match event {
            PROGRESS => self.steps.last().map(|step| step.0),
            _ => self.intervals.last().map(|interval| interval.0),
        };
        if latest > Some(time) {
            return Err("time goes back; start each run with a line `# run: NAME`".into());
        } else if event == PROGRESS {
            self.steps.push((time, count.unwrap_or(0.0)));
            return Ok(());
        } else if latest != Some(time) {
            self.intervals.push((time, line_number, Default::default()));
        }
        // One line for each CPU, thread or kind of core adds up.
        if let (Some((.., counts)), Some(count)) = (self.intervals.last_mut(), count) {
            *counts[event].get_or_insert(0.0) += count;
        }
        Ok(())
    }

    fn finish(self, machine: Machine) -> Result<Run, Fault> {
        let Some(&(length, ..)) = self.intervals.last() else {
            return Err((None, format!("the run {} has no counts; {HOW}", quoted(&self.name))));
        };
        let unsaid = "does not say how many cores the machine has; give --cores";
        let cores = machine.cores.or(self.cores).ok_or((None, unsaid.into()))?;
        let (mut readings, mut start) = (Vec::new(), 0.0);
        for (end, line, counts) in &self.intervals {
            let seconds = end - std::mem::replace(&mut start, *end);
            let by_cycles = counts[CYCLES].zip(machine.mhz).map(|(n, mhz)| n / (mhz * 1e6));
            let Some(busy_s) = counts[TASK_CLOCK].map(|ms| ms / 1e3).or(by_cycles) else {
                let cause = "this interval has no task-clock; record that, or cycles with --mhz";
                return Err((Some(*line), cause.into()));
            };
            let faults_per_s = counts[FAULTS].map(|faults| faults / seconds);
            let events = from_fn(|k| counts[k]);
            readings.push((*end, Reading { busy_cores: busy_s / seconds, faults_per_s, events }));
        }
        let mut steps = self.steps;
        if steps.is_empty() {
            steps.extend(readings.iter().filter_map(|(end, it)| Some((*end, it.events[0]?))));
        }
        if steps.last().is_some_and(|(at, _)| *at < length) {
            steps.push((length, 0.0));
        }
        let so_far = steps.into_iter().scan(0.0, |done, (at, work)| {
            *done += work;
            Some((at, *done))
        });
        Ok(Run { name: self.name, cores, readings, progress: Progress(so_far.collect()) })
    }
}
