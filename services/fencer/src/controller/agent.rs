//! Running a fence agent: with no shell, no arguments and a time limit.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::core::protocol::{self, Action, Exit, Power, Secret};
use crate::core::target::Target;

const MOST_OUTPUT: u64 = 256 << 10;

/// A run that did not say how the machine is. It holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{agent} {action}: {cause}")]
pub struct AgentError {
    agent: String,
    action: Action,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot use the secret {}: {}", .0.display(), .1)]
    Secret(PathBuf, String),
    #[error("cannot run it: {0}")]
    Run(#[from] io::Error),
    #[error("it did not end within {0:?}, and was killed")]
    TimedOut(Duration),
    #[error("{0}")]
    Failed(String),
}

/// Secrets are read for each run, so they can rotate. Dropping this kills the agent.
pub async fn run(target: &Target, action: Action, limit: Duration) -> Result<Power, AgentError> {
    let attempt = async {
        let mut secrets = Vec::new();
        for (option, path) in &target.secrets {
            let file = tokio::fs::read(path).await.map_err(|error| error.to_string());
            let secret = file.and_then(|file| Ok(Secret::new(option, &file)?));
            secrets.push(secret.map_err(|why| Cause::Secret(path.clone(), why))?);
        }
        let exit = execute(&target.agent, &protocol::input(target, &secrets, action)).await?;
        exit.judge(action, &secrets).map_err(Cause::Failed)
    };
    let outcome = tokio::time::timeout(limit, attempt).await.unwrap_or(Err(Cause::TimedOut(limit)));
    outcome.map_err(|cause| AgentError { agent: target.agent.clone(), action, cause })
}

/// An agent with what it has started, such as ipmitool.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // There is no id once the agent has been waited for, and another process could take it.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

async fn execute(agent: &str, input: &str) -> io::Result<Exit> {
    let mut command = Command::new(agent);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut group = ProcessGroup(command.spawn()?);
    let (stdin, stdout, stderr) =
        (group.0.stdin.take(), group.0.stdout.take(), group.0.stderr.take());
    let write = async {
        // If the agent ends without reading, its own complaint says more than the broken pipe.
        stdin?.write_all(input.as_bytes()).await.ok()
    };
    let (_, stdout, stderr) =
        tokio::try_join!(async { Ok(write.await) }, read(stdout), read(stderr))?;
    Ok(Exit { code: group.0.wait().await?.code(), stdout, stderr })
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(MOST_OUTPUT).read_to_end(&mut bytes).await?;
    if bytes.len() as u64 == MOST_OUTPUT {
        return Err(io::Error::other(format!("it printed over {} KiB", MOST_OUTPUT >> 10)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
