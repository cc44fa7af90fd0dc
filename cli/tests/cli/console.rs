//! What the director offers the console: its files, sessions, the summary, search and doctor. The
//! `browser` suite has the console itself.

use laneyard_lab::{column, eventually};
use serde_json::Value;

use crate::http::{Http, send};
use crate::{site, start_demo};

const CAPTURE: &str = include_str!("../../../web-ui/test/capture.txt");

#[tokio::test]
async fn the_page_is_served_at_any_path_under_a_strict_policy_and_nothing_beside_it_is() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    let anyone = http.with_token("");
    let browse = |path: &str| anyone.request(&format!("GET {path}")).header("accept", "text/html");
    for path in ["/", "/devices/gpu-1"] {
        let reply = browse(path).send().await.unwrap();
        let policy = reply.headers()["content-security-policy"].to_str().unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert!(reply.text().await.unwrap().contains("/assets/main.js"));
    }
    let script = send(browse("/assets/main.js")).await;
    assert_eq!(script.headers["content-type"], "text/javascript; charset=utf-8");
    let again = browse("/assets/main.js").header("if-none-match", &script.headers["etag"]);
    assert_eq!(send(again).await.status, 304);

    for path in ["/assets/..%2Fpackage.json", "/assets//etc/passwd", "/assets/lib", "/assets/x.js"]
    {
        assert_eq!(send(browse(path)).await.verdict(), "404 not_found", "{path}");
    }
    assert_eq!(anyone.call("GET /devices", "").await.verdict(), "404 not_found");
    assert_eq!(send(browse("/api/v1/devices")).await.verdict(), "401 unauthenticated");
}

struct Browser {
    http: Http,
    cookie: String,
    csrf_token: String,
}

impl Browser {
    async fn sign_in(http: &Http) -> Self {
        let begun = http.call("POST session", "").await;
        let cookie = begun.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        let csrf_token = begun.json["csrf_token"].as_str().unwrap().to_owned();
        Self { http: http.with_token(""), cookie: format!("other=1; {cookie}"), csrf_token }
    }

    fn request(&self, line: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(line).header("cookie", &self.cookie);
        request.header("x-csrf-token", &self.csrf_token)
    }

    async fn verdict(&self, line: &str) -> String {
        send(self.request(line)).await.verdict()
    }
}

#[tokio::test]
async fn a_session_needs_both_its_secrets_and_is_over_once_it_is_ended() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant --data-dir data");
    let (one, other) = (Browser::sign_in(&http).await, Browser::sign_in(&http).await);
    assert_eq!(one.verdict("GET whoami").await, "200");
    let anyone = || one.http.request("POST devices/gpu-1/quarantine");
    for half in [
        anyone().header("cookie", &one.cookie),
        anyone().header("x-csrf-token", &one.csrf_token),
        anyone().header("cookie", &one.cookie).header("x-csrf-token", &other.csrf_token),
    ] {
        assert_eq!(send(half).await.verdict(), "401 unauthenticated");
    }
    // Or a session would never expire.
    assert_eq!(one.verdict("POST session").await, "403 forbidden");
    assert!(!site.read("data/director/laneyard.db-wal").contains(&one.csrf_token));

    let stream = one.request("GET events?changes").send().await.unwrap();
    assert_eq!(one.verdict("DELETE session").await, "204");
    assert_eq!(one.verdict("GET whoami").await, "401 unauthenticated");
    stream.text().await.expect("its stream ends with it");

    for _ in 0..31 {
        Browser::sign_in(&http).await;
    }
    assert_eq!(other.verdict("GET whoami").await, "200");
    Browser::sign_in(&http).await;
    assert_eq!(other.verdict("GET whoami").await, "401 unauthenticated");
}

#[tokio::test]
async fn a_user_hears_that_the_pool_has_changed_but_not_who_changed_it() {
    let site = site();
    let (_demo, admin) = start_demo(&site, "--instant");
    site.ok("tenants create vision");
    let user = admin.with_token(site.ok("tokens create ci --tenant vision").trim());
    let mut stream = user.request("GET events?changes").send().await.unwrap();
    site.ok("compose secret --host node-1 --gpu 1");
    let mut heard = String::new();
    while !heard.contains("event: changed\n") {
        heard += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
    }
    assert!(!heard.contains("secret") && !heard.contains("id:"), "{heard}");
}

#[test]
fn status_says_what_needs_a_person_and_views_say_who_thinks_what() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("compose a --host node-1 --device gpu-1 --memory 1TiB");
    let calm = site.ok("status");
    assert!(calm.contains("19 TiB free and 1 TiB claimed, of 20 TiB"), "{calm}");
    assert!(calm.contains("Nothing needs a person"), "{calm}");

    site.ok("demo fault job gpu-1");
    site.ok("decompose a --no-wait");
    let stuck = "stuck: composition a: gpu-1 on node-1 waits for its user to let go";
    eventually("the claim is stuck", || site.ok("status").contains(stuck).then_some(()));
    let views = site.ok("devices views gpu-1");
    for part in ["bound to port tor/1, which is node-1", "node-1 says it is in use", "draining on"]
    {
        assert!(views.contains(part), "{views}");
    }
}

#[tokio::test]
async fn a_search_needs_every_word_and_pages_like_any_list() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    site.ok("compose train --host node-2 --device gpu-17 --memory 8GiB --label team=Vision");
    let found = async |path: &str, key: &str| column(&http.get(path).await["items"], key).join(" ");
    assert_eq!(found("devices?search=TRAIN", "id").await, "gpu-17 memory-1");
    assert_eq!(found("devices?composition=train", "id").await, "gpu-17 memory-1");
    assert_eq!(found("devices?search=l40s+free&limit=2", "id").await, "gpu-18 gpu-19");
    assert_eq!(found("hosts?search=train&fabric=cxl", "name").await, "node-2");
    assert_eq!(found("hosts?fabric=other", "name").await, "");
    assert_eq!(found("compositions?search=team%3Dvision&paths=false", "name").await, "train");
    // Neither a key of the stored event nor a wildcard finds anything.
    assert_eq!(found("history?search=sequence", "type").await, "");
    assert_eq!(found("history?search=%25", "type").await, "");

    let first = http.get("history?search=found+L40S&limit=3").await;
    assert_eq!(column(&first["items"], "device"), ["gpu-20", "gpu-19", "gpu-18"]);
    let cursor = first["next"].as_str().unwrap();
    let rest = http.get(&format!("history?search=found+L40S&limit=3&cursor={cursor}")).await;
    assert_eq!(
        (column(&rest["items"], "device"), &rest["next"]),
        (vec!["gpu-17".into()], &Value::Null)
    );
    assert!(site.ok("devices --search alveo").contains("fpga-1"));
    assert_eq!(column(&site.json("history --search alveo")["items"], "device"), ["fpga-1"]);
    let long = http.call(&format!("GET devices?search={}", "a".repeat(257)), "").await;
    assert_eq!(long.verdict(), "400 invalid_request");
}

#[tokio::test]
async fn the_director_judges_a_capture_as_the_command_does() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    site.write("capture.txt", CAPTURE);
    let report = http.call("POST doctor", CAPTURE).await.json;
    assert_eq!(column(&report["gpus"], "address").len(), 3);
    assert_eq!(report, site.json("doctor capture.txt"));
    assert_eq!(http.call("POST doctor", "hello").await.verdict(), "400 invalid_request");
}
