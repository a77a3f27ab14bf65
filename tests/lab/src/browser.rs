//! Headless Chromium, driven through its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{Folder, Process, eventually, program};

/// The last keeps it from reaching anything but loopback.
#[rustfmt::skip]
const FLAGS: [&str; 10] = [
    "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    pipe: BufReader<UnixStream>,
    session: Value,
    calls: u64,
    /// What the pages have thrown, and what their security policy has refused.
    pub errors: Vec<Value>,
    _process: Process,
    _folder: Folder,
}

impl Browser {
    pub fn start() -> Browser {
        let (folder, (ours, theirs)) = (Folder::create(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&1 4>&1 >"$HOME/log" 2>&1"#, "sh"]).arg(program("chromium")).args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.join("profile").display())).env("HOME", folder.path());
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::spawn_with_output(&mut command, theirs.into(), Signal::SIGTERM);
        let (pipe, errors) = (BufReader::new(ours), Vec::new());
        let mut browser = Browser { pipe, session: Value::Null, calls: 0, errors, _process: process, _folder: folder };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": parameters });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.pipe.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium has ended")).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            } else if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.errors.push(message);
            }
        }
    }

    pub fn look(&mut self, width: u32, scheme: &str) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false }),
        );
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
    }

    pub fn open(&mut self, url: &str) {
        self.value("window.left = true");
        self.call("Page.navigate", json!({ "url": url }));
        self.until("!window.left && document.readyState == 'complete'");
    }

    /// Null if it throws.
    pub fn value(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": script, "returnByValue": true, "awaitPromise": true }))["result"]["value"].take()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.value(&format!("document.querySelector({selector:?}).innerText")).as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn until(&mut self, condition: &str) {
        eventually(condition, || if self.value(condition) == true { Ok(()) } else { Err(self.text("body")) });
    }

    /// `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text }),
            );
        }
    }

    /// Of the whole page, into the folder in `PGXACT_SCREENSHOTS` if that is set.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("PGXACT_SCREENSHOTS") else { return };
        let clip = self.value("({ x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1 })");
        let shot = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": clip }));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), png).unwrap();
    }
}
