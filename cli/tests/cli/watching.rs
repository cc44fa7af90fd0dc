//! What tells people of a site from outside: logs, webhooks and the support bundle.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use laneyard_lab::{column, eventually};
use serde_json::Value;

use crate::{site, start_demo};

const KEY: &str = "a key for tests, of 32 bytes....";
const SECRET: &str = "whsec_YSBrZXkgZm9yIHRlc3RzLCBvZiAzMiBieXRlcy4uLi4=";

/// Answers one delivery, checks its signature, and returns its id and message.
fn receive(listener: &TcpListener, status: u16) -> (String, String) {
    let (stream, _) = eventually("a delivery", || listener.accept().ok());
    stream.set_nonblocking(false).unwrap();
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        (&mut reader).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let header =
        |name: &str| head.iter().find_map(|it| it.strip_prefix(&format!("{name}: "))).unwrap();
    let mut body = String::new();
    reader.take(header("content-length").parse().unwrap()).read_to_string(&mut body).unwrap();
    write!(&stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        .unwrap();

    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature = header("webhook-signature").strip_prefix("v1,").unwrap();
    let signature = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, signature).unwrap();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, KEY.as_bytes());
    ring::hmac::verify(&key, signed.as_bytes(), &signature).unwrap();
    let event: Value = serde_json::from_str(&body).unwrap();
    (header("webhook-id").to_owned(), event["message"].as_str().unwrap().to_owned())
}

#[test]
fn a_webhook_gets_its_events_signed_and_in_order_through_refusals_and_a_restart() {
    let (site, listener) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    site.write(
        "director.yaml",
        format!("webhooks: [{{name: w, url: '{url}', secret: {SECRET}, types: tenant}}]"),
    );
    let director = site.start_director();
    site.ok("tenants create first");
    site.ok("tokens create unwanted");
    site.ok("tenants create second");

    let refused = receive(&listener, 500);
    assert!(refused.1.contains("first"));
    assert_eq!(receive(&listener, 302), refused);
    drop(director);
    while listener.accept().is_ok() {}
    let _director = site.start_director();
    assert_eq!(receive(&listener, 204), refused);
    assert!(receive(&listener, 200).1.contains("second"));
}

#[tokio::test]
async fn a_request_can_be_found_in_the_log_by_the_id_in_its_reply() {
    let site = site();
    let mut command =
        site.command("director --data-dir director --listen 127.0.0.1:0 --output json");
    let file = |name| std::fs::File::create(site.path(name)).unwrap();
    command.env("LANEYARD_LOG_FORMAT", "json").stdout(file("out")).stderr(file("json.log"));
    let _director = laneyard_lab::Process(command.spawn().unwrap());
    let login: Value = eventually("a greeting", || serde_json::from_str(&site.read("out")).ok());
    let [url, token, ca] = ["url", "token", "ca"].map(|key| login[key].as_str().unwrap());
    let trust = laneyard_client::tls::Trust::from_setting(ca).unwrap();

    let answer = crate::http::Http::new(url, token, &trust).call("PUT tenants/new", "").await;
    let id = answer.headers["x-request-id"].to_str().unwrap();
    let line = eventually("its line", || {
        site.read("json.log").lines().find(|it| it.contains(id)).map(str::to_owned)
    });
    let line: Value = serde_json::from_str(&line).unwrap();
    assert_eq!((&line["actor"], &line["status"]), (&"default/admin".into(), &200.into()));
    assert!(!site.read("json.log").contains(token));
}

#[test]
fn the_support_bundle_has_every_tenants_state_and_no_secret() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    site.ok("tenants create vision");
    site.ok("compose theirs --tenant vision --host node-1 --gpu 1");
    site.ok(&format!("devices quarantine gpu-9 --reason pasted:{}", http.token));
    site.ok("support bundle.tar.gz");

    let file = std::fs::File::open(site.path("bundle.tar.gz")).unwrap();
    let mut all = String::new();
    flate2::read::GzDecoder::new(&file).read_to_string(&mut all).unwrap();
    for expected in [
        "tenants/vision/compositions.json",
        "theirs",
        "laneyard_devices",
        "pasted:[removed]",
        "\"missing\": {}",
    ] {
        assert!(all.contains(expected), "{expected}");
    }
    assert!(!all.contains(&http.token) && !all.contains("PRIVATE KEY"));
}

#[test]
fn history_is_exported_whole() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --gpu 2");
    site.ok("decompose a");
    let listed = column(&site.json("history --composition a --limit 1000")["items"], "message");
    let lines = site.ok("history --composition a --export jsonl");
    let read = |line| serde_json::from_str::<Value>(line).unwrap()["message"].take();
    let mut exported = Vec::from_iter(lines.lines().map(read));
    exported.sort_by_key(Value::to_string);
    let mut listed = Vec::from_iter(listed.into_iter().map(Value::from));
    listed.sort_by_key(Value::to_string);
    assert_eq!(exported, listed);
    assert_eq!(site.ok("history --composition a --export csv").lines().count(), listed.len() + 1);
}

#[tokio::test]
async fn past_its_limit_of_event_streams_the_director_says_when_to_retry_and_serves_all_else() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let site = site();
    let (_demo, http) = crate::start_demo(&site, "--instant");
    let mut streams = Vec::new();
    while streams.len() < 1024 {
        streams.push(http.request("GET events").send().await.unwrap().error_for_status().unwrap());
    }
    let refused = http.request("GET events").send().await.unwrap();
    assert_eq!((refused.status().as_u16(), &refused.headers()["retry-after"]), (429, &1.into()));
    assert_eq!(http.call("DELETE compositions/none", "").await.status, 204);

    // A reader that goes gives up its turn.
    streams.pop();
    while http.request("GET events").send().await.unwrap().status() == 429 {}
}
