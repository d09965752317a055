//! `berth what-if`.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::explain::with_verdicts;
use crate::exit::Exit;
use crate::view::{Format, View, keyed};

#[derive(clap::Args)]
pub struct Args {
    /// Whose VM it is: a name or an id
    #[arg(long)]
    project: String,
    /// A flavor's name or id. Without --vcpus and --ram, its size is read from Nova
    #[arg(long, required_unless_present = "vcpus")]
    flavor: Option<String>,
    /// The number of vCPUs
    #[arg(long, value_name = "N", requires = "ram")]
    vcpus: Option<u32>,
    /// Memory in MiB
    #[arg(long, value_name = "MIB", requires = "vcpus")]
    ram: Option<u32>,
    /// Local disk in GB
    #[arg(long, value_name = "GB")]
    disk: Option<u32>,
    /// An extra spec, such as berth:cpu_level=3. Repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    property: Vec<(String, String)>,
    /// Only hosts in this availability zone
    #[arg(long, alias = "availability-zone")]
    zone: Option<String>,
    /// Only hosts in this aggregate
    #[arg(long)]
    aggregate: Option<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("has no `=`")
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let mut question = match &args.flavor {
        Some(name) if args.vcpus.is_none() => flavor(session, name).await?,
        name => json!({"flavor": name, "vcpus": args.vcpus, "ram_mib": args.ram}),
    };
    question["project"] = session.project(&args.project).await?.into();
    (question["zone"], question["aggregate"]) = (json!(args.zone), json!(args.aggregate));
    if let Some(disk) = args.disk {
        question["resources"]["DISK_GB"] = disk.into();
    }
    for (key, value) in args.property {
        question["extra_specs"][key] = value.into();
    }
    let answer: Value = session.client.call(Method::POST, "/v1/what-if", Some(&question)).await?;
    let named = session.names().await.put_in(&answer);
    let mut fields = vec![("host", named["host"]["uuid"].clone())];
    fields.extend(keyed(&answer, &["fit", "fit_within_forecast", "lawful_hosts"]));
    let mut view = View::of(&answer).fields(fields).caveat(session.status().await?);
    if session.format == Format::Table {
        view = with_verdicts(view, &named, session.format);
    }
    view.print(session.format)?;
    Exit::Problem.unless(!answer["host"].is_null(), "no host would take this VM")
}

async fn flavor(session: &Session, name: &str) -> Result<Value> {
    let advice = format!("give --vcpus and --ram, or --os-cloud to look up `{name}`");
    let flavors = session.cloud().await?.context(Exit::Invalid.with(advice))?.flavors().await?;
    let by_id = flavors.iter().find(|flavor| flavor.id == name);
    let flavor = by_id.or(flavors.iter().find(|flavor| flavor.name == name));
    let flavor = flavor.context(Exit::NotFound.with(format!("no flavor `{name}`")))?;
    Ok(json!({
        "flavor": flavor.name, "vcpus": flavor.vcpus, "ram_mib": flavor.ram,
        "extra_specs": flavor.extra_specs, "resources": flavor.resources(),
    }))
}
