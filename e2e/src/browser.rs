//! One tab of a headless Chromium, driven over the DevTools protocol on a pipe.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::objects::text;
use crate::sandbox::Sandbox;
use crate::tools::chromium;
use crate::wait::{PATIENCE, eventually};

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Chromium reads commands from descriptor 3, and answers on 4.
const WITH_PIPES: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >&2"#;

/// A browser. It ends when it is dropped, or with its sandbox.
pub struct Browser {
    pipe: Mutex<Pipe>,
    session: String,
    log: PathBuf,
    _child: Child,
}

struct Pipe {
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    /// The start of a message, kept here so that a cancelled read loses nothing.
    partial: Vec<u8>,
    sent: u64,
    complaints: Vec<String>,
}

impl Sandbox {
    /// Starts a browser with a blank tab of 1440 by 900, which can reach 127.0.0.1 alone.
    pub async fn browser(&self) -> Result<Browser> {
        let name = format!("browser-{:x}", fastrand::u32(..));
        let profile = self.folder().join(name);
        let log = profile.with_extension("log");
        let command = (self.command("/bin/sh").args(["-c", WITH_PIPES, "sh"]))
            .arg(chromium().await?)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.display()))
            // As root, Chromium does not start with its own sandbox.
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = tokio::process::Command::from(command.prepare().await?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        let pipe = Mutex::new(Pipe {
            commands: child.stdin.take().context("no pipe to the browser")?,
            answers: BufReader::new(child.stdout.take().context("no pipe from the browser")?),
            partial: Vec::new(),
            sent: 0,
            complaints: Vec::new(),
        });
        let mut browser = Browser { pipe, session: String::new(), log, _child: child };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await?;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session =
            text(&browser.call("Target.attachToTarget", attach).await?["sessionId"]).into();
        for domain in ["Runtime.enable", "Log.enable"] {
            browser.call(domain, json!({})).await?;
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await?;
        browser.resize(1440, 900).await?;
        Ok(browser)
    }
}

impl Browser {
    /// Makes any call of the DevTools protocol.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        let mut command = json!({"method": method, "params": params});
        if !self.session.is_empty() {
            command["sessionId"] = json!(self.session);
        }
        let answer = timeout(PATIENCE, async { self.pipe.lock().await.exchange(command).await });
        let mut answer = answer.await.context("no answer").flatten().with_context(|| {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            format!("calling {method} in the browser, whose log is:\n{log}")
        })?;
        ensure!(answer["error"].is_null(), "{method}: {}", answer["error"]);
        Ok(answer["result"].take())
    }

    /// Begins to load `url`.
    pub async fn open(&self, url: &str) -> Result<()> {
        let outcome = self.call("Page.navigate", json!({"url": url})).await?;
        ensure!(outcome["errorText"].is_null(), "cannot open {url}: {outcome}");
        Ok(())
    }

    /// Sets the size of the window.
    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await.map(drop)
    }

    /// Sets a media feature such as `prefers-color-scheme`, and resets the others.
    pub async fn prefer(&self, name: &str, value: &str) -> Result<()> {
        let features = json!({"features": [{"name": name, "value": value}]});
        self.call("Emulation.setEmulatedMedia", features).await.map(drop)
    }

    /// The value of a JavaScript expression, once it has settled.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", request).await?;
        let thrown = &outcome["exceptionDetails"];
        ensure!(thrown.is_null(), "{expression} threw {}", thrown["exception"]["description"]);
        Ok(outcome["result"]["value"].take())
    }

    /// Waits until `expression` is `expected`.
    pub async fn until(&self, expression: &str, expected: impl Into<Value>) -> Result<()> {
        let expected = expected.into();
        eventually(&format!("{expression} is {expected}"), || async {
            let value = self.evaluate(expression).await?;
            ensure!(value == expected, "it is {value}");
            Ok(())
        })
        .await
    }

    /// Waits until the element at `selector` is in sight and has `words` in this order.
    pub async fn shows(&self, selector: &str, words: &[&str]) -> Result<()> {
        let element = format!("document.querySelector({})", json!(selector));
        let read = format!("{element}.checkVisibility() ? {element}.innerText : null");
        eventually(&format!("{selector} shows {words:?}"), || async {
            let shown = self.evaluate(&read).await?;
            let shown = shown.as_str().context("it is hidden")?;
            let rest = words.iter().try_fold(shown, |rest, word| Some(rest.split_once(word)?.1));
            rest.map(drop).with_context(|| format!("it shows:\n{shown}"))
        })
        .await
    }

    /// Presses a key, by its name in the DOM.
    pub async fn press(&self, key: &str) -> Result<()> {
        let (code, text) = match key {
            "Enter" => (13, "\r"),
            "Tab" => (9, ""),
            _ if key.len() == 1 => (0, key),
            _ => (0, ""),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    /// Enters `text` where the focus is.
    pub async fn enter(&self, text: &str) -> Result<()> {
        self.call("Input.insertText", json!({"text": text})).await.map(drop)
    }

    /// Saves what the window shows as a PNG.
    pub async fn screenshot(&self, path: impl AsRef<Path>) -> Result<()> {
        let picture = self.call("Page.captureScreenshot", json!({})).await?;
        Ok(fs::write(path, STANDARD.decode(text(&picture["data"]))?)?)
    }

    /// Fails if a script has thrown, or the browser has blocked something.
    pub async fn has_no_complaints(&self) -> Result<()> {
        self.evaluate("0").await?;
        let complaints = &self.pipe.lock().await.complaints;
        ensure!(complaints.is_empty(), "the browser complained: {complaints:#?}");
        Ok(())
    }
}

impl Pipe {
    async fn exchange(&mut self, mut command: Value) -> Result<Value> {
        self.sent += 1;
        command["id"] = json!(self.sent);
        self.commands.write_all(format!("{command}\0").as_bytes()).await?;
        loop {
            self.answers.read_until(0, &mut self.partial).await?;
            let whole = std::mem::take(&mut self.partial);
            let Some(json) = whole.strip_suffix(&[0]) else { bail!("the browser has ended") };
            let message: Value = serde_json::from_slice(json)?;
            let entry = &message["params"]["entry"];
            if message["id"] == self.sent {
                return Ok(message);
            } else if message["method"] == "Runtime.exceptionThrown"
                // A request that fails is logged too, and the page is meant to cope with that.
                || (entry["level"] == "error" && entry["source"] != "network")
            {
                self.complaints.push(message["params"].to_string());
            }
        }
    }
}
