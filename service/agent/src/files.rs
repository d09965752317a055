//! Small text files, as the kernel writes them.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn parsed<T: FromStr<Err: Display>>(path: &Path) -> Result<T> {
    read(path)?.trim().parse().map_err(|why| anyhow!("{}: {why}", path.display()))
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

/// The entries named `prefix` and a number, in its order. None if there is no such folder.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<(i32, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|it| {
            Some((it.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, it.path()))
        })
        .collect();
    found.sort();
    found
}

/// One of the kernel's counters, which are whole and never negative.
pub fn count(word: &str) -> Option<f64> {
    word.trim().parse::<u64>().ok().map(|count| count as f64)
}

/// The counters that follow the word `key` at the start of a line.
pub fn numbers(text: &str, key: &str) -> Vec<f64> {
    let line = text.lines().find(|line| line.split_whitespace().next() == Some(key));
    line.into_iter().flat_map(str::split_whitespace).skip(1).map_while(count).collect()
}

/// A folder of files, for tests.
#[cfg(test)]
pub struct Tree(pub tempfile::TempDir);

#[cfg(test)]
impl Tree {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, text: impl Display) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("{text}\n")).unwrap();
        path
    }
}
