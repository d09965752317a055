//! How one replica is set up. What all replicas share is policy, and lives in Postgres.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_engine::ids::Timestamp;
use config::{Config, File, FileFormat};
use serde::Deserialize;

pub use crate::history::HistorySettings;
pub use crate::prometheus::settings::PrometheusSettings;

/// A duration that a config file gives in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl Seconds {
    pub const fn new(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let sane = (0.01..=31_536_000.0).contains(&seconds);
        sane.then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("must be from 0.01 seconds to a year")
    }
}

/// No `Debug`: the database's URL can hold a password.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    pub state_dir: PathBuf,
    /// Without it, a private cluster runs in `state_dir`.
    pub database_url: Option<String>,
    pub log_format: LogFormat,
    pub tls: Option<TlsSettings>,
    /// Without TLS, tokens cross the network in the clear.
    pub allow_plain_http: bool,
    pub access: AccessSettings,
    pub cloud: CloudSettings,
    pub decisions: DecisionSettings,
    pub history: HistorySettings,
    pub ratios: RatioSettings,
    pub prometheus: PrometheusSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// What Keystone's roles may do.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AccessSettings {
    pub admin_role: String,
    pub reader_role: String,
    /// How long a token that Keystone has revoked may still be accepted.
    pub token_cache_s: Seconds,
}

impl Default for AccessSettings {
    fn default() -> Self {
        let (admin_role, reader_role) = ("admin".into(), "berth_reader".into());
        Self { admin_role, reader_role, token_cache_s: Seconds::new(300) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudSettings {
    /// An entry of clouds.yaml.
    pub name: Option<String>,
    pub sync_interval_s: Seconds,
    pub full_sync_interval_s: Seconds,
    pub page_size: u32,
    pub timeout_s: Seconds,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DecisionSettings {
    /// How long a request that only holds are blocking may wait for them to end.
    pub hold_wait_s: Seconds,
    /// The age at which a hold counts as overdue.
    pub hold_alert_s: Seconds,
    pub retention_days: u16,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RatioSettings {
    /// How often every host is planned, whether or not it has new samples.
    pub interval_s: Seconds,
    /// How long samples are kept.
    pub retention_days: NonZeroU16,
    /// How long the shim counts as not enforcing, after a placement that it did not enforce.
    pub doubt_s: Seconds,
}

impl Default for RatioSettings {
    fn default() -> Self {
        Self {
            interval_s: Seconds::new(60),
            retention_days: NonZeroU16::new(7).expect("it is not zero"),
            doubt_s: Seconds::new(600),
        }
    }
}

impl RatioSettings {
    /// The time before which samples have expired.
    pub fn oldest(&self, now: Timestamp) -> Timestamp {
        Timestamp((now.0 - i64::from(self.retention_days.get()) * 86_400).max(1))
    }
}

impl Default for Settings {
    fn default() -> Self {
        let home = std::env::home_dir().map(|home| home.join(".local/state"));
        let states = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or(home);
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8790).into(),
            state_dir: states.unwrap_or_else(|| "/var/lib".into()).join("berth"),
            database_url: None,
            log_format: LogFormat::Text,
            tls: None,
            allow_plain_http: false,
            access: AccessSettings::default(),
            cloud: CloudSettings::default(),
            decisions: DecisionSettings::default(),
            history: HistorySettings::default(),
            ratios: RatioSettings::default(),
            prometheus: PrometheusSettings::default(),
        }
    }
}

impl Default for CloudSettings {
    fn default() -> Self {
        Self {
            name: None,
            sync_interval_s: Seconds::new(10),
            full_sync_interval_s: Seconds::new(600),
            page_size: 1000,
            timeout_s: Seconds::new(30),
        }
    }
}

impl Default for DecisionSettings {
    fn default() -> Self {
        Self { hold_wait_s: Seconds::new(5), hold_alert_s: Seconds::new(900), retention_days: 30 }
    }
}

impl Settings {
    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path)?;
            let config = Config::builder().add_source(File::from_str(&text, FileFormat::Toml));
            let settings: Self = config.build().map_err(without_source)?.try_deserialize()?;
            ensure!(settings.cloud.page_size > 0, "`cloud.page_size` must be at least 1");
            ensure!(
                settings.decisions.retention_days > 0,
                "`decisions.retention_days` must be at least 1"
            );
            Ok(settings)
        };
        read().with_context(|| format!("cannot use the config file {}", path.display()))
    }
}

/// The parser quotes the faulty line in a frame of `|`, and that line may hold a password.
fn without_source(error: config::ConfigError) -> anyhow::Error {
    let message = error.to_string();
    let lines: Vec<&str> = message.trim().lines().filter(|line| !line.contains(" |")).collect();
    anyhow!(lines.join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_settings() {
        let toml = "listen = '127.0.0.1:8790'\n[cloud]\npage_size = 9\ntimeout_s = 0.5\n\
                    [ratios]\nretention_days = 7\ninterval_s = 60\n[prometheus]\nwindow_s = 300\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        crate::fuzz::bytes(&[toml], |toml| {
            std::fs::write(&file, toml).unwrap();
            let Ok(settings) = Settings::from_file(file.path()) else { return false };
            for Seconds(wait) in [settings.cloud.timeout_s, settings.ratios.interval_s] {
                assert!(std::time::Instant::now().checked_add(wait).is_some());
            }
            true
        });
    }
}
