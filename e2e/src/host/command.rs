//! Programs run inside a sandbox: to completion, line by line, or in the background.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout};
use tokio::time::timeout;

use crate::host::process::{Host, Process};
use crate::tools::binary;
use crate::wait::WAIT_TIMEOUT;

pub(crate) enum Program {
    /// Located only when it is run, since that may mean building it.
    Moorage,
    At(PathBuf),
}

/// A program about to be run, with a clean environment whose `KUBECONFIG` is the sandbox's.
#[must_use = "nothing runs until `run`, `stdout`, `lines` or `spawn` is awaited"]
pub struct Command<'a> {
    host: &'a Host,
    program: Program,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    input: Vec<u8>,
}

/// What a finished program left.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl<'a> Command<'a> {
    pub(crate) fn new(host: &'a Host, program: Program) -> Self {
        Self { host, program, args: Vec::new(), env: Vec::new(), input: Vec::new() }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Sets what it reads on standard input.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    /// Runs it to its end, whatever its exit status.
    pub async fn run(self) -> Result<Output> {
        self.lines().await?.finish().await
    }

    /// Runs it to its end and returns its standard output. An exit status but 0 is an error.
    pub async fn stdout(self) -> Result<String> {
        let title = self.title();
        let Output { status, stdout, stderr } = self.run().await?;
        ensure!(status.success(), "`{title}` failed ({status}):\n{stderr}{stdout}");
        Ok(stdout)
    }

    /// Starts it, to read its standard output as it comes.
    pub async fn lines(self) -> Result<Lines> {
        let title = self.title();
        let mut child = tokio::process::Command::from(self.prepare().await?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("starting `{title}`"))?;
        let mut stdin = child.stdin.take().context("no pipe to stdin")?;
        let stdout = BufReader::new(child.stdout.take().context("no pipe from stdout")?);
        let mut stderr = child.stderr.take().context("no pipe from stderr")?;
        // A program may end without reading its input, so a failed write is no error.
        tokio::spawn(async move { stdin.write_all(&self.input).await });
        let stderr = tokio::spawn(async move {
            let mut bytes = Vec::new();
            let _ = stderr.read_to_end(&mut bytes).await;
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let stderr = stderr.map(Result::unwrap_or_default).boxed().shared();
        Ok(Lines { title, child, stdout, partial: Vec::new(), stderr })
    }

    /// Starts it in the background, with its output in a log named after `name`.
    pub async fn spawn(self, name: &str) -> Result<Process> {
        ensure!(self.input.is_empty(), "{name}: a background process takes no standard input");
        self.host.spawn(name, self.prepare().await?)
    }

    pub(crate) async fn prepare(&self) -> Result<std::process::Command> {
        let program = match &self.program {
            Program::Moorage => binary::locate().await?,
            Program::At(path) => path.clone(),
        };
        let mut command = self.host.command(&program);
        command.args(&self.args).envs(self.env.iter().cloned());
        Ok(command)
    }

    fn title(&self) -> String {
        let program = match &self.program {
            Program::Moorage => OsStr::new("moorage"),
            Program::At(path) => path.as_os_str(),
        };
        format!("{} {}", program.display(), self.args.join(OsStr::new(" ")).display())
    }
}

/// The output of a running program. Dropping it kills the program.
pub struct Lines {
    title: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
    /// The start of a line, kept here so that a cancelled read loses nothing.
    partial: Vec<u8>,
    stderr: Shared<BoxFuture<'static, String>>,
}

impl Lines {
    /// The next line, or `None` once the program has closed its output.
    pub async fn next(&mut self) -> Result<Option<String>> {
        timeout(WAIT_TIMEOUT, self.stdout.read_until(b'\n', &mut self.partial))
            .await
            .with_context(|| format!("`{}` printed no line for {WAIT_TIMEOUT:?}", self.title))??;
        let line = std::mem::take(&mut self.partial);
        Ok(String::from_utf8_lossy(&line).lines().next().map(str::to_owned))
    }

    /// Reads on to the first line that contains `text`, and returns that line.
    pub async fn until(&mut self, text: &str) -> Result<String> {
        let mut passed = Vec::new();
        let search = timeout(WAIT_TIMEOUT, async {
            while let Some(line) = self.next().await? {
                if line.contains(text) {
                    return Ok(line);
                }
                passed.push(line);
            }
            bail!("its output ended")
        });
        let error = match search.await {
            Ok(Ok(line)) => return Ok(line),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        let _ = self.child.kill().await;
        let stderr = self.stderr.clone().await;
        bail!("`{}` did not print {text:?}: {error}\n{}\n{stderr}", self.title, passed.join("\n"))
    }

    /// The program's id, until it has been seen to end.
    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for the program to end. `stdout` holds what had not been read yet.
    pub async fn finish(mut self) -> Result<Output> {
        let end = timeout(WAIT_TIMEOUT, async {
            self.stdout.read_to_end(&mut self.partial).await?;
            anyhow::Ok((self.child.wait().await?, self.stderr.await))
        });
        let end = end.await;
        let stdout = String::from_utf8_lossy(&self.partial).into_owned();
        let (status, stderr) = end.with_context(|| {
            format!("`{}` did not end within {WAIT_TIMEOUT:?}. It printed:\n{stdout}", self.title)
        })??;
        Ok(Output { status, stdout, stderr })
    }
}
