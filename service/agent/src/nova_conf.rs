//! The CPUs that nova-compute's files give to guests with no pinning.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_engine::pinning::CpuSet;
use berth_sim::input::oslo::Conf;

/// `None` if Nova lets guests run anywhere.
pub fn shared_cpus(paths: &[PathBuf]) -> Result<Option<CpuSet>> {
    let unreadable = "set `nova_conf` to nova-compute's files, or else `cpus`";
    ensure!(!paths.is_empty(), unreadable);
    let conf = Conf::read(paths).context(unreadable)?;
    let set = |section, name| {
        let value = conf.get(section, name)?.filter(|value| !value.is_empty());
        value.map(|it| it.parse::<CpuSet>().with_context(|| format!("Nova's {name}"))).transpose()
    };
    let nothing_shared = set("compute", "cpu_dedicated_set")?.map(|_| CpuSet::default());
    Ok(set("DEFAULT", "vcpu_pin_set")?.or(set("compute", "cpu_shared_set")?).or(nothing_shared))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    #[test]
    fn files_are_read_as_nova_reads_them() {
        let tree = Tree::new();
        tree.put("d/.old.conf", "[DEFAULT]\nvcpu_pin_set = 9");
        for (conf, shared) in [
            ("[compute]\rcpu_shared_set = 1\r[default]\rvcpu_pin_set = 2", Some("1")),
            ("[DEFAULT]\nown = 0\n[compute]\ncpu_shared_set = 0-3,^$own", Some("1-3")),
            ("[compute]\ncpu_shared_set = 1\n 2", None),
        ] {
            tree.put("d/nova.conf", conf);
            let found = shared_cpus(&[tree.path("d")]).ok().map(|cpus| cpus.unwrap().to_string());
            assert_eq!(found.as_deref(), shared, "{conf}");
        }
    }
}
