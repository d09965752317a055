//! The CPUs that nova-compute's files give to guests with no pinning.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_engine::pinning::CpuSet;

use crate::files;

/// `None` if Nova lets guests run anywhere.
pub fn shared_cpus(paths: &[PathBuf]) -> Result<Option<CpuSet>> {
    let unreadable = "set `nova_conf` to nova-compute's files, or else `cpus`";
    ensure!(!paths.is_empty(), unreadable);
    let mut options = BTreeMap::new();
    for path in paths {
        let mut names = vec![path.clone()];
        if path.is_dir() {
            names = std::fs::read_dir(path)?.flatten().map(|entry| entry.path()).collect();
            names.retain(|name| name.extension().is_some_and(|it| it == "conf"));
            names.sort();
        }
        for name in names {
            read_options(&files::read(&name).context(unreadable)?, &mut options);
        }
    }
    let set = |name: &str| {
        let value = options.get(name).filter(|value| !value.is_empty());
        value.map(|it| it.parse::<CpuSet>().with_context(|| format!("Nova's {name}"))).transpose()
    };
    let nothing_shared = set("compute.cpu_dedicated_set")?.map(|_| CpuSet::default());
    Ok(set("default.vcpu_pin_set")?.or(set("compute.cpu_shared_set")?).or(nothing_shared))
}

/// oslo.config's syntax: `=` or `:`, optional quotes, and indented lines that continue a value.
fn read_options(text: &str, options: &mut BTreeMap<String, String>) {
    let (mut section, mut last) = (String::new(), String::new());
    for line in text.trim_start_matches('\u{feff}').lines() {
        let words = line.trim();
        if words.is_empty() || words.starts_with(['#', ';']) {
            continue;
        } else if let Some(name) = words.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            section = name.to_lowercase();
        } else if line.starts_with([' ', '\t']) {
            options.entry(last.clone()).and_modify(|value| value.push_str(words));
        } else if let Some((key, value)) = words.split_once(['=', ':']) {
            last = format!("{section}.{}", key.trim());
            options.insert(last.clone(), value.trim().trim_matches(['"', '\'']).to_owned());
        }
    }
}
