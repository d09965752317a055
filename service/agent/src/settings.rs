//! The configuration file. `config/agent.toml` describes each setting.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_engine::pinning::CpuSet;
use berth_engine::pinning::wire::LONGEST_INTERVAL_S;
use config::{Config, File, FileFormat};
use serde::Deserialize;

use crate::files;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub urls: Vec<String>,
    pub token_file: PathBuf,
    pub ca_file: Option<PathBuf>,
    pub interval_s: u32,
    pub counters: bool,
    pub isolate: bool,
    pub nova_conf: Vec<PathBuf>,
    pub cpus: Option<CpuSet>,
    pub libvirt_uri: String,
    pub libvirt_run_dir: PathBuf,
    pub hook: PathBuf,
    pub procfs: PathBuf,
    pub sysfs: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            token_file: "/etc/berth-agent/token".into(),
            ca_file: None,
            interval_s: 30,
            counters: true,
            isolate: false,
            nova_conf: vec!["/etc/nova/nova.conf".into()],
            cpus: None,
            libvirt_uri: "qemu:///system".into(),
            libvirt_run_dir: "/run/libvirt/qemu".into(),
            hook: "/etc/libvirt/hooks/qemu.d/berth-agent".into(),
            procfs: "/proc".into(),
            sysfs: "/sys".into(),
        }
    }
}

impl Settings {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let file = File::from_str(text.trim_start_matches('\u{feff}'), FileFormat::Toml);
        let settings: Self = Config::builder().add_source(file).build()?.try_deserialize()?;
        let often = (1..=LONGEST_INTERVAL_S).contains(&settings.interval_s);
        ensure!(often, "interval_s: must be from 1 to {LONGEST_INTERVAL_S}");
        for url in &settings.urls {
            let is_web = |url: reqwest::Url| ["http", "https"].contains(&url.scheme());
            ensure!(
                url.parse().is_ok_and(is_web),
                "urls: {url:?} must start with https:// or http://"
            );
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_file_shows_the_defaults() {
        let sample = include_str!("../../../config/agent.toml");
        let shown = Settings::parse(&sample.replace("\n#", "\n").replace("\n ", "\n#")).unwrap();
        let examples = Settings { urls: vec![], ca_file: None, cpus: None, ..shown };
        assert_eq!(examples, Settings::default());
    }

    #[test]
    fn a_bad_setting_is_named() {
        for bad in ["interval_s = 0", "urls = ['berth:8790']", "cpus = '9-1'", "intervals = 1"] {
            let error = format!("{:#}", Settings::parse(bad).unwrap_err());
            assert!(error.contains(bad.split(' ').next().unwrap()), "{error}");
        }
    }

    #[test]
    fn fuzz_settings() {
        let file = "urls = ['https://berth.example:8790']\ninterval_s = 30\ncpus = '0-3,^1'\n";
        crate::fuzz::text(&[file], |text| {
            Settings::parse(text).inspect(|settings| assert!(settings.interval_s > 0)).is_ok()
        });
    }
}
