//! Long-running children, and the host that owns them.
//!
//! A [`Process`] is only a handle: the child runs until it is told to stop or its sandbox ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::host::ports::Ports;
use crate::host::watchdog::Watchdog;
use crate::wait::eventually;

/// All that a child inherits. Anything else could point it at a real cluster, proxy or collector.
const INHERITED: [&str; 4] = ["PATH", "RUST_BACKTRACE", "RUST_LOG", "LLVM_PROFILE_FILE"];
const TAIL_LINES: usize = 40;

/// A sandbox's share of the machine: a folder, ports and processes, all given back on drop.
pub(crate) struct Host {
    pub(crate) folder: PathBuf,
    processes: Mutex<Vec<Process>>,
    watchdog: Watchdog,
    pub(crate) ports: Ports,
}

impl Host {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("moorage-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .context("creating the sandbox's folder")?;
        let watchdog = Watchdog::start(folder.path())?;
        Ok(Self {
            folder: folder.keep(),
            processes: Mutex::default(),
            watchdog,
            ports: Ports::default(),
        })
    }

    /// Where the administrator's kubeconfig is kept.
    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// Writes a file into the folder and returns its path.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// A command that ends with the sandbox and knows of no other cluster.
    pub(crate) fn command(&self, program: &Path) -> process::Command {
        let mut command = process::Command::new(program);
        command
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("HOME", &self.folder)
            .env("TMPDIR", &self.folder)
            .env("KUBECONFIG", self.kubeconfig())
            .stdin(Stdio::null())
            .process_group(self.watchdog.group());
        command
    }

    /// Starts `command` with its output in a log file of its own.
    pub(crate) fn spawn(&self, name: &str, mut command: process::Command) -> Result<Process> {
        let mut processes = self.processes.lock();
        let log_path = self.folder.join(format!("{}-{name}.log", processes.len()));
        let log = File::options().create(true).append(true).open(&log_path)?;
        command.stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("starting {name}"))?;
        let process = Process(Arc::new(Shared {
            name: name.to_owned(),
            log_path,
            command: Mutex::new(command),
            child: Mutex::new(child),
        }));
        processes.push(process.clone());
        Ok(process)
    }

    pub(crate) fn processes(&self) -> Vec<Process> {
        self.processes.lock().clone()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // The watchdog would kill these too, but only their parent can wait until they are gone.
        for process in self.processes.get_mut().iter().rev() {
            let mut child = process.0.child.lock();
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// A handle to a long-running child. Dropping it leaves the child running until the sandbox ends.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    name: String,
    log_path: PathBuf,
    command: Mutex<process::Command>,
    child: Mutex<Child>,
}

impl Process {
    /// The name that it was started under.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The id of its current, or else its last, run.
    pub fn pid(&self) -> u32 {
        self.0.child.lock().id()
    }

    /// The file that takes its stdout and stderr.
    pub fn log_path(&self) -> &Path {
        &self.0.log_path
    }

    /// All that it has written to stdout and stderr, across restarts.
    pub fn log(&self) -> String {
        match fs::read(self.log_path()) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log_path().display()),
        }
    }

    /// The end of [`log`](Self::log).
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.0.child.lock().try_wait().ok().flatten()
    }

    /// Waits until it ends.
    pub async fn exited(&self) -> Result<ExitStatus> {
        let what = format!("{} exits", self.name());
        eventually(&what, || async { self.exit_status().context("it is still running") }).await
    }

    /// Sends SIGKILL, if it runs, and waits until it is gone.
    pub async fn kill(&self) -> Result<ExitStatus> {
        self.0.child.lock().kill()?;
        self.exited().await
    }

    /// Sends SIGTERM and waits until it ends.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exited().await
    }

    /// Sends SIGSTOP.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Sends any signal. It is an error if the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        // While the lock is held nobody reaps the child, so its id cannot pass to another process.
        let mut child = self.0.child.lock();
        if let Some(status) = child.try_wait()? {
            bail!("{} has already ended ({status})", self.name());
        }
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    /// Kills it, if it runs, and starts it again with the same arguments, and so on the same ports.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        let child = self.0.command.lock().spawn();
        *self.0.child.lock() = child.with_context(|| format!("restarting {}", self.name()))?;
        Ok(())
    }

    /// Like [`eventually`], but gives up at once if the process ends. A failure quotes its log.
    pub async fn until<T, F>(&self, what: &str, mut probe: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let outcome = eventually(what, || {
            let attempt = probe();
            async move {
                match self.exit_status() {
                    Some(status) => Ok(Err(anyhow!("it ended ({status}) before: {what}"))),
                    None => attempt.await.map(Ok),
                }
            }
        });
        outcome.await.flatten().map_err(|error| {
            anyhow!("{}: {error:#}\nIts log ends:\n{}", self.name(), self.log_tail())
        })
    }
}
