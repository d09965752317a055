//! Indices, models and predictions from files. Only `--apply` needs a service.

use std::path::PathBuf;

use anyhow::Result;
use berth_engine::interference::slowdown::Neighbour;
use berth_engine::interference::{IndexModel, Reading, cfa};
use berth_sim::input::read_json;
use berth_sim::interference::corun::{self, Fitted};
use berth_sim::output::check_outputs;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Options, Runs, SERIES_HEADER, Session, choose, live, series_rows};
use crate::exit::Exit;
use crate::output::save_or_print;
use crate::view::{Format, View, keyed};

const VARIABLES: [&str; 8] = [
    "cache references",
    "branches",
    "LLC loads",
    "LLC stores",
    "cache miss rate",
    "branch miss rate",
    "LLC load miss rate",
    "LLC store miss rate",
];

#[derive(clap::Args)]
struct IndexFile {
    /// What `learn --out` saved [default: the paper's weights]
    #[arg(long = "indices", value_name = "FILE")]
    index_file: Option<PathBuf>,
}

impl IndexFile {
    fn read(&self) -> Result<IndexModel> {
        let Some(file) = &self.index_file else { return Ok(IndexModel::default()) };
        let model = read_json(file, 1 << 20, "what `berth interference learn --out` saves");
        model.map_err(|error| Exit::Invalid.with(error).into())
    }
}

#[derive(clap::Args)]
pub struct IndicesArgs {
    #[command(flatten)]
    runs: Runs,
    /// Which run, if there are several
    #[arg(long)]
    run: Option<String>,
    #[command(flatten)]
    indices: IndexFile,
}

pub fn indices(args: IndicesArgs, format: Format) -> Result<()> {
    let series = choose(&args.runs.read()?, args.run.as_deref())?.series(&args.indices.read()?);
    let lacks = series.mean().misses.is_none() || series.mean().hierarchy.is_none();
    let note = lacks.then_some("An index is left out where its hardware counters are missing.");
    View::of(&json!(series)).table(&SERIES_HEADER, series_rows(&series)).notes(note).print(format)
}

#[derive(clap::Args)]
pub struct LearnArgs {
    #[command(flatten)]
    runs: Runs,
    /// Keep the paper's means and weights, and learn only the distributions
    #[arg(long)]
    published_weights: bool,
    /// Save the result, for --indices
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Put the result in the service's policy
    #[arg(long)]
    apply: bool,
}

pub async fn learn(args: LearnArgs, options: Options) -> Result<()> {
    check_outputs(&args.runs.files, &[&args.out])?;
    let (runs, format) = (args.runs.read()?, options.format);
    let alone = runs.iter().filter(|run| !run.name.contains('+'));
    let readings: Vec<Reading> = alone.flat_map(|run| &run.readings).map(|(_, it)| *it).collect();
    Exit::Invalid.unless(readings.len() > 1, "it needs two or more intervals of runs alone")?;
    let rows: Vec<_> = readings.iter().filter_map(Reading::complete).collect();
    let (fit, mut notes) = match (!args.published_weights).then(|| cfa::fit(&rows)).transpose() {
        Ok(fit) => (fit, Vec::new()),
        Err(why) => {
            (None, vec![format!("The paper's weights stay. No factors were fitted: {why}.")])
        }
    };
    let model = json!(IndexModel::learn(&readings, fit.as_ref()));
    if args.out.is_some() {
        save_or_print(args.out.as_deref(), |out| writeln!(out, "{model:#}"))?;
    }
    if args.apply {
        apply(&Session::open(options).await?, json!({ "indices": model })).await?;
        notes.push(
            "Stored profiles and models keep the earlier indices: fit and set them again.".into(),
        );
    }
    if fit.as_ref().is_some_and(|fit| fit.rmsea > 0.1) {
        notes
            .push("With an RMSEA above 0.1, two independent factors fit these data poorly.".into());
    }
    let answer = json!({"intervals": readings.len(), "indices": model, "cfa": fit});
    let row = |(v, name): (usize, &&str)| {
        let columns = [
            &model["means"],
            &model["weights"],
            &answer["cfa"]["loadings"],
            &answer["cfa"]["residual_variances"],
        ];
        [json!(name)].into_iter().chain(columns.map(|column| column[v].clone())).collect()
    };
    View::of(&answer)
        .fields(keyed(&answer, &["intervals", "cfa.samples", "cfa.chi_square", "cfa.rmsea"]))
        .table(
            &["variable", "mean", "weight", "loading", "residual_variance"],
            VARIABLES.iter().enumerate().map(row),
        )
        .notes(notes)
        .print(format)
}

async fn apply(session: &Session, keys: Value) -> Result<Value> {
    let patch = json!({ "interference": keys });
    session.client.call(Method::PATCH, "/v1/policy", Some(&patch)).await
}

#[derive(clap::Args)]
pub struct FitArgs {
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    indices: IndexFile,
    /// Fit on the service's indices, and put the single model in its policy
    #[arg(long, conflicts_with = "index_file")]
    apply: bool,
}

pub async fn fit(args: FitArgs, options: Options) -> Result<()> {
    let (runs, format) = (args.runs.read()?, options.format);
    let session = if args.apply { Some(Session::open(options).await?) } else { None };
    let indices = match &session {
        Some(session) => live::index_model(session).await?,
        None => args.indices.read()?,
    };
    let models = corun::fit(&runs, &indices).map_err(|why| Exit::Invalid.with(why))?;
    if let Some(session) = &session {
        apply(session, json!({"slowdown": models.single.model})).await?;
    }
    let row = |(name, Fitted { model, intervals, errors, held_out }): (&str, &Fitted)| {
        let [own, neighbour] = [model.own, model.neighbour]
            .map(|list| json!(list.map(|value| format!("{value:.2}")).join(" ")));
        let figures =
            [errors.mean_error, errors.mean_squared_error, errors.accuracy].map(Value::from);
        let held_out = json!(held_out.map(|errors| errors.accuracy));
        let model = [json!(name), json!(intervals), json!(model.intercept), own, neighbour];
        [&model[..], &figures, &[held_out]].concat()
    };
    let each = models.applications.iter().map(|(name, fitted)| (name.as_str(), fitted));
    let header =
        ["model", "intervals", "intercept", "own", "neighbour", "me", "mse", "acc", "held_out_acc"];
    View::of(&json!(models))
        .table(&header, each.chain([("(single)", &models.single)]).map(row))
        .notes((models.single.model.neighbour == [0.0; 4]).then_some(
            "The single model blames no slowdown on the neighbour, so it can rank no host. Add runs \
             beside both a quiet and a noisy one.",
        ))
        .print(format)
}

#[derive(clap::Args)]
pub struct PredictArgs {
    /// The run to predict
    application: String,
    /// The run beside it
    neighbour: String,
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    indices: IndexFile,
    /// The neighbour starts again whenever it ends
    #[arg(long)]
    repeats: bool,
    /// The longest that the start may wait [default: the application's time alone]
    #[arg(long, value_name = "SECONDS")]
    longest_delay: Option<u32>,
}

pub fn predict(args: PredictArgs, format: Format) -> Result<()> {
    let (runs, indices) = (args.runs.read()?, args.indices.read()?);
    let own = choose(&runs, Some(&args.application))?.series(&indices);
    let series = &choose(&runs, Some(&args.neighbour))?.series(&indices);
    let models = corun::fit(&runs, &indices).map_err(|why| Exit::Invalid.with(why))?;
    let fitted = models.applications.get(&args.application);
    let Fitted { model, held_out, .. } = fitted.unwrap_or(&models.single);
    let neighbour = Neighbour { series, head_start_s: 0.0, repeats: args.repeats };
    let longest_s = args.longest_delay.map_or(own.duration_s(), f64::from);
    let (delay_s, delayed_s) = model.best_delay(&own, neighbour, longest_s);
    let fields = [
        ("model", json!(if fitted.is_some() { "its own" } else { "single" })),
        ("held_out_accuracy", json!(held_out.map(|errors| errors.accuracy))),
        ("alone_s", json!(own.duration_s())),
        ("run_time_s", json!(model.run_time_s(&own, neighbour))),
        ("best_delay_s", json!(delay_s)),
        ("run_time_after_delay_s", json!(delayed_s)),
    ];
    View::of(&fields.iter().cloned().collect()).fields(fields).print(format)
}
