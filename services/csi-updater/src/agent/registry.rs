//! The plugins in kubelet's registration folder.
//!
//! The folder is small, so it is read whole twice a second; that also covers one that appears late
//! or is replaced. Each socket is asked what it is until it answers, apart from the others. As in
//! kubelet, a plugin then counts as registered until its socket file goes or is replaced.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use moorage_model::text::printable;
use moorage_proto::csiupdater::v1 as api;
use moorage_runtime::backoff::Backoff;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tokio_stream::StreamMap;

use super::plugin::{self, Identity};

const SCAN_PERIOD: Duration = Duration::from_millis(500);

/// One socket file. They order by age, and one made anew under the same name is another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Socket {
    made: (i64, i64),
    inode: u64,
    path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Answer {
    Csi { identity: Identity, registration: u64 },
    OtherType,
    Error(String),
}

/// What is known of the folder.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    answers: BTreeMap<Socket, Answer>,
    /// Folders that could not be read.
    unreadable: Vec<String>,
}

impl Registry {
    /// Where `driver` may answer, newest first. During an upgrade there can be two.
    pub fn endpoints(&self, driver: &str) -> Vec<PathBuf> {
        let of_driver = self.plugins().rev().filter(|(identity, _)| identity.driver == driver);
        of_driver.map(|(identity, _)| identity.endpoint.clone()).collect()
    }

    /// The folder as it is reported to csi-updater.
    pub fn report(&self) -> api::Plugins {
        let newest: BTreeMap<_, _> =
            self.plugins().map(|(identity, number)| (identity.driver.clone(), number)).collect();
        let plugins =
            newest.into_iter().map(|(driver, registration)| api::Plugin { driver, registration });
        let troubles = self.answers.values().filter_map(|answer| match answer {
            Answer::Error(trouble) => Some(trouble),
            _ => None,
        });
        let troubles = self.unreadable.iter().chain(troubles).cloned().collect();
        api::Plugins { plugins: plugins.collect(), troubles }
    }

    fn plugins(&self) -> impl DoubleEndedIterator<Item = (&Identity, u64)> {
        self.answers.values().filter_map(|answer| match answer {
            Answer::Csi { identity, registration } => Some((identity, *registration)),
            _ => None,
        })
    }

    /// Forgets the sockets that `scan` did not find, and returns whether anything changed.
    fn sweep(&mut self, scan: &Scan) -> bool {
        let known = self.answers.len();
        self.answers.retain(|socket, answer| {
            let stays = scan.sockets.contains(socket);
            if !stays && let Answer::Csi { identity, .. } = answer {
                tracing::info!(driver = identity.driver, "a plugin is gone");
            }
            stays
        });
        for trouble in scan.unreadable.iter().filter(|new| !self.unreadable.contains(new)) {
            tracing::warn!("{}", printable(trouble));
        }
        let before = std::mem::replace(&mut self.unreadable, scan.unreadable.clone());
        known != self.answers.len() || before != self.unreadable
    }

    /// Records what a socket said, and returns whether that is a change.
    fn note(&mut self, socket: Socket, answer: Answer) -> bool {
        if self.answers.get(&socket) == Some(&answer) {
            return false;
        }
        match &answer {
            Answer::Csi { identity, .. } => {
                tracing::info!(driver = identity.driver, endpoint = ?identity.endpoint, "found a plugin");
            }
            Answer::OtherType => tracing::debug!(socket = ?socket.path, "not a CSI plugin"),
            Answer::Error(trouble) => tracing::warn!("skipped: {}", printable(trouble)),
        }
        self.answers.insert(socket, answer);
        true
    }
}

/// Keeps `registry` in step with `folder`.
pub async fn follow(folder: PathBuf, registry: watch::Sender<Registry>) {
    let mut inquiries = StreamMap::new();
    let mut scans = tokio::time::interval(SCAN_PERIOD);
    scans.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = scans.tick() => {
                let folder = folder.clone();
                let Ok(scan) = tokio::task::spawn_blocking(move || Scan::of(folder)).await else {
                    return;
                };
                let asked: Vec<Socket> = inquiries.keys().cloned().collect();
                for gone in asked.iter().filter(|socket| !scan.sockets.contains(socket)) {
                    inquiries.remove(gone);
                }
                for new in scan.sockets.iter().filter(|socket| !asked.contains(socket)) {
                    inquiries.insert(new.clone(), inquire(new.path.clone()));
                }
                registry.send_if_modified(|registry| registry.sweep(&scan));
            }
            Some((socket, answer)) = inquiries.next() => {
                registry.send_if_modified(|registry| registry.note(socket, answer));
            }
        }
    }
}

/// A socket's answers until one is final. The stream stays open, to mark the socket as asked.
fn inquire(socket: PathBuf) -> BoxStream<'static, Answer> {
    let answers = async_stream::stream! {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let plugin = loop {
            match plugin::identify(&socket).await {
                Ok(plugin) => break plugin,
                Err(error) => yield Answer::Error(error.to_string()),
            }
            backoff.wait().await;
        };
        let registration = fastrand::u64(..);
        yield plugin.map_or(Answer::OtherType, |identity| Answer::Csi { identity, registration });
    };
    answers.chain(futures::stream::pending()).boxed()
}

/// One reading of the folder and its subfolders.
#[derive(Default)]
struct Scan {
    sockets: Vec<Socket>,
    unreadable: Vec<String>,
}

impl Scan {
    fn of(root: PathBuf) -> Self {
        let (mut scan, mut folders) = (Self::default(), vec![root]);
        while let Some(folder) = folders.pop() {
            match fs::read_dir(&folder) {
                Ok(entries) => {
                    for entry in entries.flatten() {
                        // A link to a folder is not followed, so there are no loops.
                        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                            folders.push(entry.path());
                        } else {
                            scan.sockets.extend(Socket::at(&entry.path()));
                        }
                    }
                }
                Err(error) => {
                    scan.unreadable.push(format!("cannot read {}: {error}", folder.display()));
                }
            }
        }
        scan
    }
}

impl Socket {
    /// The socket at `path`, unless it is another kind of file or, as for kubelet, hidden.
    fn at(path: &Path) -> Option<Self> {
        let hidden = path.file_name()?.as_encoded_bytes().starts_with(b".");
        let file =
            fs::metadata(path).ok().filter(|file| !hidden && file.file_type().is_socket())?;
        let made = (file.mtime(), file.mtime_nsec());
        Some(Self { made, inode: file.ino(), path: path.to_owned() })
    }
}
