//! Every route, as every role, in its own tenant and in another's.

use std::collections::BTreeSet;

use laneyard_lab::Site;

use crate::http::{Http, send};
use crate::{site, start_demo};

const ROLES: [&str; 4] = ["viewer", "user", "operator", "admin"];

/// Each route with the least role that it takes, and the right that it needs as well. After `+`
/// is a right that it needs only in another tenant. What it names does not exist, so that whoever
/// is let in changes nothing.
const ROUTES: &str = "
    admin     -       GET backup
    operator  -       GET check
    viewer    -       GET compositions
    viewer    -       GET compositions/{name}
    user      -       PUT compositions/{name}
    user      +erase  PUT compositions/{name}?allow_erase=true
    user      -       DELETE compositions/{name}
    user      force   DELETE compositions/{name}?force=true
    operator  -       POST compositions/{name}/adopt
    user      -       DELETE compositions/{name}/hosts/{host}
    user      force   DELETE compositions/{name}/hosts/{host}?force=true
    user      -       POST compositions/{name}/move
    user      -       POST compositions/{name}/remove
    user      +erase  POST compositions/{name}/remove?allow_erase=true
    user      -       POST compositions/{name}/renew
    user      -       POST compositions/{name}/verify
    viewer    -       GET devices
    viewer    -       GET devices/{id}
    operator  -       POST devices/{id}/admit
    operator  erase   POST devices/{id}/erase
    operator  -       PUT devices/{id}/maintenance
    operator  -       DELETE devices/{id}/maintenance
    operator  -       POST devices/{id}/quarantine
    viewer    -       GET devices/{id}/views
    viewer    -       GET directors
    viewer    -       POST doctor
    admin     -       POST enrolments
    admin     -       DELETE enrolments/{kind}/{name}
    viewer    -       GET events
    viewer    -       GET fabrics
    viewer    -       GET fabrics/{name}
    operator  -       POST fabrics/{name}/adopt
    operator  erase   POST fabrics/{name}/adopt?erase_drives=true
    operator  -       PUT fabrics/{name}/chassis/{chassis}/maintenance
    operator  -       DELETE fabrics/{name}/chassis/{chassis}/maintenance
    viewer    -       GET history
    viewer    -       GET hosts
    viewer    -       GET hosts/{name}
    operator  -       PATCH hosts/{name}
    viewer    -       GET hosts/{name}/check
    operator  -       PUT hosts/{name}/maintenance
    operator  -       DELETE hosts/{name}/maintenance
    operator  -       PUT hosts/{name}/off
    operator  -       DELETE hosts/{name}/off
    operator  both    POST hosts/{name}/reclaim
    viewer    -       GET metrics
    viewer    -       GET queue
    viewer    -       GET regions
    viewer    -       GET regions/{name}
    user      -       PUT regions/{name}
    user      +erase  DELETE regions/{name}
    viewer    -       POST session
    viewer    -       DELETE session
    viewer    -       GET size
    viewer    -       GET sources
    viewer    -       GET sources/{name}
    admin     -       PUT sources/{name}
    admin     -       DELETE sources/{name}
    viewer    -       GET summary
    viewer    -       GET tenants
    viewer    -       GET tenants/{name}
    admin     -       PUT tenants/{name}
    admin     -       GET tokens
    admin     -       POST tokens
    admin     -       DELETE tokens/{name}
    viewer    -       GET usage
    viewer    -       GET volumes
    viewer    -       GET volumes/{name}
    user      -       PUT volumes/{name}
    user      +erase  DELETE volumes/{name}
    viewer    -       GET whoami";

fn routes() -> impl Iterator<Item = [&'static str; 4]> {
    let row = |line: &'static str| Vec::from_iter(line.split_whitespace()).try_into().unwrap();
    ROUTES.trim().lines().map(row)
}

fn rank(role: &str) -> usize {
    ROLES.iter().position(|it| *it == role).unwrap()
}

fn filled(path: &str, name: &str, id: &str, host: &str) -> String {
    let path = path.replace("{name}", name).replace("{id}", id).replace("{host}", host);
    path.replace("{kind}", "host").replace("{chassis}", "none")
}

fn token(site: &Site, http: &Http, role: &str, rights: &str) -> Http {
    let name = format!("{role}-{}", rights.replace(',', "-"));
    let line = format!("tokens create {name} --tenant own --role {role} --rights {rights}");
    http.with_token(site.ok(&line).trim())
}

#[tokio::test]
async fn each_route_takes_just_the_roles_and_rights_that_the_table_gives_it() {
    let site = site();
    let (_demo, admin) = start_demo(&site, "--instant");
    let api = admin.get("openapi.json").await;
    let described = api["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |it| format!("{} {path}", it.to_uppercase()))
    });
    let listed = routes()
        .map(|[_, _, method, path]| format!("{method} /{}", path.split('?').next().unwrap()));
    assert_eq!(
        BTreeSet::from_iter(listed),
        BTreeSet::from_iter(described),
        "the table lacks a route"
    );

    site.ok("tenants create own");
    site.ok("tenants create other");
    let mut wrong = Vec::new();
    for (role, rights) in ROLES
        .iter()
        .flat_map(|it| ["none", "force", "erase", "force,erase"].map(|rights| (it, rights)))
    {
        let http = token(&site, &admin, role, rights);
        for ([least, right, method, path], tenant) in
            routes().flat_map(|it| [(it, "own"), (it, "other")])
        {
            let is_at_home = tenant == "own";
            let needed = match right {
                "-" => "",
                "both" => "force,erase",
                _ if is_at_home && right.starts_with('+') => "",
                _ => right.trim_start_matches('+'),
            };
            let is_allowed = rank(role) >= rank(least)
                && (is_at_home || rank(role) >= rank("operator"))
                && rights.contains(needed);
            // A tenant's name stands for itself, and another's is refused as its affairs are.
            let name = if path.starts_with("tenants") { tenant } else { "none" };
            let body = match path.split('?').next().unwrap() {
                "compositions/{name}" => "{hosts: none}",
                "compositions/{name}/remove" => "{ids: [gpu-99]}",
                _ => "{unknown: key}",
            };
            let line = format!("{method} {}", filled(path, name, "gpu-99", "none"));
            let separator = if line.contains('?') { '&' } else { '?' };
            let request = http.request(&format!("{line}{separator}tenant={tenant}")).body(body);
            let status = request.send().await.unwrap().status().as_u16();
            if (status == 403) == is_allowed || status == 401 || status >= 500 {
                wrong.push(format!("{line} in {tenant} as {role} with {rights}: {status}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn no_route_tells_a_tenant_anything_of_anothers_affairs() {
    let site = site();
    let (_demo, admin) = start_demo(&site, "--instant");
    site.ok("tenants create own");
    site.ok("tenants create secret-tenant --devices gpu-16 --hosts node-1,node-2");
    let user = token(&site, &admin, "user", "none");
    let theirs = site.ok("tokens create secret-token --tenant secret-tenant");
    for line in [
        "volumes create secret-volume",
        "regions create secret-region --size 64GiB",
        "compose secret-job --host node-1 --gpu 8:H100 --memory 64GiB --region secret-region \
         --storage /secret-mount,volume=secret-volume --label secret-key=secret-value --lease 1h",
        "compose secret-queued --host node-2 --gpu 9:H100 --queue --no-wait",
    ] {
        site.ok(&format!("{line} --token {}", theirs.trim()));
    }
    let held = admin.get("compositions/secret-job?tenant=secret-tenant").await;
    let devices = laneyard_lab::column(&held["claims"], "device");
    site.ok(&format!("demo fault job {}", devices[0]));
    site.ok(&format!("devices quarantine {} --reason worn", devices[1]));
    site.ok("decompose secret-job --tenant secret-tenant --no-wait");
    assert!(admin.get("devices").await.to_string().contains("secret"));

    let mut asked = Vec::new();
    for [_, _, _, path] in
        routes().filter(|[least, _, method, _]| (*least, *method) == ("viewer", "GET"))
    {
        let names = ["node-1", "pcie", "cxl", "own"]
            .iter()
            .flat_map(|name| devices.iter().map(move |id| (name, id)));
        asked.extend(
            names.map(|(name, id)| (format!("GET {}", filled(path, name, id, "")), String::new())),
        );
    }
    asked.retain(|(line, _)| line != "GET events");
    asked.extend(devices.iter().flat_map(|id| {
        let kind = id.split('-').next().unwrap();
        [
            (format!("GET history?device={id}"), String::new()),
            (
                "PUT compositions/a".into(),
                format!("{{hosts: node-3, devices: [{{kind: {kind}, ids: [{id}]}}]}}"),
            ),
            ("PUT volumes/v".into(), format!("{{ids: [{id}]}}")),
            ("POST compositions/mine/move".into(), format!("{{ids: [{id}]}}")),
        ]
    }));
    let gpus =
        |host: &str, more: &str| format!("{{hosts: {host}, devices: [{{kind: gpu, {more}}}]}}");
    for body in [
        gpus("node-1", "count: 1"),
        gpus("node-3", "ids: [gpu-16]"),
        gpus("node-3", "count: 9, model: H100"),
    ] {
        asked.extend(
            ["PUT compositions/a", "PUT compositions/q?queue=true"]
                .map(|it| (it.to_owned(), body.clone())),
        );
    }
    user.call("PUT compositions/mine?wait=60s", "{hosts: node-4}").await;
    for (line, body) in BTreeSet::from_iter(asked) {
        let reply =
            user.request(&line).body(body.clone()).send().await.unwrap().text().await.unwrap();
        assert!(!reply.contains("secret"), "{line} {body}: {reply}");
    }
    // A search must not match on what it would not show.
    for list in ["devices", "hosts", "history", "compositions", "volumes"] {
        assert_eq!(
            user.get(&format!("{list}?search=secret")).await["items"],
            serde_json::json!([]),
            "{list}"
        );
    }
    assert_eq!(user.get("devices?composition=secret-job").await["items"], serde_json::json!([]));
    assert_eq!(
        send(user.request("GET tenants/secret-tenant")).await.status,
        send(user.request("GET tenants/none")).await.status
    );

    // The stream, from the beginning until it has caught up with the tenant's own last event.
    let (mut stream, mut told) =
        (user.request("GET events?after=0").send().await.unwrap(), String::new());
    user.call("DELETE compositions/mine", "").await;
    while !told.contains("composition.gone") {
        told += &String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap());
    }
    assert!(!told.contains("secret"), "{told}");
}

#[tokio::test]
async fn a_token_expires_and_none_can_give_a_right_that_it_lacks() {
    let site = site();
    let (_demo, admin) = start_demo(&site, "--instant");
    site.ok("tenants create own");
    let meek = token(&site, &admin, "admin", "none");
    let bold = meek.call("POST tokens", "{name: bold, role: admin}").await;
    assert_eq!(bold.verdict(), "403 forbidden");

    let brief = site.ok("tokens create brief --valid-for 1s");
    let line = format!("devices --token {}", brief.trim());
    laneyard_lab::eventually("it to expire", || {
        site.run(&line).stderr.contains("has expired").then_some(())
    });
}

#[test]
fn an_operator_who_may_not_erase_ends_only_what_holds_none_of_a_tenants_data() {
    let site = site();
    let _demo = start_demo(&site, "--instant");
    site.ok("tenants create other");
    let token = site.ok("tokens create night --role operator");
    let there = format!("--tenant other --token {}", token.trim());
    site.ok(&format!("compose gpus --host node-1 --gpu 1 {there}"));
    site.ok(&format!("compose data --host node-1 --nvme 1 {there}"));
    for line in ["decompose data", "renew data 1s", "decompose data --host node-1"] {
        assert!(site.refused(&format!("{line} {there}")).contains("the right `erase`"), "{line}");
    }
    site.ok(&format!("decompose gpus {there}"));
}
