//! `berth doctor`: checks what it can reach, says what it could not, and changes nothing.

mod nova;
mod running;
mod shim;

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;
use berth_server::cloud::Login;
use berth_server::doctor::{self, Check, Outcome, Survey};
use berth_server::settings::Settings;
use berth_sim::input::oslo::Conf;
use serde_json::json;

use self::running::Service;
use crate::client::Connection;
use crate::exit::Exit;
use crate::output;
use crate::view::{Format, View, printable, rows};

#[derive(clap::Args)]
pub struct Args {
    /// The service's TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Nova's files or config folders, in the order in which Nova reads them
    #[arg(long, value_name = "FILE", num_args = 1..)]
    nova_conf: Vec<PathBuf>,
}

pub async fn run(args: Args, connection: &Connection, format: Format) -> Result<()> {
    let checks = match args.config.as_deref().map(Settings::from_file).transpose() {
        Ok(settings) => examine(settings.unwrap_or_default(), &args, connection).await?,
        // Defaults in its place could lead to another service, or another cloud.
        Err(error) => vec![
            Outcome::Failed.of("config", format!("{error:#}"), "correct the file"),
            Outcome::NotChecked.of("all else", "it depends on the config", "run this again"),
        ],
    };
    print(&checks, format)?;
    let failed = checks.iter().filter(|check| check.outcome == Outcome::Failed).count();
    Exit::Problem.unless(failed == 0, format!("{failed} of {} checks failed", checks.len()))
}

async fn examine(
    mut settings: Settings,
    args: &Args,
    connection: &Connection,
) -> Result<Vec<Check>> {
    let database_url = std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
    settings.database_url = database_url.or(settings.database_url);
    let service = async { Service::read(&connection.open(&settings).await?.0).await }.await;
    let conf = Conf::read(&args.nova_conf);

    let mut checks = Vec::from_iter(args.config.as_ref().map(|_| doctor::listener(&settings)));
    // A service that answers has a database, which may be on another machine.
    if service.is_err() || settings.database_url.is_some() {
        checks.push(doctor::database(&settings).await);
    }
    let survey = cloud(&settings, connection, &mut checks).await;
    checks.push(match service.as_ref().ok().and_then(Service::prometheus) {
        Some(check) => check,
        None => doctor::prometheus(&settings, survey.as_ref()).await,
    });
    match &service {
        Ok(service) => checks.extend(service.checks(survey.as_ref())?),
        Err(error) => {
            let is_needed = conf.as_ref().is_ok_and(|c| shim::depends_on_berth(c).unwrap_or(false));
            checks.extend(no_service(error, is_needed));
        }
    }

    if args.nova_conf.is_empty() {
        checks.push(Outcome::NotChecked.of("nova.conf", "none was given", "add --nova-conf FILE"));
        return Ok(checks);
    }
    let service = service.ok();
    let hosts = service.as_ref().and_then(Service::host_count);
    let hosts = hosts.or(survey.map(|survey| survey.hosts.len()));
    let applies_ratios = service.as_ref().is_some_and(Service::applies_ratios);
    match conf.and_then(|conf| nova::checks(&conf, hosts, applies_ratios)) {
        Ok(found) => checks.extend(found),
        Err(error) => {
            checks.push(Outcome::Failed.of("nova.conf", format!("{error:#}"), "correct the file"));
        }
    }
    Ok(checks)
}

/// Checks the service's own login where the config names one, and otherwise the caller's.
async fn cloud(
    settings: &Settings,
    connection: &Connection,
    checks: &mut Vec<Check>,
) -> Option<Survey> {
    let fix = "name an entry of clouds.yaml in `[cloud] name`, or set OS_CLOUD";
    match Login::find(settings.cloud.name.as_deref().or(connection.os_cloud.as_deref())) {
        Ok(Some(login)) => return doctor::cloud(login, settings, checks).await,
        Ok(None) => {
            let check = "credentials, roles, microversions";
            checks.push(Outcome::NotChecked.of(check, "no cloud is named", fix));
        }
        Err(error) => checks.push(Outcome::Failed.of("credentials", format!("{error:#}"), fix)),
    }
    None
}

/// A service that has yet to be started is no failure, unless boots depend on it.
fn no_service(error: &anyhow::Error, is_needed: bool) -> [Check; 2] {
    let cause = error.root_cause().downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    let is_absent = matches!(cause, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused));
    let fix = match is_absent {
        true => "start `berth serve`, or give its --url and a token",
        false => "check --url and --ca-file, the token, and the service's log",
    };
    let rest = "racks, levels, scheduler calls";
    [
        Outcome::failed_if(is_needed || !is_absent).of("service", format!("{error:#}"), fix),
        Outcome::NotChecked.of(rest, "these need the service", "run this again once it answers"),
    ]
}

fn print(checks: &[Check], format: Format) -> Result<()> {
    if format != Format::Table {
        let (document, keys) = (json!({ "checks": checks }), ["check", "outcome", "found", "fix"]);
        return View::of(&document).table(&keys, rows(&document["checks"], &keys)).print(format);
    }
    for Check { check, outcome, found, fix } in checks {
        let outcome = match outcome {
            Outcome::Ok => "ok",
            Outcome::Warning => "warning",
            Outcome::Failed => "FAILED",
            Outcome::NotChecked => "not checked",
        };
        output::line(printable(&format!("{outcome:13}{check}: {found}")))?;
        if let Some(fix) = fix {
            output::line(printable(&format!("{:13}  fix: {fix}", "")))?;
        }
    }
    Ok(())
}
