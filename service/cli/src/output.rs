//! Results on standard output, as a table or as JSON, and progress on standard error.

use std::io::{self, Write};
use std::path::Path;

use berth_sim::report::Table;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// Writes to the file, or to standard output if there is none. There, a reader that leaves early,
/// as `head` does, is no error.
pub fn save_or_print(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    match path {
        Some(path) => Ok(berth_sim::output::save(path, write)?),
        None => match write(&mut io::stdout().lock()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => Ok(outcome?),
        },
    }
}

pub fn line(text: impl std::fmt::Display) -> anyhow::Result<()> {
    save_or_print(None, |out| writeln!(out, "{text}"))
}

/// On standard error. Unlike `eprintln!`, it does not panic if the reader has left.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn table(table: &Table) -> anyhow::Result<()> {
    let mut drawn = comfy_table::Table::new();
    drawn.load_preset(presets::NOTHING).set_header(&table.header).add_rows(&table.rows);
    for column in drawn.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    line(drawn.trim_fmt())
}

/// All of `study` as JSON, or else its summary over its table.
pub fn study(
    as_json: bool,
    study: &impl Serialize,
    summary: String,
    figures: &Table,
) -> anyhow::Result<()> {
    if as_json {
        return json(study);
    }
    line(format_args!("{summary}\n"))?;
    table(figures)
}

pub fn rows<R: Serialize>(
    as_json: bool,
    rows: &[R],
    tabulate: fn(&[R]) -> Table,
) -> anyhow::Result<()> {
    if as_json { json(&rows) } else { table(&tabulate(rows)) }
}

/// A bar of `steps` that shows only on a terminal, and goes when it is dropped.
pub fn progress(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed} {wide_msg}");
    let style = style.expect("the template is fixed");
    ProgressBar::new(steps).with_style(style).with_finish(ProgressFinish::AndClear)
}
