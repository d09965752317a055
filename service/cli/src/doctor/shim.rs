//! Checks of `[berth]` in nova.conf.

use anyhow::Result;
use berth_server::doctor::{Check, Outcome, some_of};
use berth_sim::input::oslo::Conf;
use reqwest::Url;
use uuid::Uuid;

use super::nova::{FILTER, SECTION, number};

const CHECK: &str = "shim (nova.conf)";
const OPTIONS: [&str; 11] = [
    "urls",
    "token",
    "token_file",
    "ca_file",
    "deadline",
    "mode",
    "enforce_projects",
    "ask_first",
    "on_outage",
    "state_dir",
    "sync_interval",
];
const BOOLEANS: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "1", "0"];
const SHORTEST_DEADLINE_S: f64 = 0.1;

struct Shim {
    mode: String,
    on_outage: String,
    enforce_projects: Vec<String>,
}

impl Shim {
    fn read(conf: &Conf) -> Result<Self> {
        Ok(Self {
            mode: conf.get("berth", "mode")?.unwrap_or("enforce".into()),
            on_outage: conf.get("berth", "on_outage")?.unwrap_or("refuse".into()),
            enforce_projects: conf.list("berth", "enforce_projects")?.unwrap_or_default(),
        })
    }

    fn refuses_in_an_outage(&self) -> bool {
        let enforces_some = self.mode == "shadow" && !self.enforce_projects.is_empty();
        (self.mode == "enforce" || enforces_some) && self.on_outage != "pass"
    }
}

/// Whether any boots fail while Berth is down.
pub fn depends_on_berth(conf: &Conf) -> Result<bool> {
    let filters = conf.list(SECTION, "enabled_filters")?.unwrap_or_default();
    Ok(filters.iter().any(|name| name == FILTER) && Shim::read(conf)?.refuses_in_an_outage())
}

pub fn checks(conf: &Conf) -> Result<Vec<Check>> {
    let shim = Shim::read(conf)?;
    let Shim { mode, on_outage, enforce_projects } = &shim;
    let mut checks = Vec::new();
    let mut fail = |found: &str, fix: &str| checks.push(Outcome::Failed.of(CHECK, found, fix));

    // Nova ignores them, and a mistyped `mode = shadow` then enforces.
    for name in conf.names("berth").into_iter().filter(|name| !OPTIONS.contains(name)) {
        // A line that lost its `=` can have a secret in its name.
        let word = name.split(' ').next().filter(|word| word.len() <= 24).unwrap_or("...");
        let fix = format!("use only: {}", OPTIONS.join(", "));
        fail(&format!("`{word}` is not an option, and Nova ignores it"), &fix);
    }
    if !["enforce", "shadow", "off"].contains(&mode.as_str()) {
        fail(&format!("`{mode}` is not a mode"), "set `[berth] mode` to enforce, shadow or off");
    }
    if !["refuse", "open_pool", "pass"].contains(&on_outage.as_str()) {
        let fix = "set `[berth] on_outage` to refuse, open_pool or pass";
        fail(&format!("`on_outage` is `{on_outage}`"), fix);
    }
    if mode != "off" && !["token", "token_file"].iter().any(|name| conf.is_set("berth", name)) {
        let fix = "run `berth tokens create nova --scope scheduler --out FILE`, and set \
                   `[berth] token_file`";
        fail("it has no token", fix);
    }
    let urls = conf.list("berth", "urls")?;
    let is_url = |text: &String| {
        let has_scheme = ["http://", "https://"].iter().any(|start| text.starts_with(start));
        has_scheme && !text.contains(char::is_whitespace) && Url::parse(text).is_ok()
    };
    if urls.as_ref().is_some_and(|urls| urls.is_empty() || !urls.iter().all(is_url)) {
        let fix = "list each replica as https://HOST:PORT, with commas between them";
        fail("`urls` is not a list of addresses", fix);
    }
    let deadline: Option<f64> = number("deadline", conf.get("berth", "deadline")?)?;
    if deadline.is_some_and(|seconds| seconds < SHORTEST_DEADLINE_S) {
        fail("`deadline` is too short", "give it in seconds, from 0.1");
    }
    if conf.get("berth", "ask_first")?.is_some_and(|it| !BOOLEANS.contains(&&*it.to_lowercase())) {
        fail("`ask_first` is neither on nor off", "set it to true or false");
    }

    // Keystone makes only uuids, but a cloud may have brought other ids from elsewhere.
    let names: Vec<_> = enforce_projects.iter().filter(|id| Uuid::try_parse(id).is_err()).collect();
    if !names.is_empty() {
        let found = format!("`enforce_projects` ignores names, and has: {}", some_of(&names));
        let fix = "list the ids from `openstack project list`, with commas between them";
        checks.push(Outcome::Warning.of(CHECK, found, fix));
    }
    if mode == "off" {
        let fix = "set `[berth] mode = shadow`";
        checks.push(Outcome::Warning.of(CHECK, "it is off, and never calls", fix));
    }
    if checks.is_empty() {
        checks.push(Check::ok(CHECK, format!("mode is {mode}, and on_outage is {on_outage}")));
    }
    if shim.refuses_in_an_outage() && urls.is_none_or(|urls| urls.len() == 1) {
        let found = "the shim knows one address, and boots fail while that is down";
        let fix = "unless that is a load balancer, list a second replica in `[berth] urls`";
        checks.push(Outcome::Warning.of("replicas (nova.conf)", found, fix));
    }
    Ok(checks)
}
