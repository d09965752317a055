//! An answer of the service, in the format that `-f` asks for.

use std::fmt::Display;

use anyhow::Result;
use berth_sim::output::guarded;
use comfy_table::presets;
use serde_json::Value;

use crate::output;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
    Csv,
}

struct Part {
    /// None for rows that each hold a field's name and its value.
    header: Option<Vec<String>>,
    rows: Vec<Vec<Value>>,
}

/// JSON and YAML give the document, and CSV the main table. Notes go to standard error.
pub struct View<'a> {
    document: &'a Value,
    parts: Vec<Part>,
    notes: Vec<String>,
}

impl<'a> View<'a> {
    pub fn of(document: &'a Value) -> Self {
        Self { document, parts: Vec::new(), notes: Vec::new() }
    }

    pub fn fields(mut self, fields: impl IntoIterator<Item = (impl Display, Value)>) -> Self {
        let rows = fields.into_iter().map(|(name, value)| vec![name.to_string().into(), value]);
        self.parts.push(Part { header: None, rows: rows.collect() });
        self
    }

    /// The first table is the main one.
    pub fn table(mut self, header: &[&str], rows: impl IntoIterator<Item = Vec<Value>>) -> Self {
        let header = Some(header.iter().map(|name| name.to_string()).collect());
        self.parts.push(Part { header, rows: rows.into_iter().collect() });
        self
    }

    pub fn notes(mut self, notes: impl IntoIterator<Item = impl Display>) -> Self {
        self.notes.extend(notes.into_iter().map(|note| note.to_string()));
        self
    }

    /// Says so, if `answer` gives a reason why rules may not hold.
    pub fn caveat(self, answer: &Value) -> Self {
        let reason = answer["not_enforced"].as_str();
        self.notes(reason.map(|reason| format!("Rules are NOT ENFORCED: {reason}.")))
    }

    pub fn print(self, format: Format) -> Result<()> {
        match format {
            Format::Json => output::json(self.document)?,
            Format::Yaml => {
                let yaml = serde_yaml::to_string(self.document)?;
                output::save_or_print(None, |out| out.write_all(yaml.as_bytes()))?;
            }
            Format::Csv => {
                let main = self.parts.iter().find(|part| part.header.is_some());
                main.or(self.parts.first()).map_or(Ok(()), Part::print_csv)?;
            }
            Format::Table => {
                let filled = self.parts.iter().filter(|part| !part.rows.is_empty());
                let drawn: Vec<String> = filled.map(Part::draw).collect();
                if !drawn.is_empty() {
                    output::line(drawn.join("\n\n"))?;
                }
            }
        }
        self.notes.iter().for_each(|note| output::note(printable(note)));
        Ok(())
    }
}

impl Part {
    fn draw(&self) -> String {
        let cell = |value: &Value| match value {
            Value::Number(number) if number.is_f64() => rounded(number.as_f64().unwrap_or(0.0)),
            _ => {
                Some(printable(&text(value))).filter(|text| !text.is_empty()).unwrap_or("-".into())
            }
        };
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::NOTHING);
        if let Some(header) = &self.header {
            table.set_header(header.iter().map(|name| name.to_uppercase()));
        }
        table.add_rows(self.rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>()));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        table.trim_fmt()
    }

    fn print_csv(&self) -> Result<()> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(self.header.clone().unwrap_or(vec!["field".into(), "value".into()]))?;
        let cell = |value: &Value| match value {
            Value::Number(number) => number.to_string(),
            _ => guarded(&printable(&text(value))).into_owned(),
        };
        self.rows.iter().try_for_each(|row| csv.write_record(row.iter().map(cell)))?;
        let bytes = csv.into_inner()?;
        output::save_or_print(None, |out| out.write_all(&bytes))
    }
}

/// Three decimals, unless that would hide a small number.
fn rounded(number: f64) -> String {
    let shown = if number.abs() < 0.01 { 1e8 } else { 1e3 };
    ((number * shown).round() / shown + 0.0).to_string()
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) if !values.iter().any(Value::is_object) => {
            values.iter().map(text).collect::<Vec<_>>().join(", ")
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key}={}", text(value)));
            fields.collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

/// Spells out what a terminal would obey, or would let reorder the line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Empty for what is not a list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The values at these keys. A dot leads into an object.
pub fn pick(object: &Value, keys: &[&str]) -> Vec<Value> {
    keys.iter().map(|key| key.split('.').fold(object, |value, key| &value[key]).clone()).collect()
}

pub fn rows(list: &Value, keys: &[&str]) -> Vec<Vec<Value>> {
    items(list).iter().map(|item| pick(item, keys)).collect()
}

/// The values at these keys, each with its key.
pub fn keyed<'k>(object: &Value, keys: &[&'k str]) -> Vec<(&'k str, Value)> {
    keys.iter().copied().zip(pick(object, keys)).collect()
}
