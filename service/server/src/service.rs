//! Starts the parts of one replica in order, and stops them in reverse.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::app::App;
use crate::cloud::{Cloud, Login};
use crate::private_postgres::PrivatePostgres;
use crate::settings::Settings;
use crate::state_dir::StateDir;
use crate::store::Store;
use crate::{api, loops};

const LONGEST_DRAIN: Duration = Duration::from_secs(30);

pub struct Service {
    pub address: SocketAddr,
    pub admin_token: String,
    app: Arc<App>,
    stop_listening: oneshot::Sender<()>,
    http: JoinHandle<std::io::Result<()>>,
    loops: JoinSet<()>,
    postgres: Option<PrivatePostgres>,
}

impl Service {
    /// Reads nothing from the environment: with no `login`, there is no cloud.
    pub async fn start(settings: Settings, login: Option<Login>) -> Result<Self> {
        let cloud = login.map(|login| Cloud::new(login, &settings.cloud)).transpose()?;
        let state = StateDir::open(&settings.state_dir)?;
        let (options, postgres) = if let Some(url) = &settings.database_url {
            let is_postgres = ["postgres://", "postgresql://"].iter().any(|s| url.starts_with(s));
            ensure!(is_postgres, "the database URL must start with postgres://");
            (url.parse().context("the database URL is not valid")?, None)
        } else {
            let folder = state.postgres();
            let cluster = tokio::task::spawn_blocking(move || PrivatePostgres::start(&folder));
            let cluster = cluster.await??;
            (cluster.options(), Some(cluster))
        };
        let store = Store::open(options).await.context("cannot open the database")?;
        let app = Arc::new(App::new(settings, store, cloud));
        let admin_token = state.admin_token()?;
        app.tokens.register(&format!("admin@{}", state.replica_id()?), &admin_token).await?;

        // Not before now, so that a shim moves on to another replica at once.
        let listen = app.settings.listen;
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop_listening, stopped) = oneshot::channel();
        let http = axum::serve(listener, api::router(app.clone()))
            .with_graceful_shutdown(async { stopped.await.unwrap_or_default() });
        let http = tokio::spawn(http.into_future());
        let loops = loops::start(&app);
        Ok(Self { address, admin_token, app, stop_listening, http, loops, postgres })
    }

    /// Answers the requests that are in flight, then stops.
    pub async fn stop(mut self) {
        self.app.draining.store(true, Ordering::Relaxed);
        drop(self.stop_listening);
        if tokio::time::timeout(LONGEST_DRAIN, self.http).await.is_err() {
            tracing::warn!("stopping with requests unanswered");
        }
        self.loops.shutdown().await;
        self.app.store.close().await;
        let _ = tokio::task::spawn_blocking(move || drop(self.postgres)).await;
    }
}
