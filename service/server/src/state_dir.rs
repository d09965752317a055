//! The folder that one replica keeps for itself.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use crate::access::tokens::Tokens;

const SHORTEST_TOKEN: usize = 16;

pub struct StateDir(PathBuf);

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.with_context(|| format!("cannot create the state folder {}", path.display()))?;
        Ok(Self(path.to_owned()))
    }

    pub fn postgres(&self) -> PathBuf {
        self.0.join("postgres")
    }

    /// Names this replica's admin token in the database, so that a new one replaces the old.
    pub fn replica_id(&self) -> Result<String> {
        self.read_or_create("replica.id", || Uuid::new_v4().to_string())
    }

    pub fn admin_token(&self) -> Result<String> {
        let token = self.read_or_create("admin.token", Tokens::generate)?;
        ensure!(
            token.len() >= SHORTEST_TOKEN,
            "admin.token in {} has under {SHORTEST_TOKEN} characters; delete it to get a new one",
            self.0.display()
        );
        Ok(token)
    }

    pub fn forget_admin_token(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.join("admin.token"))?)
    }

    fn read_or_create(&self, name: &str, make: impl FnOnce() -> String) -> Result<String> {
        let path = self.0.join(name);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let text = make();
                self.write_whole(&path, &text).map(|()| text)
            }
            read => read,
        };
        Ok(text.with_context(|| format!("cannot use {}", path.display()))?.trim().to_owned())
    }

    /// A crash leaves all of the file or none of it.
    fn write_whole(&self, path: &Path, text: &str) -> std::io::Result<()> {
        let draft = path.with_extension("new");
        let mut options = OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{text}")?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        File::open(&self.0)?.sync_all()
    }
}
