//! Starts the parts of one replica in order, and stops them in reverse.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::access::tokens::{Scope, TokenInfo};
use crate::app::App;
use crate::cloud::{Cloud, Login};
use crate::private_postgres::PrivatePostgres;
use crate::prometheus::Puller;
use crate::settings::Settings;
use crate::state_dir::StateDir;
use crate::store::{self, Store};
use crate::tls::{self, TlsListener};
use crate::{api, loops};

const LONGEST_DRAIN: Duration = Duration::from_secs(30);
/// A burst of callers past this would wait in the kernel's retries, and not be told to go elsewhere.
const BACKLOG: u32 = 16_384;

pub struct Service {
    pub address: SocketAddr,
    pub url: String,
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
        let listen = settings.listen;
        let tls = settings.tls.as_ref().map(tls::acceptor).transpose()?;
        ensure!(
            tls.is_some() || settings.allow_plain_http || listen.ip().is_loopback(),
            "listening on {listen} would send tokens in the clear: set `[tls]` in the config file, \
             or `allow_plain_http = true`"
        );
        let cloud = login.map(|login| Cloud::new(login, &settings.cloud)).transpose()?;
        let puller = Puller::new(&settings.prometheus).context("cannot use `[prometheus]`")?;
        let state = StateDir::open(&settings.state_dir)?;
        let (options, postgres) = if let Some(url) = &settings.database_url {
            (store::options(url)?, None)
        } else {
            let folder = state.postgres();
            let cluster = tokio::task::spawn_blocking(move || PrivatePostgres::start(&folder));
            let cluster = cluster.await??;
            (cluster.options(), Some(cluster))
        };
        let store = Store::open(options).await.context("cannot open the database")?;
        // It would end no hold if it led, and would miss the rules of a new project's domain.
        ensure!(
            cloud.is_some() || store.cloud_cursor().is_none(),
            "this database follows a cloud, and no credentials were found: set `[cloud] name` or \
             OS_CLOUD, or use another database or state folder"
        );
        let app = Arc::new(App::new(settings, store, cloud, puller));
        let admin_token = admin_token(&app, &state).await?;

        // Not before now, so that a shim moves on to another replica at once.
        let listener = bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let (stop_listening, stopped) = oneshot::channel();
        // A bare router would be built anew for each connection, and keep its own copy of every route.
        let router = api::router(app.clone()).into_make_service();
        let stopped = async { stopped.await.unwrap_or(()) };
        let http = if let Some(acceptor) = tls {
            let listener = TlsListener::new(listener, acceptor);
            tokio::spawn(
                axum::serve(listener, router).with_graceful_shutdown(stopped).into_future(),
            )
        } else {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            tokio::spawn(
                axum::serve(listener, router).with_graceful_shutdown(stopped).into_future(),
            )
        };
        let loops = loops::start(&app);
        Ok(Self { address, url, admin_token, app, stop_listening, http, loops, postgres })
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

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Puts the token in the state folder in force, in place of any that the folder had before.
async fn admin_token(app: &App, state: &StateDir) -> Result<String> {
    let info = TokenInfo {
        name: format!("admin@{}", state.replica_id()?).parse()?,
        scope: Scope::Admin,
        host: None,
        created_by: "berth serve".into(),
        created_at: chrono::Utc::now(),
    };
    loop {
        let token = state.admin_token()?;
        app.tokens.revoke(&info.name, Some(&token)).await?;
        if app.tokens.add(&token, &info).await? {
            return Ok(token);
        }
        tracing::warn!("the token in admin.token has been revoked; writing a new one");
        state.forget_admin_token()?;
    }
}
