//! `berth serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use berth_server::Service;
use berth_server::cloud::Login;
use berth_server::settings::{LogFormat, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Args {
    /// Address and port to listen on [default: 127.0.0.1:8790]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Folder for the admin token and, with no DATABASE_URL, a private Postgres cluster
    /// [default: ~/.local/state/berth]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<()> {
    let mut settings =
        args.config.as_deref().map(Settings::from_file).transpose()?.unwrap_or_default();
    settings.listen = args.listen.unwrap_or(settings.listen);
    settings.state_dir = args.state_dir.unwrap_or(settings.state_dir);
    let database_url = std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
    settings.database_url = database_url.or(settings.database_url);
    let login = Login::find(settings.cloud.name.as_deref())?;

    log_to_stderr("info", settings.log_format);
    if login.is_none() {
        tracing::info!("no cloud is configured; the fleet comes from PUT /v1/inventory");
    }
    let token_file = settings.state_dir.join("admin.token");
    let stop_asked = stop_signal()?;
    let service = Service::start(settings, login).await?;
    tracing::info!("listening on {}; the token is in {}", service.url, token_file.display());
    stop_asked.await;
    tracing::info!("draining");
    service.stop().await;
    Ok(())
}

/// `RUST_LOG` overrides `level`.
pub fn log_to_stderr(level: &str, format: LogFormat) {
    let default = || EnvFilter::new(format!("warn,berth={level}"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default()))
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Completes at SIGTERM or Ctrl-C, even one that came before it was awaited.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
