//! `berth demo`: the real service on a generated cloud, in a folder that is thrown away.
//!
//! Its settings are made here and it is given no login, so nothing in the environment can lead it
//! to a real cloud or database.

mod cloud;
mod story;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use berth_server::Service;
use berth_server::settings::{Seconds, Settings};
use tokio::signal::unix::{SignalKind, signal};

use self::cloud::Cloud;
use crate::client::Client;
use crate::output::line;
use crate::serve::{log_to_stderr, stop_signal};

#[derive(clap::Args)]
pub struct Args {
    /// Address and port to listen on. Port 0 is any free one, where no real shim will look
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Another seed gives another cloud
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Stop after the account, in place of serving
    #[arg(long)]
    exit: bool,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<()> {
    log_to_stderr("warn", berth_server::settings::LogFormat::Text);
    let (stop_asked, mut hangup) = (stop_signal()?, signal(SignalKind::hangup())?);
    let state = tempfile::Builder::new().prefix("berth-demo-").tempdir()?;
    let mut settings = Settings {
        listen: args.listen,
        state_dir: state.path().to_owned(),
        database_url: None,
        ..Settings::default()
    };
    settings.ratios.interval_s = Seconds::new(5);
    let service = Service::start(settings, None).await?;
    let outcome = tokio::select! {
        outcome = show(&service, &args) => outcome,
        () = stop_asked => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    service.stop().await;
    state.close().context("cannot remove the demo's state folder")?;
    outcome
}

async fn show(service: &Service, args: &Args) -> Result<()> {
    let (url, token) = (format!("http://{}", service.address), &service.admin_token);
    let mut cloud = Cloud::new(Client::new(&url, token)?);
    let (usage, refusal) = story::tell(&mut cloud, args.seed).await?;
    if args.exit {
        return Ok(());
    }
    line(format!(
        "\nBerth is still serving. Ctrl-C stops it and removes its data.\n\n  \
         Address  {url}\n  \
         Token    {token}\n\n\
         Ask for the stored explanation of that refusal:\n\n  \
         curl -H 'X-Auth-Token: {token}' {url}/v1/decisions/{refusal}\n\n\
         For the dashboard and the API's reference, open that address in a browser."
    ))?;
    cloud.keep_reporting(&usage).await;
    Ok(())
}
