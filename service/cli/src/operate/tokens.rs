//! `berth tokens`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, keyed, rows, text};

const COLUMNS: [&str; 5] = ["name", "scope", "host", "created_by", "created_at"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tokens in force
    List,
    /// Make a token. It is shown only once
    Create {
        name: String,
        /// What it may do
        #[arg(long, value_parser = ["scheduler", "samples", "read", "admin"])]
        scope: String,
        /// The host whose samples it may send
        #[arg(long)]
        host: Option<String>,
        /// Save it in this new file, with mode 0600, in place of showing it
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Revoke a token
    Revoke { name: String },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::List => {
            let list = session.get("/v1/tokens").await?;
            let tokens = session.names().await.put_in(&list["tokens"]);
            View::of(&list).table(&COLUMNS, rows(&tokens, &COLUMNS)).print(session.format)
        }
        Command::Create { name, scope, host, out } => {
            let body =
                json!({"name": name, "scope": scope, "host": session.host_filter(host).await?.1});
            // First, so that no token is made that could not be saved.
            let draft = out.as_deref().map(draft).transpose()?;
            let mut made: Value =
                session.client.call(Method::POST, "/v1/tokens", Some(&body)).await?;
            if let Some((mut draft, out)) = draft.zip(out) {
                writeln!(draft, "{}", text(&made["token"].take()))?;
                draft.persist_noclobber(out)?;
            }
            let fields = keyed(&made, &[&COLUMNS[..], &["token"]].concat());
            View::of(&made).fields(fields).print(session.format)
        }
        Command::Revoke { name } => {
            session.client.call(Method::DELETE, &path(&["tokens", &name], &[])?, None::<&()>).await
        }
    }
}

fn draft(out: &Path) -> Result<NamedTempFile> {
    Exit::Conflict.unless(out.symlink_metadata().is_err(), format!("{} exists", out.display()))?;
    let draft = NamedTempFile::new_in(std::path::absolute(out)?.parent().unwrap_or(out));
    draft.with_context(|| format!("cannot write {}", out.display()))
}
