//! A table of hosts' labels: `host,<label>,…`.

use std::borrow::Cow;
use std::path::Path;

use berth_engine::exposure::LabelTable;
use berth_engine::ids::Name;
use foldhash::HashMap;

use crate::input::{Column, Field, InputError, Seen, Source, Table, quoted};
use crate::pack::MOST_HOSTS;

const HOST: Column = Column::required("host", &["hostname", "hypervisor_hostname", "node", "name"]);
const MOST_CELLS: usize = 20_000_000;

/// One label's values. Each is kept once, as most repeat.
struct Values {
    label: Name,
    field: Field,
    numbers: HashMap<String, u32>,
    /// Each value, by its text in lower case and with no full stop after it.
    spellings: HashMap<String, String>,
    cells: Vec<Option<u32>>,
}

impl Values {
    fn new(label: Name, field: Field) -> Self {
        let (numbers, spellings) = (HashMap::default(), HashMap::default());
        Self { label, field, numbers, spellings, cells: Vec::new() }
    }

    /// A number comes out plain, however the file writes it, so that it sorts by its size.
    fn value<'a>(&self, table: &'a Table) -> Result<Option<Cow<'a, str>>, InputError> {
        // `none` is a fair value of `gpu`, and no unknown one.
        let none = table.text(self.field)?.filter(|text| text.eq_ignore_ascii_case("none"));
        let Some(text) = table.known(self.field)?.or(none) else { return Ok(None) };
        let is_figures =
            text.chars().all(|c| c.is_numeric() || c.is_whitespace() || ".,'".contains(c));
        if !is_figures || text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Some(text.into()));
        }
        match table.number(self.field, 0.0..=f64::MAX) {
            Ok(number) => Ok(number.map(|number| number.to_string().into())),
            // A version, such as 8.2.1.
            Err(_) if text.matches('.').count() > 1 => Ok(Some(text.into())),
            Err(error) => Err(error),
        }
    }

    fn read(&mut self, table: &Table) -> Result<(), InputError> {
        let Some(value) = self.value(table)? else {
            self.cells.push(None);
            return Ok(());
        };
        if !self.numbers.contains_key(&*value) {
            if let Err(cause) = value.parse::<Name>() {
                return Err(table.bad(self.field, cause));
            }
            let plain = value.trim_end_matches('.').to_lowercase();
            if let Some(other) = self.spellings.insert(plain, value.to_string()) {
                let cause = format!("an earlier row has {}; spell them alike", quoted(&other));
                return Err(table.bad(self.field, cause));
            }
            let next = self.numbers.len() as u32;
            self.numbers.insert(value.to_string(), next);
        }
        self.cells.push(Some(self.numbers[&*value]));
        Ok(())
    }
}

pub fn read_labels(path: &Path) -> Result<LabelTable, InputError> {
    let (mut table, [host]) = Table::new(Source::open(path)?, [HOST])?;
    let mut columns: Vec<Values> = Vec::new();
    for (heading, field) in table.headings().filter(|(_, field)| *field != host) {
        let fault = |cause: &dyn std::fmt::Display| {
            table.error(format!("the label {} {cause}", quoted(heading)))
        };
        let label: Name = heading.parse().map_err(|cause| fault(&cause))?;
        if columns.iter().any(|column| column.label == label) {
            return Err(fault(&"heads two columns"));
        } else if columns.len() == LabelTable::MOST_LABELS {
            return Err(fault(&format_args!("is past the limit of {}", LabelTable::MOST_LABELS)));
        }
        columns.push(Values::new(label, field));
    }
    let mut hosts = Seen::default();
    while table.next_row()? {
        let name: Name = table.need(host, Table::parsed)?;
        table.once("host", &name, &mut hosts)?;
        if hosts.len() > MOST_HOSTS || hosts.len() * columns.len() > MOST_CELLS {
            return Err(table
                .error(format!("a table has {MOST_HOSTS} hosts and {MOST_CELLS} cells at most")));
        }
        if !name.as_str().chars().any(char::is_alphanumeric) {
            return Err(table.bad(host, "not a host's name"));
        }
        columns.iter_mut().try_for_each(|column| column.read(&table))?;
    }
    if hosts.is_empty() {
        return Err(table.error_at(None, "has no hosts"));
    }
    let mut labels = LabelTable::new(hosts.len());
    for Values { label, numbers, cells, .. } in columns {
        let mut texts = vec![""; numbers.len()];
        numbers.iter().for_each(|(text, number)| texts[*number as usize] = text);
        let values = cells.iter().map(|cell| cell.map(|number| texts[number as usize]));
        labels.add(label, values).map_err(|cause| table.error_at(None, cause))?;
    }
    Ok(labels)
}
