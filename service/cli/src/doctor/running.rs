//! Checks of what a running service reports: its hosts, their ratios, and the schedulers that call.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use berth_server::doctor::{Check, Outcome, Survey, pulled, some_of};
use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::Value;

use super::nova::Scheduler;
use crate::client::Client;
use crate::exit::Exit;
use crate::view::{items, text};

const LONGEST_SILENCE: TimeDelta = TimeDelta::days(1);
const LONGEST_LAG: TimeDelta = TimeDelta::minutes(15);

pub struct Service {
    pub status: Value,
    policy: Value,
    /// The policy's keys that match no host.
    unmatched: Vec<String>,
    hosts: Vec<Value>,
    ratios: Value,
    prometheus: Value,
}

fn is_older(time: &Value, limit: TimeDelta) -> bool {
    DateTime::<Utc>::deserialize(time).is_ok_and(|time| Utc::now() - time > limit)
}

fn names<'a>(hosts: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    hosts.into_iter().map(|host| text(&host["name"])).collect()
}

impl Service {
    pub async fn read(client: &Client) -> Result<Self> {
        let status: Value = client.get("/v1/status").await?;
        let in_force = format!("/v1/policy/versions/{}", status["policy_version"]);
        let mut version: Value = client.get(&in_force).await?;
        Ok(Self {
            status,
            policy: version["policy"].take(),
            unmatched: items(&version["unmatched"]).iter().map(text).collect(),
            hosts: items(&client.get::<Value>("/v1/hosts").await?["hosts"]).to_vec(),
            ratios: client.get("/v1/ratios").await?,
            prometheus: match client.get("/v1/prometheus").await {
                Err(error) if Exit::of(&error) == Exit::NotFound => Value::Null,
                answer => answer?,
            },
        })
    }

    pub fn host_count(&self) -> Option<usize> {
        Some(self.hosts.len()).filter(|count| *count > 0)
    }

    pub fn applies_ratios(&self) -> bool {
        let applies = |host: &Value| host["cpu"]["mode"] == "apply";
        self.policy["ratios"]["mode"] == "apply" || items(&self.ratios["hosts"]).iter().any(applies)
    }

    /// `None` if it has never pulled.
    pub fn prometheus(&self) -> Option<Check> {
        self.prometheus["pulled_at"].as_i64()?;
        Some(pulled(match self.prometheus["error"].as_str() {
            Some(error) => Err(anyhow!("{error}")),
            None => Ok(names(items(&self.prometheus["unmatched_hosts"]))),
        }))
    }

    pub fn checks(&self, survey: Option<&Survey>) -> Result<Vec<Check>> {
        let mut checks = vec![self.sync()];
        if self.hosts.is_empty() {
            let fix = "wait for the first read of the cloud";
            checks.push(Outcome::NotChecked.of("racks, levels", "Berth knows no host", fix));
        } else {
            checks.extend([self.racks(), self.levels(survey), self.overwritten()]);
            checks.extend(self.policy_names());
        }
        checks.push(self.calls(survey));
        checks.extend(self.outages());
        for each in items(&self.status["schedulers"]) {
            checks.extend(Scheduler::deserialize(each)?.checks(self.host_count()));
        }
        Ok(checks)
    }

    fn sync(&self) -> Check {
        let (synced, version) = (&self.status["synced_until"], text(&self.status["version"]));
        let fix = "the leader's log says which call fails";
        if self.status["follows_cloud"] == true && synced.is_null() {
            let fix = format!("if it has just started, wait; otherwise {fix}");
            Outcome::Failed.of("service", "it has not yet read the cloud, so it cannot decide", fix)
        } else if self.status["follows_cloud"] == true && is_older(synced, LONGEST_LAG) {
            Outcome::Failed.of(
                "service",
                format!("it last read the cloud at {}", text(synced)),
                fix,
            )
        } else {
            Check::ok("service", format!("Berth {version} and its database answer"))
        }
    }

    fn racks(&self) -> Check {
        let levels = items(&self.policy["hierarchy"]).iter().map(text);
        let gaps = levels.filter(|level| level != "host").filter_map(|level| {
            let bare = self.hosts.iter().filter(|host| items(&host["domains"][&level]).is_empty());
            let bare = names(bare);
            (!bare.is_empty()).then(|| format!("no {level} for {}", some_of(&bare)))
        });
        let gaps: Vec<String> = gaps.collect();
        if gaps.is_empty() {
            return Check::ok("racks", "every host has a place at every level");
        }
        let fix = "run `openstack aggregate create --property berth:rack=R R`, then `openstack \
                   aggregate add host R HOST`; likewise for other levels";
        // Only a rule at that level makes such a host unusable.
        Outcome::failed_if(self.status["unlabelled_hosts"] != 0).of("racks", gaps.join("; "), fix)
    }

    fn levels(&self, survey: Option<&Survey>) -> Check {
        let Some(survey) = survey else {
            let fix = "give the cloud's credentials";
            return Outcome::NotChecked.of("levels", "the flavors could not be read", fix);
        };
        // Where Berth writes the ratio, it makes room for a level once that level is in use.
        let standings = items(&self.ratios["hosts"]).iter();
        let managed = standings.filter(|host| host["cpu"]["mode"] == "apply");
        let managed = managed.filter(|_| self.ratios["guarded"] == true);
        let bounds: HashMap<&Value, Option<f64>> =
            managed.map(|host| (&host["uuid"], host["cpu"]["max"].as_f64())).collect();
        let reach =
            |host: &Value| bounds.get(&host["uuid"]).copied().unwrap_or(host["cpu_ratio"].as_f64());
        let reaches: Vec<f64> = self.hosts.iter().filter_map(reach).collect();
        let capped = survey.levels.iter().filter_map(|(flavor, level)| {
            let hosts = reaches.iter().filter(|reach| *reach < level).count();
            (hosts > 0).then(|| format!("{flavor} (level {level}, on {hosts} hosts)"))
        });
        let capped: Vec<String> = capped.collect();
        if capped.is_empty() {
            return Check::ok("levels", "no flavor's level is above a host's ratio");
        }
        let found = format!("Placement's ratio stops short of {}", some_of(&capped));
        let fix = "enforce, run `berth policy set ratios.mode apply`, and keep `ratios.cpu.max` at \
                   or above the level";
        Outcome::Warning.of("levels", found, fix)
    }

    fn overwritten(&self) -> Check {
        let overwritten = items(&self.ratios["hosts"]).iter().flat_map(|host| {
            ["cpu", "ram"].into_iter().filter_map(move |resource| {
                let option = host[resource]["overwritten"]["remove_option"].as_str()?;
                Some(format!("{option} on {}", text(&host["name"])))
            })
        });
        let overwritten: Vec<String> = overwritten.collect();
        if overwritten.is_empty() {
            return Check::ok("fixed ratios", "no ratio of Berth's has been overwritten");
        }
        let found = format!("Berth's ratio was overwritten: {}", some_of(&overwritten));
        let fix = "remove the option from that host's nova.conf, restart nova-compute, and run \
                   `berth ratios resume`";
        Outcome::Failed.of("fixed ratios", found, fix)
    }

    fn policy_names(&self) -> Option<Check> {
        let found = format!("these match no host: {}", some_of(&self.unmatched));
        let fix = "correct or remove them with `berth policy set`";
        (!self.unmatched.is_empty()).then(|| Outcome::Warning.of("policy", found, fix))
    }

    fn outages(&self) -> Option<Check> {
        let schedulers = items(&self.status["schedulers"]).iter();
        let passing = names(
            schedulers
                .filter(|each| each["on_outage"] == "pass" && each["enforcement"] != "shadow"),
        );
        let found = format!("while Berth is down, {} can break any rule", some_of(&passing));
        let fix = "set `[berth] on_outage = refuse`";
        (!passing.is_empty() && self.status["rules"] != 0)
            .then(|| Outcome::Warning.of("outages", found, fix))
    }

    fn calls(&self, survey: Option<&Survey>) -> Check {
        let (check, schedulers) = ("scheduler calls", items(&self.status["schedulers"]));
        // Only Nova knows of a scheduler that has no shim, or whose shim is off.
        let callers = names(schedulers);
        let running = survey.into_iter().flat_map(|survey| &survey.schedulers);
        let silent: Vec<_> = running
            .filter(|host| !callers.iter().any(|name| name.eq_ignore_ascii_case(host)))
            .collect();
        let has_rules = self.status["rules"] != 0;
        let fix = "boot a VM; if no call comes, check `[berth] urls` and nova-scheduler's log";
        if schedulers.is_empty() {
            let serious = has_rules && !self.status["not_enforced"].is_null();
            Outcome::failed_if(serious).of(check, "none has called, so no rule is enforced", fix)
        } else if schedulers.iter().all(|each| is_older(&each["last_call"], LONGEST_SILENCE)) {
            Outcome::Warning.of(check, "none has called for over a day", fix)
        } else if !silent.is_empty() {
            let found = format!(
                "nova-scheduler runs on {} and has not called, so boots there may break any rule",
                some_of(&silent)
            );
            let fix = "boot a few VMs; if it stays silent, check its nova.conf with --nova-conf";
            Outcome::Warning.of(check, found, fix)
        } else if let Some(why) = self.status["not_enforced"].as_str() {
            let fix = "once you agree with `berth shadow`, set `[berth] mode = enforce`";
            Outcome::Warning.of(check, format!("rules are not enforced: {why}"), fix)
        } else {
            Check::ok(check, format!("enforced by {}", some_of(&callers)))
        }
    }
}
