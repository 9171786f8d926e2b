//! A value made from files that may be replaced while the process runs.
//!
//! The files are read again on use, at most once a second, and compared by content: kubelet swaps
//! a mounted Secret by a symlink, which times and inodes do not reliably show. While the files are
//! unusable, as between the writes of a certificate and its key, the last good value stays.

use std::path::{Path, PathBuf};
use std::time::Duration;

use moorage_model::text::causes;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

const PERIOD: Duration = Duration::from_secs(1);

/// A file that a flag names is unreadable, or does not hold what it should.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} ({paths})")]
pub struct FileError {
    flag: &'static str,
    paths: String,
    source: BoxError,
}

type Contents = Vec<Vec<u8>>;
type Parser<T> = Box<dyn Fn(&Contents) -> Result<T, BoxError> + Send + Sync>;

pub(crate) struct Reloaded<T> {
    flag: &'static str,
    paths: Vec<PathBuf>,
    parse: Parser<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    read_at: Instant,
    /// What was last read, be it good or bad, or why it could not be.
    seen: Result<Contents, String>,
}

impl<T: Clone> Reloaded<T> {
    /// Reads the files of `flag`, which must be usable now.
    pub fn open<const N: usize>(
        flag: &'static str,
        paths: [impl AsRef<Path>; N],
        parse: impl Fn([&[u8]; N]) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Self, FileError> {
        let paths = paths.map(|path| path.as_ref().to_owned()).to_vec();
        let parse: Parser<T> = Box::new(move |files| parse(std::array::from_fn(|n| &*files[n])));
        let seen = read(&paths);
        let value = interpret(&seen, &parse).map_err(|source| {
            let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            FileError { flag, paths: paths.join(", "), source }
        })?;
        let state = Mutex::new(State { value, read_at: Instant::now(), seen });
        Ok(Self { flag, paths, parse, state })
    }

    /// The newest good value.
    pub fn current(&self) -> T {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= PERIOD {
            state.read_at = Instant::now();
            let seen = read(&self.paths);
            if seen != state.seen {
                match interpret(&seen, &self.parse) {
                    Ok(value) => {
                        state.value = value;
                        tracing::info!("reloaded {}", self.flag);
                    }
                    Err(error) => {
                        tracing::warn!(
                            error = causes(&*error),
                            "keeping the last good {}",
                            self.flag
                        );
                    }
                }
                state.seen = seen;
            }
        }
        state.value.clone()
    }
}

fn read(paths: &[PathBuf]) -> Result<Contents, String> {
    paths.iter().map(|path| std::fs::read(path).map_err(|error| error.to_string())).collect()
}

fn interpret<T>(seen: &Result<Contents, String>, parse: &Parser<T>) -> Result<T, BoxError> {
    parse(seen.as_ref().map_err(String::as_str)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_is_taken_up_and_a_broken_or_missing_file_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("depth");
        let open = || {
            Reloaded::open("--depth", [&path], |[text]| Ok(str::from_utf8(text)?.parse::<u8>()?))
        };
        assert!(open().err().unwrap().to_string().starts_with("cannot use --depth (/"));

        std::fs::write(&path, "1").unwrap();
        let depth = open().unwrap();
        for (text, expected) in [(Some("2"), 2), (Some("deep"), 2), (None, 2), (Some("3"), 3)] {
            match text {
                Some(text) => std::fs::write(&path, text).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            }
            tokio::time::advance(PERIOD).await;
            assert_eq!(depth.current(), expected, "{text:?}");
        }
    }
}
