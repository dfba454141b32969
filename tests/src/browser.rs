//! Drives a headless Chromium through WebDriver.

use crate::process::{Running, free_port, wait_for_port};
use crate::wait_for;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";

const FLAGS: &str = "--headless --window-size=1360,920 --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    client: ureq::Agent,
    /// The URL of the session.
    session: String,
    _driver: Running,
    folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let mut driver = Command::new("chromedriver");
        let _driver =
            Running::start(driver.arg(format!("--port={port}")).env("TMPDIR", folder.path()));
        wait_for_port(port);
        let client = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { client: client.into(), session, _driver, folder };
        // Chromium's sandbox does not start for root.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let options = json!({
            "args": Vec::from_iter(FLAGS.split_whitespace().chain(as_root)),
            "prefs": {
                "download.default_directory": browser.folder.path(),
                "profile.default_content_setting_values.automatic_downloads": 1,
            },
        });
        let wanted =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn try_call(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let mut answer =
            self.client.post(format!("{}{path}", self.session)).send(body.to_string()).unwrap();
        let mut value: Value = serde_json::from_reader(answer.body_mut().as_reader()).unwrap();
        let value = value["value"].take();
        if answer.status().is_success() { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        match self.try_call(path, &body) {
            Ok(value) => value,
            Err(failure) => panic!("{path} {body}: {}", failure["message"]),
        }
    }

    /// Runs the body of a function, and waits for the promise that it may return.
    #[track_caller]
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        self.call("/execute/sync", json!({"script": script, "args": arguments}))
    }

    /// Waits until the viewer has loaded what it shows, and asserts that it logged no error.
    #[track_caller]
    fn settle(&self) {
        wait_for("the page to load", || {
            assert_eq!(self.call("/se/log", json!({"type": "browser"})), json!([]));
            (self.run("return document.body?.ariaBusy", json!([])) != "true").then_some(())
        });
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        for url in ["about:blank", url] {
            self.call("/url", json!({"url": url}));
        }
        self.settle();
    }

    pub fn url(&self) -> String {
        self.run("return location.href", json!([])).as_str().unwrap().into()
    }

    /// Of all that match, white space and all.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)";
        serde_json::from_value(self.run(script, json!([selector]))).unwrap()
    }

    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.texts(selector).concat()
    }

    #[track_caller]
    fn act_on(&self, selector: &str, action: &str, body: Value) {
        // A live page can redraw the element once it has been found.
        let outcome = wait_for(selector, || {
            let found = self.call("/element", json!({"using": "css selector", "value": selector}));
            let path = format!("/element/{}/{action}", found[ELEMENT].as_str().unwrap());
            match self.try_call(&path, &body) {
                Err(failure) if failure["error"] == "stale element reference" => None,
                outcome => Some(outcome),
            }
        });
        assert!(outcome.is_ok(), "{action} on {selector}: {outcome:?}");
        self.settle();
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.act_on(selector, "value", json!({"text": keys}));
    }

    /// From one share of an element's width to another, so many pixels below its top.
    #[track_caller]
    pub fn drag(&self, selector: &str, shares: [f64; 2], down: f64) {
        let script = "return document.querySelector(arguments[0]).getBoundingClientRect()";
        let place = self.run(script, json!([selector]));
        let [left, top, width] = ["left", "top", "width"].map(|key| place[key].as_f64().unwrap());
        let [from, to] = shares.map(|share| {
            json!({"type": "pointerMove", "x": (left + share * width) as u32, "y": (top + down) as u32})
        });
        let [press, release] =
            ["pointerDown", "pointerUp"].map(|t| json!({"type": t, "button": 0}));
        let mouse =
            json!({"type": "pointer", "id": "mouse", "actions": [from, press, to, release]});
        self.call("/actions", json!({"actions": [mouse]}));
        self.settle();
    }

    /// Waits for a file that is being downloaded.
    pub fn download(&self, name: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        wait_for(name, || path.metadata().ok().filter(|file| file.len() > 0));
        path
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.client.delete(&self.session).call().ok();
    }
}
