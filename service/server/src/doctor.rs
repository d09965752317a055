//! The checks of `berth doctor` that need no running service: the settings, the database, the
//! cloud and Prometheus. They only read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_engine::host::Host;
use berth_engine::size::{Cores, Mib};
use reqwest::StatusCode;
use serde::Serialize;
use sqlx::ConnectOptions;

use crate::cloud::{Cloud, Login, MICROVERSIONS};
use crate::prometheus::Puller;
use crate::settings::Settings;
use crate::{clock, flavor, private_postgres, tls};

const LONGEST_CONNECT: Duration = Duration::from_secs(15);
const OLDEST_POSTGRES: i32 = 14;
const MOST_LISTED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// Berth works, but less well than it could.
    Warning,
    Failed,
    NotChecked,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub check: String,
    pub outcome: Outcome,
    pub found: String,
    pub fix: Option<String>,
}

impl Outcome {
    /// A check with this outcome, and what to do about it.
    pub fn of(self, check: impl Display, found: impl Display, fix: impl Display) -> Check {
        Check { outcome: self, fix: Some(fix.to_string()), ..Check::ok(check, found) }
    }

    pub fn failed_if(is_serious: bool) -> Self {
        if is_serious { Self::Failed } else { Self::Warning }
    }
}

impl Check {
    pub fn ok(check: impl Display, found: impl Display) -> Self {
        Self { check: check.to_string(), outcome: Outcome::Ok, found: found.to_string(), fix: None }
    }

    fn of(check: &str, outcome: Result<String>, fix: &str) -> Self {
        match outcome {
            Ok(found) => Self::ok(check, found),
            Err(error) => Outcome::Failed.of(check, format_args!("{error:#}"), fix),
        }
    }
}

/// The first few, and how many more there are.
pub fn some_of(items: &[impl Display]) -> String {
    let listed: Vec<String> = items.iter().take(MOST_LISTED).map(ToString::to_string).collect();
    match items.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

pub fn listener(settings: &Settings) -> Check {
    let listen = settings.listen;
    match &settings.tls {
        Some(files) => {
            let found = tls::acceptor(files).map(|_| format!("{listen}, with TLS"));
            Check::of("listener", found, "give `[tls]` a PEM certificate and its key")
        }
        None if listen.ip().is_loopback() => Check::ok("listener", format!("{listen}, loopback")),
        None => Outcome::failed_if(!settings.allow_plain_http).of(
            "listener",
            format!("tokens would reach {listen} in the clear"),
            "set `[tls]` in the config file",
        ),
    }
}

pub async fn database(settings: &Settings) -> Check {
    let Some(url) = &settings.database_url else {
        let found = private_postgres::find("initdb", None);
        let found = found.map(|path| format!("a private cluster, made by {}", path.display()));
        return Check::of("database", found, "install Postgres, or set DATABASE_URL");
    };
    let fix = "set DATABASE_URL to a Postgres primary, and to a user who owns the database";
    Check::of("database", examine_database(url).await, fix)
}

async fn examine_database(url: &str) -> Result<String> {
    let options = crate::store::options(url)?;
    let connection = tokio::time::timeout(LONGEST_CONNECT, options.connect()).await;
    let mut connection = connection.context("connecting timed out")??;
    let query = "SELECT current_setting('server_version_num')::int / 10000,
                        current_setting('transaction_read_only')::bool,
                        coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)";
    let (version, read_only, may_create): (i32, bool, bool) =
        sqlx::query_as(query).fetch_one(&mut connection).await?;
    ensure!(version >= OLDEST_POSTGRES, "Postgres {version} is older than {OLDEST_POSTGRES}");
    ensure!(!read_only, "the server is a standby, or the database is read-only");
    ensure!(may_create, "the user may not create tables");
    Ok(format!("Postgres {version}, a primary where the user may create tables"))
}

/// What other checks need of the cloud.
pub struct Survey {
    pub hosts: Vec<Arc<Host>>,
    /// By flavor name.
    pub levels: BTreeMap<String, f64>,
    /// The hosts on which nova-scheduler is up.
    pub schedulers: BTreeSet<String>,
}

pub async fn cloud(login: Login, settings: &Settings, checks: &mut Vec<Check>) -> Option<Survey> {
    let log_in = async {
        let cloud = Cloud::new(login, &settings.cloud)?;
        let token = cloud.validate_token(&cloud.token().await?).await?;
        anyhow::Ok((cloud, token.context("Keystone does not know the token that it gave")?))
    };
    let (cloud, token) = match log_in.await {
        Ok(logged_in) => logged_in,
        Err(error) => {
            let fix = "correct the entry in clouds.yaml, or the OS_* variables";
            checks.push(Check::of("credentials", Err(error), fix));
            return None;
        }
    };
    let user = &token.user.name;
    checks.push(Check::ok("credentials", format!("logged in as {user}")));
    let roles: Vec<&str> = token.roles.iter().map(|role| role.name.as_str()).collect();
    let found = async {
        let reads = cloud.try_reads().await?;
        let found = [roles_suffice(&reads, user, &roles), microversions(&reads)];
        let may_read = found.iter().all(|check| check.outcome == Outcome::Ok);
        checks.extend(found);
        if may_read { survey(&cloud, checks).await.map(Some) } else { Ok(None) }
    };
    let found: Result<Option<Survey>> = found.await;
    found.unwrap_or_else(|error| {
        let fix = "check that service, and `region_name` and `interface` in clouds.yaml";
        checks.push(Check::of("endpoints", Err(error), fix));
        None
    })
}

fn calls(reads: &[(String, StatusCode)], wanted: impl Fn(StatusCode) -> bool) -> Vec<String> {
    let reads = reads.iter().filter(|(_, status)| wanted(*status));
    reads.map(|(call, status)| format!("{call} ({})", status.as_u16())).collect()
}

fn is_denial(status: StatusCode) -> bool {
    [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status)
}

/// Judged by what the services allow, since a cloud's policy can give those rights to any role.
fn roles_suffice(reads: &[(String, StatusCode)], user: &str, roles: &[&str]) -> Check {
    let (denied, roles) = (calls(reads, is_denial), roles.join(", "));
    if denied.is_empty() {
        return Check::ok("roles", format!("no read is denied to {roles}"));
    }
    let found = format!("with {roles}, these are denied: {}", some_of(&denied));
    let fix = format!("run `openstack role add --user {user} --project PROJECT admin`");
    Outcome::Failed.of("roles", found, fix)
}

fn microversions(reads: &[(String, StatusCode)]) -> Check {
    let too_old = calls(reads, |status| status == StatusCode::NOT_ACCEPTABLE);
    let broken = calls(reads, |status| !status.is_success() && !is_denial(status));
    if !too_old.is_empty() {
        let found = format!("Berth needs {MICROVERSIONS}; refused by {}", some_of(&too_old));
        Outcome::Failed.of("microversions", found, "upgrade Nova and Placement to Yoga or later")
    } else if !broken.is_empty() {
        let found = format!("no usable answer from {}", some_of(&broken));
        Outcome::Failed.of(
            "microversions",
            found,
            "check those services, and their catalog entries",
        )
    } else {
        Check::ok("microversions", MICROVERSIONS)
    }
}

async fn survey(cloud: &Cloud, checks: &mut Vec<Check>) -> Result<Survey> {
    let hypervisors = cloud.hypervisors().await?.into_iter();
    let services: BTreeMap<_, _> = hypervisors.map(|each| (each.id, each.service.host)).collect();
    let hosts = cloud.providers().await?.into_iter().filter_map(|provider| {
        let service = services.get(&provider.uuid)?.parse().ok()?;
        Some(Arc::new(Host {
            service,
            ..Host::new(provider.uuid, provider.name, Cores(0), Mib(0))
        }))
    });
    let (hosts, mut levels, mut unreadable) = (hosts.collect(), BTreeMap::new(), Vec::new());
    for each in cloud.flavors().await? {
        match flavor::cpu_levels(&each.extra_specs) {
            Ok(sold) => levels.extend(sold.map(|it| (each.name, it.level_of(u32::MAX).into()))),
            Err(_) => unreadable.push(each.name),
        }
    }
    if !unreadable.is_empty() {
        let found = format!("boots of {} fail: the level is not valid", some_of(&unreadable));
        let fix = "set `berth:cpu_level` from 1 to 1000, or else a `berth:cpu_template` of such";
        checks.push(Outcome::Failed.of("flavors", found, fix));
    }
    Ok(Survey { hosts, levels, schedulers: cloud.schedulers().await? })
}

/// Asks Prometheus itself.
pub async fn prometheus(settings: &Settings, survey: Option<&Survey>) -> Check {
    let hosts = survey.map_or(&[][..], |survey| &survey.hosts);
    let matches = async {
        let Some(puller) = Puller::new(&settings.prometheus)? else { return Ok(None) };
        puller.discover(hosts, clock::now().0).await.map(Some)
    };
    match matches.await {
        Err(error) => pulled(Err(error)),
        Ok(None) => Outcome::NotChecked.of(
            "prometheus",
            "none is configured, so only pushed samples let Berth oversell",
            "set `[prometheus] url` in the config file",
        ),
        Ok(Some(_)) if survey.is_none() => Outcome::NotChecked.of(
            "prometheus",
            "it answers, but no hosts are known to match with its targets",
            "start the service, or give the cloud's credentials",
        ),
        Ok(Some(matches)) => {
            let unmatched = hosts.iter().filter(|host| !matches.hosts.contains_key(&host.uuid));
            pulled(Ok(unmatched.map(|host| host.name.to_string()).collect()))
        }
    }
}

/// Judges a pull, by the hosts that it left unmatched.
pub fn pulled(unmatched: Result<Vec<String>>) -> Check {
    match unmatched {
        Ok(hosts) if !hosts.is_empty() => Outcome::Warning.of(
            "prometheus",
            format!("no target matches {}", some_of(&hosts)),
            "scrape node_exporter there, or add `[[prometheus.aliases]]`",
        ),
        outcome => {
            let found = outcome.map(|_| "every host has a target".into());
            Check::of("prometheus", found, "correct `[prometheus]` in the config file")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_service_is_told_from_a_broken_one_and_from_a_missing_role() {
        let reads = |status| [("Nova GET /x".to_owned(), StatusCode::from_u16(status).unwrap())];
        assert!(microversions(&reads(406)).fix.unwrap().contains("Yoga"));
        assert!(microversions(&reads(502)).fix.unwrap().contains("catalog"));
        assert_eq!(microversions(&reads(403)).outcome, Outcome::Ok);
        assert_eq!(roles_suffice(&reads(403), "berth", &["member"]).outcome, Outcome::Failed);
    }
}
