//! The REST contract.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use laneyard_lab::column;
use serde_json::{Value, json};

use crate::http::send;
use crate::{site, start_demo};

fn h100s(host: usize, count: usize) -> String {
    json!({"hosts": [format!("node-{host}")], "devices": [{"kind": "gpu", "model": "H100", "count": count}]}).to_string()
}

#[tokio::test]
async fn sixty_four_clients_racing_for_sixteen_gpus_never_share_one() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    let compose = async |client: usize, count| {
        http.call(&format!("PUT compositions/c{client}?wait=60s"), &h100s(1 + client % 5, count))
            .await
    };
    let release = async |client: usize| {
        assert_eq!(
            http.call(&format!("DELETE compositions/c{client}?wait=60s"), "").await.status,
            204
        );
    };

    let answers = join_all((0..64).map(|client| compose(client, 1))).await;
    let (won, lost): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 200);
    let gpus: BTreeSet<_> =
        won.iter().flat_map(|answer| column(&answer.json["claims"], "device")).collect();
    assert_eq!((won.len(), gpus.len()), (16, 16));
    assert!(lost.iter().all(|answer| answer.verdict() == "409 insufficient_capacity"), "{lost:?}");
    join_all((0..64).map(release)).await;

    // Then with releases in the race too: each client must get its turn, and have its GPUs alone.
    let (held, released) =
        (std::sync::Mutex::new(BTreeSet::new()), tokio::sync::watch::Sender::new(()));
    join_all((0..64).map(async |client| {
        let mut releases = released.subscribe();
        let answer = loop {
            match compose(client, 1 + client % 3).await {
                answer if answer.status == 200 => break answer,
                answer => assert_eq!(answer.verdict(), "409 insufficient_capacity"),
            }
            releases.changed().await.unwrap();
        };
        let gpus = column(&answer.json["claims"], "device");
        assert!(
            gpus.iter().all(|gpu| held.lock().unwrap().insert(gpu.clone())),
            "{gpus:?} are shared"
        );
        let owned = http.get(&format!("devices?composition=c{client}")).await;
        assert_eq!(column(&owned["items"], "id"), gpus);
        held.lock().unwrap().retain(|gpu| !gpus.contains(gpu));
        release(client).await;
        released.send_replace(());
    }))
    .await;
    assert_eq!(site.listed("devices", "state"), ["free"; 50]);
    site.ok("check");
}

#[tokio::test]
async fn writes_are_repeatable_and_honour_their_conditions() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    let put = async |count, name: &str, value: &str| {
        send(http.request("PUT compositions/a?wait=60s").header(name, value).body(h100s(1, count)))
            .await
    };
    assert_eq!(put(1, "if-match", "*").await.verdict(), "412 precondition_failed");
    let created = put(1, "if-none-match", "*").await;
    let etag = created.headers["etag"].to_str().unwrap();
    assert_eq!((created.status, &created.json["ready_revision"]), (200, &json!(1)));
    assert_eq!(put(1, "if-none-match", "*").await.status, 412);
    assert_eq!(put(1, "if-match", etag).await.json, created.json);
    assert_eq!(put(2, "if-match", etag).await.json["revision"], 2);
    assert_eq!(
        send(http.request("DELETE compositions/a").header("if-match", etag)).await.status,
        412
    );

    for _ in 0..2 {
        assert_eq!(http.call("DELETE compositions/a?wait=60s", "").await.status, 204);
    }
    assert_eq!(http.call("GET compositions/a", "").await.verdict(), "404 not_found");
    let again = http.call("PUT compositions/a", &h100s(1, 1)).await;
    assert_eq!((again.status, &again.json["state"]), (202, &json!("composing")));
    assert!(again.json["id"] != created.json["id"] && again.headers["etag"] != etag);
}

#[tokio::test]
async fn whatever_is_wrong_comes_back_as_a_problem_and_changes_nothing() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    let spec = h100s(1, 1);
    for (line, body, verdict, detail) in [
        ("PUT compositions/a?dryrun=true", &spec, "400 invalid_request", "did you mean `dry_run`?"),
        ("PUT compositions/a?wait=2h", &spec, "400 invalid_request", "limit of 1h"),
        ("PUT compositions/a?queue_for=31d", &spec, "400 invalid_request", "30d"),
        ("PUT compositions/A%20b", &spec, "400 invalid_request", "not a valid composition name"),
        ("PUT compositions/a?tenant=nobody", &spec, "404 not_found", "no tenant `nobody`"),
        (
            "PUT compositions/a",
            &"{name: b, hosts: node-1}".into(),
            "400 invalid_request",
            "is named b",
        ),
        ("PUT compositions/a", &h100s(1, 17), "422 unsatisfiable", "only 16 are within reach"),
        ("PUT compositions/a", &" ".repeat(3 << 20), "413 too_large", "1 MiB"),
        ("PUT compositions/a", &"[".repeat(1 << 19), "400 invalid_request", "deeper"),
        ("POST compositions/a", &spec, "405 method_not_allowed", ""),
        (
            "GET devices?limit=1001",
            &String::new(),
            "400 invalid_request",
            "parameter `limit`: `1001`",
        ),
        ("GET sauces", &String::new(), "404 not_found", "no route"),
    ] {
        let answer = http.call(line, body).await;
        assert_eq!((answer.verdict().as_str(), line), (verdict, line));
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        assert!(answer.json["detail"].as_str().unwrap().contains(detail), "{answer:?}");
    }
    assert_eq!(http.get("compositions").await, json!({"items": [], "next": null}));
}

#[tokio::test]
async fn lists_come_in_pages_in_a_stable_order() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    for name in ["0", "b", "a.1"] {
        site.ok(&format!("compose {name} --host node-1"));
    }
    for (list, length) in [
        ("devices?kind=GPU&", 20),
        ("hosts?label=rack=a&", 5),
        ("compositions?", 3),
        ("history?composition=b&", 2),
    ] {
        let (mut paged, mut cursor) = (Vec::new(), json!(""));
        while let Some(next) = cursor.as_str() {
            let mut page = http.get(&format!("{list}limit=1&cursor={next}")).await;
            paged.append(page["items"].as_array_mut().unwrap());
            cursor = page["next"].take();
        }
        assert_eq!(
            (paged.len(), Value::from(paged)),
            (length, http.get(list).await["items"].take())
        );
    }
}

#[tokio::test]
async fn events_say_who_did_what_and_resume_where_they_stopped() {
    let site = site();
    let (_demo, http) = start_demo(&site, "--instant");
    let read_until = async |mut stream: reqwest::Response, last: &str| -> Vec<Value> {
        let mut text = String::new();
        while !(text.contains(last) && text.ends_with("\n\n")) {
            text += std::str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
        }
        text.lines()
            .filter_map(|line| line.strip_prefix("data:"))
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    };
    let live = http.request("GET events").send().await.unwrap();
    site.ok("compose a --host node-1 --gpu 1");
    site.ok("decompose a");
    let events = read_until(live, "composition.gone").await;
    let told: Vec<_> = events
        .iter()
        .map(|it| format!("{} {}", it["actor"], it["type"]).replace('"', ""))
        .collect();
    let expected = [
        "default/admin composition.created",
        "default/admin claim.binding",
        "fabric:pcie claim.preparing",
        "host:node-1 claim.ready",
        "host:node-1 composition.ready",
        "default/admin composition.decomposing",
        "default/admin claim.draining",
        "host:node-1 claim.cleaning",
        "host:node-1 device.cleaned",
        "host:node-1 claim.unbinding",
        "fabric:pcie claim.released",
        "fabric:pcie composition.gone",
    ];
    assert_eq!(told, expected);
    let resumed =
        http.request("GET events").header("last-event-id", events[3]["sequence"].to_string());
    assert_eq!(read_until(resumed.send().await.unwrap(), "composition.gone").await, events[4..]);
}

#[test]
fn the_committed_openapi_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/openapi.json");
    let current = laneyard_director::openapi().to_pretty_json().unwrap() + "\n";
    if std::env::var_os("LANEYARD_UPDATE").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == current,
        "run this test with LANEYARD_UPDATE=1"
    );

    let api: Value = serde_json::from_str(&current).unwrap();
    for reference in
        current.split("\"$ref\": \"#").skip(1).filter_map(|rest| rest.split('"').next())
    {
        assert!(api.pointer(reference).is_some(), "{reference} leads nowhere");
    }
}
