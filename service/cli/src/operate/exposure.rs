//! `berth exposure`, of the live cloud or of a table of labels.

use std::path::PathBuf;

use anyhow::{Context, Result};
use berth_engine::exposure::{Encoding, ExposurePolicy, Measure};
use berth_engine::ids::Name;
use berth_sim::input::quoted;
use berth_sim::neighbours::read_labels;
use serde_json::Value;

use super::{Options, Session};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{Format, View, items, keyed, rows, text};

#[derive(clap::Args)]
pub struct Args {
    /// Measure this table, host,<label>,..., and not the cloud. An empty cell is a missing value
    #[arg(long, value_name = "CSV")]
    labels: Option<PathBuf>,
    /// Hosts no further apart than this are alike
    #[arg(long, default_value_t = Measure::default().threshold)]
    threshold: f64,
    /// ordinal puts a label's values 1 apart on a line; one-hot gives each a dimension
    #[arg(long, default_value = "ordinal", value_parser = ["ordinal", "one-hot"])]
    encoding: String,
    /// The score to get under
    #[arg(long, default_value_t = Measure::default().target)]
    target: f64,
    /// What hiding a label of the table costs, if not 1. The cloud's are the policy's exposure.costs
    #[arg(long, value_name = "LABEL=COST", requires = "labels", value_parser = cost)]
    cost: Vec<(Name, f64)>,
    /// The same as -f json
    #[arg(long)]
    json: bool,
}

fn cost(text: &str) -> Result<(Name, f64), &'static str> {
    let parts = text.rsplit_once('=');
    let cost = parts.and_then(|(label, cost)| label.parse().ok().zip(cost.parse().ok()));
    cost.ok_or("write a label, `=` and a number")
}

pub async fn run(options: Options, args: Args) -> Result<()> {
    let format = if args.json { Format::Json } else { options.format };
    let found = match &args.labels {
        Some(file) => {
            of_table(file, &args).context(Exit::Invalid.with("cannot measure the table"))?
        }
        None => {
            let how = [
                ("threshold", Some(args.threshold.to_string())),
                ("encoding", Some(args.encoding)),
                ("target", Some(args.target.to_string())),
            ];
            Session::open(options).await?.get(&path(&["exposure"], &how)?).await?
        }
    };
    let mut fields =
        keyed(&found, &["heteroscore", "after_hiding", "hosts", "threshold", "encoding"]);
    // The usual three decimals would show a large cloud's score as 1.
    for (_, score) in &mut fields[..2] {
        *score = format!("{:.6}", score.as_f64().unwrap_or(0.0)).into();
    }
    fields.retain(|(name, _)| *name != "after_hiding" || args.labels.is_none());
    let needs_hiding = !items(&found["hide"]["labels"]).is_empty();
    let advice = match needs_hiding {
        true => format!(
            "{}, for {:.3}",
            text(&found["hide"]["labels"]),
            found["hide"]["heteroscore"].as_f64().unwrap_or(0.0)
        ),
        false => "nothing".into(),
    };
    let to_hide = format!("to hide, to get under {}", found["target"]);
    fields.push((&to_hide, advice.into()));
    let keys = ["label", "values", "hosts", "share", "hidden"];
    let keys = &keys[..keys.len() - usize::from(args.labels.is_some())];
    let sampled = "The score is from a sample of pairs, and good to about 0.001.";
    let greedy = "Not every set of labels was tried, so a cheaper one may exist.";
    View::of(&found)
        .fields(fields)
        .table(keys, rows(&found["labels"], keys))
        .notes((found["exact"] == false).then_some(sampled))
        .notes((found["hide"]["cheapest"] == false).then_some(greedy))
        .print(format)
}

fn of_table(file: &std::path::Path, args: &Args) -> Result<Value> {
    let table = read_labels(file)?;
    let policy =
        ExposurePolicy { costs: args.cost.iter().cloned().collect(), ..Default::default() };
    policy.validate()?;
    if let Some(label) = policy.costs.keys().find(|label| table.labels().all(|own| own != *label)) {
        anyhow::bail!("--cost: no host has the label {}", quoted(label.as_str()));
    }
    let encoding: Encoding = serde_json::from_value(args.encoding.as_str().into())?;
    let measure = Measure { threshold: args.threshold, encoding, target: args.target };
    Ok(serde_json::to_value(table.exposure(measure, &policy)?)?)
}
