//! Headless Chromium, driven over WebDriver.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use base64::Engine;
use serde_json::{Value, json};

use crate::free_port;
use crate::process::Group;

const PATIENCE: Duration = Duration::from_secs(60);

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
];

/// One tab of a browser that ends with this value. Every method blocks.
pub struct Browser {
    agent: ureq::Agent,
    /// The URL of the session.
    session: String,
    _group: Group,
}

impl Browser {
    /// Starts the `chromium` and `chromedriver` on `PATH`, with a window of 1280 by 800.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder can be made").keep();
        let mut group = Group::new(&folder);
        let (port, log) = (free_port(), folder.join("chromedriver.log"));
        let mut driver = Command::new(program(&["chromedriver"]));
        // Chromium leaves files in its temporary folder when it is killed.
        group.spawn(driver.arg(format!("--port={port}")).env("TMPDIR", &folder), &log, "KILL");

        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(2 * PATIENCE)).build().new_agent();
        let (root, started) = (format!("http://127.0.0.1:{port}"), Instant::now());
        while agent.get(format!("{root}/status")).call().is_err() {
            let waiting = group.exited().is_none() && started.elapsed() < PATIENCE;
            assert!(waiting, "chromedriver did not start: {:?}", fs::read_to_string(&log));
            thread::sleep(Duration::from_millis(20));
        }

        let mut flags = FLAGS.map(String::from).to_vec();
        flags.push(format!("--user-data-dir={}", folder.join("profile").display()));
        // Chromium refuses to start its sandbox as root.
        if fs::metadata(&folder).is_ok_and(|folder| folder.uid() == 0) {
            flags.push("--no-sandbox".to_owned());
        }
        let binary = program(&["chromium", "chromium-browser", "google-chrome"]);
        let wanted = json!({
            "goog:chromeOptions": { "binary": binary, "args": flags },
            "goog:loggingPrefs": { "browser": "ALL", "performance": "ALL" },
        });
        let mut browser = Self { agent, session: format!("{root}/session"), _group: group };
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", made["sessionId"].as_str().expect("a session's id"));
        browser.set_size(1280, 800);
        // The page that it starts with is not the test's.
        browser.open("about:blank");
        browser.requests();
        browser.errors();
        browser
    }

    /// Returns once the page has loaded.
    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    pub fn eval(&self, js: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return ({js})"), "args": [] }))
    }

    /// Returns once a JavaScript expression is truthy.
    pub fn wait_for(&self, js: &str) {
        let started = Instant::now();
        while self.eval(&format!("Boolean({js})")) != true {
            assert!(started.elapsed() < PATIENCE, "never true: {js}\n{:?}", self.errors());
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Types `keys`. A name in braces is one key, as in `"/users{Enter}{ArrowDown}"`.
    pub fn press(&self, keys: &str) {
        let names = "Backspace:3 Tab:4 Enter:7 Escape:12 PageUp:14 PageDown:15 End:16 Home:17 \
                     ArrowLeft:18 ArrowUp:19 ArrowRight:20 ArrowDown:21";
        let mut keys = keys.to_owned();
        for (name, offset) in names.split(' ').filter_map(|entry| entry.split_once(':')) {
            let code = offset.parse().ok().and_then(|offset: u32| char::from_u32(0xE000 + offset));
            keys = keys.replace(&format!("{{{name}}}"), &code.expect("a key's code").to_string());
        }
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.post("/actions", json!({ "actions": [keyboard] }));
    }

    /// Clicks the first element that matches.
    pub fn click(&self, css: &str) {
        let found = self.post("/element", json!({ "using": "css selector", "value": css }));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        self.post(&format!("/element/{}/click", id.expect("an element's id")), json!({}));
    }

    /// Sets the colour scheme that the user prefers.
    pub fn set_dark(&self, dark: bool) {
        let value = if dark { "dark" } else { "light" };
        let features = json!([{ "name": "prefers-color-scheme", "value": value }]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    /// Sets the size of the viewport, in pixels.
    pub fn set_size(&self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// Saves the viewport as a PNG.
    pub fn screenshot(&self, path: impl AsRef<Path>) {
        let shot = self.devtools("Page.captureScreenshot", json!({}));
        let png = base64::prelude::BASE64_STANDARD.decode(shot["data"].as_str().expect("an image"));
        fs::write(path, png.expect("base64")).expect("the screenshot can be written");
    }

    /// The errors in the console since this was last called.
    pub fn errors(&self) -> Vec<String> {
        let severe = self.log("browser").into_iter().filter(|entry| entry["level"] == "SEVERE");
        severe.filter_map(|entry| Some(entry["message"].as_str()?.to_owned())).collect()
    }

    /// The URLs asked for since this was last called, with the page's own and without `data:` ones.
    pub fn requests(&self) -> Vec<String> {
        let url = |entry: Value| {
            let event: Value = serde_json::from_str(entry["message"].as_str()?).ok()?;
            let sent =
                event.get("message").filter(|it| it["method"] == "Network.requestWillBeSent");
            Some(sent?["params"]["request"]["url"].as_str()?.to_owned())
        };
        let urls = self.log("performance").into_iter().filter_map(url);
        urls.filter(|url| !url.starts_with("data:")).collect()
    }

    fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({ "type": kind }))).expect("a list")
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let sent = self.agent.post(format!("{}{path}", self.session)).send_json(&body);
        let mut response = sent.unwrap_or_else(|error| panic!("{path} {body}: {error}"));
        let mut answer: Value = response.body_mut().read_json().expect("chromedriver sends JSON");
        assert!(response.status().is_success(), "{path} {body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium's own children would go on writing to the folder while it is removed.
        let _ = self.agent.delete(&self.session).call();
    }
}

fn program(names: &[&str]) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places =
        names.iter().flat_map(|name| env::split_paths(&path).map(move |it| it.join(name)));
    let found = places.find(|place| place.is_file());
    found.unwrap_or_else(|| panic!("{} is not on PATH; scripts/test installs it", names[0]))
}
