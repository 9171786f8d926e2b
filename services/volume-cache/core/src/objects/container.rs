//! A container that does not run, and whether a volume is why.
//!
//! The words that are looked for are those of the kernel, the kubelet and the container runtimes.

use jiff::Timestamp;
use moorage_model::{Name, wire};

use super::record::{Message, message};

/// How a volume fails a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The kubelet or the runtime cannot put it into the container.
    Mount,
    /// Its file system has turned read-only.
    ReadOnly,
    /// The pod asks for it read-only, and writes to it.
    MountedReadOnly,
    /// It is full.
    Full,
    /// The device or the server behind it fails.
    Io,
    /// The container's user may not use its files.
    Permission,
}

const ERRORS: [(Fault, &[&str]); 4] = [
    (Fault::ReadOnly, &["read-only file system", "read only file system", "erofs"]),
    (Fault::Full, &["no space left", "disk quota exceeded", "enospc", "disk full", "disk is full"]),
    (
        Fault::Io,
        &[
            "input/output error",
            "stale file handle",
            "stale nfs file handle",
            "transport endpoint is not connected",
            "structure needs cleaning",
        ],
    ),
    (Fault::Permission, &["permission denied", "operation not permitted"]),
];

/// The reasons for which a container is not even started, and the words that then mean a mount.
const NOT_STARTED: [&str; 5] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "StartError",
    "ContainerCannotRun",
];
const MOUNT_WORDS: [&str; 9] = [
    "subpath",
    "volumemount",
    "error mounting",
    "mountpoint",
    "/volumes/kubernetes.io~",
    "relabel",
    "shared mount",
    "volume configuration",
    "file handle",
];

/// A container that cannot start, has died, or has died on a volume and runs again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerProblem {
    /// The container.
    pub container: Name,
    /// Kubernetes' reason, such as `ImagePullBackOff`.
    pub reason: Name,
    /// The kubelet's words, or the container's last.
    pub message: Message,
    /// When it last died, if it has run.
    pub died: Option<Timestamp>,
    /// When it started again, if it runs.
    pub restarted: Option<Timestamp>,
    /// It is running and ready again.
    pub recovered: bool,
    /// How a volume fails it, if one does.
    pub fault: Option<Fault>,
    /// Which of the pod's volumes does, if the words say.
    pub volume: Option<Name>,
}

impl ContainerProblem {
    /// Whether Kubernetes' reason alone shows that no volume is why.
    pub fn has_other_cause(&self) -> bool {
        self.reason.contains("Image")
            || matches!(&*self.reason, "OOMKilled" | "CreateContainerConfigError")
            || self.message.contains("executable file not found")
    }

    /// `is_storage` says whether the pod's volume of that name outlives the pod.
    pub(super) fn of(
        status: &wire::ContainerStatus,
        spec: Option<&wire::Container>,
        is_storage: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let waiting = status.state.waiting.as_ref().filter(|it| !is_creating(it));
        let ended = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
        let ended = ended.filter(|it| it.exit_code != 0);
        let (reason, words) = match (waiting, ended) {
            (Some(waiting), Some(ended)) if waiting.reason == "CrashLoopBackOff" => {
                (&ended.reason, &ended.message)
            }
            (Some(waiting), _) => (&waiting.reason, &waiting.message),
            (None, ended) => ended.map(|it| (&it.reason, &it.message))?,
        };
        let mounts = spec.map_or(&[][..], |spec| &spec.volume_mounts);
        let mut problem = Self {
            container: Name::new(&status.name),
            reason: Name::new(
                waiting.filter(|_| reason != "OOMKilled").map_or(reason, |it| &it.reason),
            ),
            message: message(words),
            died: ended.and_then(|it| it.finished_at.get()),
            restarted: status.state.running.as_ref().and_then(|it| it.started_at.get()),
            recovered: status.state.running.is_some() && status.ready,
            fault: None,
            volume: None,
        };
        if NOT_STARTED.contains(&&**reason) {
            problem.fault = names_a_mount(words).then_some(Fault::Mount);
            let named = mounts.iter().find(|it| words.contains(&format!("\"{}\"", it.name)));
            problem.volume = named.map(|mount| Name::new(&mount.name));
        } else if matches!(&**reason, "Error" | "") {
            let sealed = spec.is_some_and(|it| it.security_context.read_only_root_filesystem);
            let found = words
                .lines()
                .rev()
                .find_map(|line| Some((line, blame(line, mounts, sealed, &is_storage)?)));
            if let Some((line, (fault, volume))) = found {
                (problem.message, problem.fault, problem.volume) =
                    (message(line), Some(fault), volume);
            }
        }
        (!problem.recovered || problem.fault.is_some()).then_some(problem)
    }
}

/// Whether the kubelet says only that it has not come to the container yet.
pub(super) fn is_creating(waiting: &wire::ContainerWaiting) -> bool {
    matches!(&*waiting.reason, "" | "ContainerCreating" | "PodInitializing")
}

/// Whether the kubelet's or the runtime's `words` are about a mount.
pub(super) fn names_a_mount(words: &str) -> bool {
    let lower = words.to_lowercase();
    MOUNT_WORDS.iter().any(|it| lower.contains(it))
}

/// The error of a file system that `words` report.
pub(super) fn error_in(words: &str) -> Option<Fault> {
    let lower = words.to_lowercase();
    ERRORS
        .iter()
        .find(|(_, errors)| errors.iter().any(|it| lower.contains(it)))
        .map(|(fault, _)| *fault)
}

/// The fault that `line` reports, unless it is of a file that is on no storage volume.
pub(super) fn blame(
    line: &str,
    mounts: &[wire::VolumeMount],
    sealed_root: bool,
    is_storage: impl Fn(&str) -> bool,
) -> Option<(Fault, Option<Name>)> {
    let lower = line.to_lowercase();
    let fault = error_in(line)?;
    let words = line.split(|c: char| c.is_whitespace() || "\"'`:,;=()[]<>‘’".contains(c));
    let paths: Vec<_> = words.filter(|word| word.len() > 1 && word.starts_with('/')).collect();
    let holder = |path: &&str| {
        let holds = |mount: &&wire::VolumeMount| {
            let rest = path.strip_prefix(mount.mount_path.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        mounts.iter().filter(holds).max_by_key(|mount| mount.mount_path.len())
    };
    if let Some(mount) = paths.iter().filter_map(holder).find(|mount| is_storage(&mount.name)) {
        let asked = fault == Fault::ReadOnly && mount.read_only;
        return Some((
            if asked { Fault::MountedReadOnly } else { fault },
            Some(Name::new(&mount.name)),
        ));
    }
    // Without a path, only an error that nothing else in the container would give points at a volume.
    let has_other_cause = match fault {
        Fault::Permission => true,
        Fault::ReadOnly => sealed_root,
        _ => {
            lower.contains("inotify")
                || lower.contains("watcher")
                || lower.contains("shared memory")
        }
    };
    let has_storage = mounts.iter().any(|mount| is_storage(&mount.name));
    (paths.is_empty() && has_storage && !has_other_cause).then_some((fault, None))
}
