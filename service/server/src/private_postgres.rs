//! A Postgres cluster of Berth's own, from the system's programs, reachable only through a socket
//! in its own folder.
//!
//! Postgres is given that folder as `/proc/self/fd/N`. So it need not be able to walk the path,
//! which matters when root hands it to an unprivileged user, and the socket's path is always short.
//! The same descriptor carries a lock that every Postgres process inherits: whoever gets the lock
//! knows that the last cluster is gone, however it died.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid};
use sqlx::postgres::PgConnectOptions;

const USER: &str = "berth";
const PORT: u16 = 5432;
const TICK: Duration = Duration::from_millis(20);
/// How long a cluster whose Berth was killed may take to notice and stop.
const LOCK_WAIT: Duration = Duration::from_secs(15);
const START_WAIT: Duration = Duration::from_secs(300);

/// Dropping it stops the cluster.
pub struct PrivatePostgres {
    options: PgConnectOptions,
    stop: Option<mpsc::Sender<()>>,
    supervisor: Option<JoinHandle<()>>,
}

impl PrivatePostgres {
    /// Creates the cluster if need be, and blocks until it accepts connections.
    pub fn start(folder: &Path) -> Result<Self> {
        let cluster = Cluster::open(folder)?;
        let options = PgConnectOptions::new_without_pgpass().socket(cluster.alias());
        let options = options.port(PORT).username(USER).database("postgres");
        let (started, outcome) = mpsc::channel();
        let (stop, stopped) = mpsc::channel();
        // The parent-death signal follows the thread that forked, so that one has to stay.
        let supervisor =
            thread::Builder::new().name("postgres".into()).spawn(move || {
                match cluster.create().and_then(|()| cluster.launch()) {
                    Ok(postmaster) => {
                        let _ = started.send(Ok(()));
                        cluster.supervise(postmaster, &stopped);
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        outcome.recv()?.context("cannot start the private Postgres cluster")?;
        Ok(Self { options, stop: Some(stop), supervisor: Some(supervisor) })
    }

    /// Good in this process only.
    pub fn options(&self) -> PgConnectOptions {
        self.options.clone()
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        self.stop.take();
        self.supervisor.take().map(JoinHandle::join);
    }
}

struct Cluster {
    folder: PathBuf,
    handle: File,
    /// Who runs it, if not the current user.
    owner: Option<(u32, u32)>,
}

impl Cluster {
    fn open(folder: &Path) -> Result<Self> {
        let context = || format!("cannot use {}", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(context)?;
        let handle = File::open(folder).with_context(context)?;
        // The socket asks for no password, so even a folder that was there already must be closed.
        handle.set_permissions(Permissions::from_mode(0o700)).with_context(context)?;
        let deadline = Instant::now() + LOCK_WAIT;
        while handle.try_lock().is_err() {
            ensure!(
                Instant::now() < deadline,
                "another Berth is using {}; replicas share a DATABASE_URL, not a state folder",
                folder.display()
            );
            thread::sleep(TICK);
        }
        let owner = geteuid().is_root().then(|| unprivileged_owner(&handle)).transpose()?;
        Ok(Self { folder: folder.to_owned(), handle, owner })
    }

    fn alias(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    fn create(&self) -> Result<()> {
        if self.folder.join("data").exists() {
            return Ok(());
        }
        // Built under another name, so that a crash never leaves half a cluster in use.
        let draft = self.folder.join("data.new");
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        let mut initdb = self.command("initdb", None)?;
        initdb.args(["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", "-U", USER]);
        let status = initdb.arg(format!("{}/data.new", self.alias())).status()?;
        ensure!(status.success(), "initdb failed: {}", self.last_words());
        nix::unistd::syncfs(&self.handle)?;
        fs::rename(draft, self.folder.join("data"))?;
        Ok(self.handle.sync_all()?)
    }

    fn launch(&self) -> Result<Child> {
        // They name a process that is gone, whose number may be another's by now.
        let pid_file = self.folder.join("data/postmaster.pid");
        for stale in [&pid_file, &self.folder.join(format!(".s.PGSQL.{PORT}.lock"))] {
            let _ = fs::remove_file(stale);
        }
        let version = fs::read_to_string(self.folder.join("data/PG_VERSION"))?;
        let mut postgres = self.command("postgres", Some(version.trim()))?;
        postgres.args(["-D", &format!("{}/data", self.alias()), "-k", &self.alias()]);
        postgres.args(["-c", "listen_addresses=", "-p", &PORT.to_string()]);
        let mut postmaster = postgres.spawn()?;

        let deadline = Instant::now() + START_WAIT;
        let is_ready = |status: String| status.lines().any(|line| line.trim() == "ready");
        while !fs::read_to_string(&pid_file).is_ok_and(is_ready) {
            if postmaster.try_wait()?.is_some() || Instant::now() > deadline {
                stop(&mut postmaster);
                bail!("postgres did not start: {}", self.last_words());
            }
            thread::sleep(TICK);
        }
        Ok(postmaster)
    }

    fn supervise(&self, mut postmaster: Child, stopped: &mpsc::Receiver<()>) {
        while stopped.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
            if !matches!(postmaster.try_wait(), Ok(None)) && self.backends_are_gone() {
                tracing::error!("the private Postgres cluster stopped; starting it again");
                match self.launch() {
                    Ok(again) => postmaster = again,
                    Err(error) => tracing::error!("{error:#}"),
                }
            }
        }
        stop(&mut postmaster);
    }

    /// A dead postmaster's backends may still be writing. Each of them works in the data folder.
    fn backends_are_gone(&self) -> bool {
        let Ok(data) = fs::canonicalize(self.folder.join("data")) else { return false };
        let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|p| p.path());
        !processes.any(|process| {
            fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == data)
                && fs::read_to_string(process.join("comm")).is_ok_and(|c| c.trim() == "postgres")
        })
    }

    #[allow(unsafe_code)]
    fn command(&self, program: &str, version: Option<&str>) -> Result<Command> {
        let log = OpenOptions::new().create(true).append(true).open(self.folder.join("log"))?;
        let mut command = Command::new(find(program, version)?);
        command.env_clear().current_dir("/").stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        // Ctrl-C is for Berth, which drains before it stops the cluster.
        command.process_group(0);
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        let folder = self.handle.as_raw_fd();
        // SAFETY: both calls are plain system calls, and `folder` is open as long as `self` lives.
        unsafe {
            command.pre_exec(move || {
                fcntl(BorrowedFd::borrow_raw(folder), FcntlArg::F_SETFD(FdFlag::empty()))?;
                Ok(prctl::set_pdeathsig(Signal::SIGINT)?)
            });
        }
        Ok(command)
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(5)..].join("\n")
    }
}

/// Asks for a fast shutdown, and waits for it.
fn stop(postmaster: &mut Child) {
    if matches!(postmaster.try_wait(), Ok(None)) {
        let _ = kill(Pid::from_raw(postmaster.id().cast_signed()), Signal::SIGINT);
        let _ = postmaster.wait();
    }
}

/// Postgres refuses to run as root.
fn unprivileged_owner(folder: &File) -> Result<(u32, u32)> {
    let metadata = folder.metadata()?;
    if metadata.uid() != 0 {
        return Ok((metadata.uid(), metadata.gid()));
    }
    let user = ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok().flatten());
    let user =
        user.context("as root, Berth needs a `postgres` or `nobody` user to run Postgres")?;
    let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
    std::os::unix::fs::fchown(folder, Some(uid), Some(gid))?;
    Ok((uid, gid))
}

/// Debian keeps each major version's programs in a folder of its own, off the PATH. A cluster
/// needs the version that made it.
pub(crate) fn find(program: &str, version: Option<&str>) -> Result<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    let installed = fs::read_dir(debian).into_iter().flatten().flatten();
    let mut versions: Vec<u32> =
        installed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    versions.retain(|found| version.is_none_or(|wanted| wanted == found.to_string()));
    versions.sort_unstable();
    let debian = versions.iter().rev().map(|version| debian.join(format!("{version}/bin")));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut programs = debian.chain(std::env::split_paths(&path)).map(|dir| dir.join(program));
    programs.find(|program| program.is_file()).with_context(|| {
        let version = version.unwrap_or("14 or later");
        format!("`{program}` is missing: install Postgres {version}, or set DATABASE_URL")
    })
}
