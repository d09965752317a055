//! Trace replay, workload generation and studies, all driving the service's own engine.

pub mod evacuate;
pub mod input;
pub mod interference;
pub mod neighbours;
pub mod output;
pub mod overcommit;
pub mod pack;
pub mod report;
pub mod trace;
pub mod workload;

pub const DAY_S: i64 = 86_400;

/// A name or an id that a study makes up.
fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: impl ToString) -> T {
    text.to_string().parse().expect("words and numbers are names")
}

/// Padded, so that the engine's order of names is the order of their numbers.
fn padded(number: impl std::fmt::Display) -> berth_engine::ids::Name {
    name(format_args!("{number:06}"))
}
