//! Reads configuration files by oslo.config's rules, which differ from other INI dialects': no
//! comment follows a value, an indented line continues one, and a repeated option adds a value.
//!
//! An error gives a line's number and never its text, which can hold a password.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const LARGEST_FILE: u64 = 16 << 20;
/// Bounds the references that one value leads to, and so ends a loop of them.
const MOST_REFERENCES: usize = 100;

type Options = HashMap<(String, String), Vec<String>>;

/// What expanding has taken: references for one value, and bytes for all of an option's.
#[derive(Default)]
struct Spent {
    references: usize,
    bytes: u64,
}

/// The files of one service, in the order of its `--config-file` options.
#[derive(Default)]
pub struct Conf(Vec<(PathBuf, Options)>);

impl Conf {
    /// A folder stands for its `*.conf` files in order, as with `--config-dir`.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut conf = Self::default();
        for path in paths {
            let context = |path: &Path| format!("cannot use {}", path.display());
            for file in files(path).with_context(|| context(path))? {
                let options = read(&file).with_context(|| context(&file))?;
                conf.0.push((file, options));
            }
        }
        Ok(conf)
    }

    pub fn has_section(&self, section: &str) -> bool {
        !self.names(section).is_empty()
    }

    pub fn names(&self, section: &str) -> BTreeSet<&str> {
        let keys = self.0.iter().flat_map(|(_, options)| options.keys());
        keys.filter(|(known, _)| known == section).map(|(_, name)| name.as_str()).collect()
    }

    pub fn is_set(&self, section: &str, name: &str) -> bool {
        self.written(section, name).pop().is_some_and(|(_, value)| !value.is_empty())
    }

    /// Every value of an option, each with its file.
    pub fn all(&self, section: &str, name: &str) -> Result<Vec<(&Path, String)>> {
        let (mut found, mut spent) = (Vec::new(), Spent::default());
        for (file, value) in self.written(section, name) {
            spent.references = 0;
            let value = self.expand(section, value, &mut spent);
            found.push((file, value.with_context(|| format!("cannot work out `{name}`"))?));
        }
        Ok(found)
    }

    /// The last value counts.
    pub fn get(&self, section: &str, name: &str) -> Result<Option<String>> {
        Ok(self.all(section, name)?.pop().map(|(_, value)| value))
    }

    pub fn list(&self, section: &str, name: &str) -> Result<Option<Vec<String>>> {
        Ok(self.get(section, name)?.map(|value| {
            let items = value.trim().trim_end_matches(',').split_terminator(',');
            items.map(|item| item.trim().to_owned()).collect()
        }))
    }

    fn written(&self, section: &str, name: &str) -> Vec<(&Path, &str)> {
        let (key, mut found) = ((section.to_owned(), name.to_owned()), Vec::new());
        for (file, options) in &self.0 {
            found.extend(options.get(&key).into_iter().flatten().map(|value| (&**file, &**value)));
        }
        found
    }

    /// Replaces `$name` and `${section.name}`. `$$` and `\$` are a dollar sign.
    fn expand(&self, section: &str, value: &str, spent: &mut Spent) -> Result<String> {
        spent.bytes += value.len() as u64;
        ensure!(spent.bytes <= LARGEST_FILE, "its values come to over 16 MiB");
        let value = value.replace("\\$", "$$");
        let (mut expanded, mut rest) = (String::new(), value.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            let end = after.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
            let braced = after.strip_prefix('{').and_then(|inner| inner.split_once('}'));
            let (name, tail) = braced.unwrap_or(after.split_at(end.unwrap_or(after.len())));
            if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            spent.references += 1;
            ensure!(spent.references <= MOST_REFERENCES, "its `$` references go round in a loop");
            let (own, name) = name.split_once('.').unwrap_or((section, name));
            let last = |section| Some((section, self.written(section, name).pop()?.1));
            let found = last(own).or(last("DEFAULT"));
            let (own, value) =
                found.context("it refers with `$` to an option that no file sets")?;
            expanded.push_str(&self.expand(own, value, spent)?);
            rest = tail;
        }
        Ok(expanded + rest)
    }
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    let is_hidden = |file: &Path| file.file_name().is_some_and(|n| n.as_encoded_bytes()[0] == b'.');
    files.retain(|file| file.extension().is_some_and(|end| end == "conf") && !is_hidden(file));
    files.sort();
    Ok(files)
}

fn read(file: &Path) -> Result<Options> {
    ensure!(file.metadata()?.len() <= LARGEST_FILE, "it is over 16 MiB");
    parse(&std::fs::read_to_string(file)?)
}

fn parse(text: &str) -> Result<Options> {
    ensure!(!text.starts_with('\u{feff}'), "it starts with a byte order mark, which Nova refuses");
    let (mut options, mut section, mut open) = (Options::new(), None::<String>, None);
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim_end();
        if line.starts_with([' ', '\t']) {
            let value = open.as_ref().and_then(|key| options.get_mut(key)?.last_mut());
            let problem = || format!("line {number} is indented, and continues no value");
            value.with_context(problem)?.extend(["\n", line.trim_start()]);
            continue;
        }
        open = None;
        if let Some(rest) = line.strip_prefix('[') {
            let name = rest.strip_suffix(']').filter(|name| !name.is_empty());
            let name = name.with_context(|| format!("line {number} is not a whole `[section]`"))?;
            section = Some(if name == "DEFAULT" { name.into() } else { name.to_lowercase() });
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let parts = line.split_once(['=', ':']).filter(|(name, _)| !name.trim().is_empty());
            let Some((name, value)) = parts else { bail!("line {number} is not `name = value`") };
            let Some(section) = &section else { bail!("line {number} comes before any section") };
            let value = value.trim();
            let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
            let value = unquoted('"').or(unquoted('\'')).unwrap_or(value);
            let key = (section.clone(), name.trim().to_owned());
            options.entry(key.clone()).or_default().push(value.into());
            open = Some(key);
        }
    }
    Ok(options)
}
