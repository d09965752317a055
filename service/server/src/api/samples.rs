//! Hosts' samples: pushed in batches, and read back for one host.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::ids::{HostId, Timestamp};
use berth_engine::oversell::{HostSample, Signals, VmSample};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Body, Id, Query};
use crate::access::{Caller, Role};
use crate::clock;
use crate::prometheus::Status;
use crate::samples::{self, Batch, MOST_CORES, MOST_MIB};
use crate::store::Unavailable;

const MOST_SAMPLES: usize = 100_000;
const MOST_VMS: usize = 4096;
const MOST_UNKNOWN_LISTED: usize = 100;
const CLOCK_SKEW_S: i64 = 60;
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// What a host does not report is left out, never zero.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    host: HostId,
    /// Unix seconds. Now, if left out.
    at: Option<i64>,
    /// Busy CPUs over the whole host, as a mean since the sample before.
    cpu_cores: Option<f64>,
    /// `MemTotal - MemAvailable`.
    ram_used_mib: Option<f64>,
    #[serde(default)]
    signals: Signals,
    /// Any of its VMs. Their use is part of the host's.
    #[serde(default)]
    vms: Vec<VmSample>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Samples {
    samples: Vec<Sample>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Taken {
    stored: usize,
    /// Left out, being older than `retention_days`.
    expired: usize,
    /// Hosts whose samples were left out, up to 100 of them.
    unknown_hosts: Vec<HostId>,
}

/// Stores up to 100,000 samples, of any hosts and in any order. Sending one again does no harm.
#[utoipa::path(post, path = "/v1/samples", request_body = Samples, responses((status = OK, body = Taken)))]
pub async fn add(
    app: State,
    caller: Extension<Caller>,
    Body(body): Body<Samples>,
) -> Result<Json<Taken>> {
    if let Role::Samples(own) = caller.role
        && let Some(n) = body.samples.iter().position(|sample| sample.host != own)
    {
        let refusal = ApiError::forbidden("this token speaks for another host");
        return Err(refusal.at(format_args!("samples[{n}].host")));
    }
    let turn = tokio::time::timeout(LONGEST_WAIT, app.sample_intake.acquire()).await;
    let _turn = turn.map_err(|_| Unavailable::Overloaded)?;
    let mut unknown: BTreeSet<HostId> = body.samples.iter().map(|sample| sample.host).collect();
    app.store.read_latest(|fleet| unknown.retain(|id| fleet.host(*id).is_none())).await?;
    let (now, count) = (clock::now(), body.samples.len());
    let oldest = app.settings.ratios.oldest(now);
    let batch = spawn_blocking(move || body.into_batch(&unknown, oldest, now));
    let (batch, taken) = batch.await.map_err(ApiError::unavailable)??;
    batch.store(app.store.pool()).await?;
    app.metrics.ratios.took_samples("stored", taken.stored);
    app.metrics.ratios.took_samples("left_out", count - taken.stored);
    Ok(Json(taken))
}

impl Samples {
    /// One host that has left the cloud must not cost the others their samples, so it is no error.
    fn into_batch(
        self,
        unknown: &BTreeSet<HostId>,
        oldest: Timestamp,
        now: Timestamp,
    ) -> Result<(Batch, Taken), Invalid> {
        let (mut taken, count) = (Taken::default(), self.samples.len());
        let most = format_args!("must have at most {MOST_SAMPLES}");
        Invalid::unless(count <= MOST_SAMPLES, "samples", most)?;
        let mut by_host: BTreeMap<HostId, Vec<HostSample>> = BTreeMap::new();
        for (n, sample) in self.samples.into_iter().enumerate() {
            let host = sample.host;
            let sample = sample
                .checked(now)
                .map_err(|invalid| invalid.within(format_args!("samples[{n}]")))?;
            if sample.at < oldest {
                taken.expired += 1;
            } else if !unknown.contains(&host) {
                taken.stored += 1;
                by_host.entry(host).or_default().push(sample);
            }
        }
        if count > 0 && taken.stored == 0 {
            let too_old = "is older than `retention_days`; times are in Unix seconds";
            Invalid::unless(taken.expired < count, "samples[0].at", too_old)?;
            Invalid::unless(
                taken.expired > 0,
                "samples[0].host",
                "is not a host that Berth knows",
            )?;
        }
        taken.unknown_hosts.extend(unknown.iter().take(MOST_UNKNOWN_LISTED));
        let mut batch = Batch::default();
        by_host.into_iter().for_each(|(host, samples)| batch.add(host, samples));
        Ok((batch, taken))
    }
}

impl Sample {
    fn checked(self, now: Timestamp) -> Result<HostSample, Invalid> {
        let Self { at, cpu_cores, ram_used_mib, signals, mut vms, .. } = self;
        let at = at.map_or(now, Timestamp);
        let future = "is in the future; times are in Unix seconds";
        Invalid::unless(at.0 <= now.0 + CLOCK_SKEW_S, "at", future)?;
        Invalid::unless(
            vms.len() <= MOST_VMS,
            "vms",
            format_args!("must have at most {MOST_VMS}"),
        )?;
        check_use(cpu_cores, ram_used_mib)?;
        for (n, vm) in vms.iter().enumerate() {
            check_use(vm.cpu_cores, vm.ram_used_mib)
                .map_err(|invalid| invalid.within(format_args!("vms[{n}]")))?;
        }
        vms.sort_by_key(|vm| vm.instance);
        let once_each = vms.windows(2).all(|pair| pair[0].instance != pair[1].instance);
        Invalid::unless(once_each, "vms", "lists a VM twice")?;
        let says_something = cpu_cores.or(ram_used_mib).is_some() || signals != Signals::default();
        Invalid::unless(says_something, "cpu_cores", "give this, `ram_used_mib` or a signal")?;
        let sample = HostSample { at, cpu_cores, ram_used_mib, signals, vms };
        sample.validate().map(|()| sample)
    }
}

fn check_use(cores: Option<f64>, mib: Option<f64>) -> Result<(), Invalid> {
    for (field, value, most) in [("cpu_cores", cores, MOST_CORES), ("ram_used_mib", mib, MOST_MIB)]
    {
        let sane = value.is_none_or(|value| (0.0..=most).contains(&value));
        Invalid::unless(sane, field, format_args!("must be from 0 to {most}"))?;
    }
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Window {
    /// Unix seconds. A day ago, if left out.
    since: Option<i64>,
    /// Whether to include each VM's use.
    #[serde(default)]
    vms: bool,
}

/// Lists a host's stored samples, oldest first.
#[utoipa::path(
    get, path = "/v1/hosts/{uuid}/samples",
    params(("uuid" = HostId, Path), Window),
    responses((status = OK, body = Samples)),
)]
pub async fn of_host(
    app: State,
    Id(host): Id<HostId>,
    Query(window): Query<Window>,
) -> Result<Json<Samples>> {
    if app.store.read_latest(|fleet| fleet.host(host).is_none()).await? {
        return Err(ApiError::not_found(format_args!("no host {host}")));
    }
    let since = Timestamp(window.since.unwrap_or(clock::now().0 - 24 * 3600));
    let stored = samples::read(app.store.pool(), &[(host, since)]).await?;
    let listed = move |HostSample { at, cpu_cores, ram_used_mib, signals, vms }| {
        let vms = if window.vms { vms } else { Vec::new() };
        (at >= since).then_some(Sample {
            host,
            at: Some(at.0),
            cpu_cores,
            ram_used_mib,
            signals,
            vms,
        })
    };
    let samples = spawn_blocking(move || {
        stored.values().flat_map(|stored| stored.samples()).filter_map(listed).collect()
    });
    Ok(Json(Samples { samples: samples.await.map_err(ApiError::unavailable)? }))
}

/// Tells how pulling from Prometheus goes, and which hosts and targets could not be matched.
#[utoipa::path(get, path = "/v1/prometheus", responses((status = OK, body = Status)))]
pub async fn prometheus(app: State) -> Result<Json<Status>> {
    if app.prometheus.is_none() {
        return Err(ApiError::not_found("the config file sets no `[prometheus] url`"));
    }
    Ok(Json(Status::read(app.store.pool()).await?))
}
