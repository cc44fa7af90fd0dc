//! Who may do what: users' tokens, and agents' certificates.

use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use laneyard_api::agent::DIRECTOR_TLS_NAME;
use laneyard_api::{Fingerprint, Inventory};
use laneyard_client::tls::{Trust, pinned};
use laneyard_lab::{Site, column, eventually};
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::crashes::Rig;
use crate::http::Http;
use crate::{site, start_demo};

fn over_tls(site: &Site) -> Http {
    Http::new(
        site.login("url"),
        site.login("token"),
        &Trust::from_setting(site.login("ca")).unwrap(),
    )
}

#[tokio::test]
async fn every_route_but_the_open_ones_refuses_a_missing_wrong_or_revoked_token() {
    let site = site();
    let _director = site.start_director();
    let http = over_tls(&site);
    let revoked = site.ok("tokens create old --role admin");
    http.with_token(revoked.trim()).get("devices").await;
    site.ok("tokens revoke old");
    let enrolment = site.json("hosts enrol h")["token"].take();

    let anyone = http.with_token("");
    let api = anyone.get("/openapi.json").await;
    let mut routes =
        ["GET nowhere", "PATCH devices", "POST /agent/host/x/enrol", "GET /agent/host/x/session"]
            .map(String::from)
            .to_vec();
    for (path, methods) in api["paths"].as_object().unwrap() {
        let path = path[1..].replace(['{', '}'], "");
        routes.extend(
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert!(routes.len() > 25);
    let wrong = [
        "",
        "ly_wrong",
        revoked.trim(),
        &http.token[..http.token.len() - 1],
        enrolment.as_str().unwrap(),
    ];
    for (route, token) in routes.iter().flat_map(|route| wrong.map(|token| (route, token))) {
        let answer = http.with_token(token).call(route, "{}").await;
        assert_eq!(answer.verdict(), "401 unauthenticated", "{route} with `{token}`");
    }
    for open in [
        "/healthz",
        "/readyz",
        "healthz",
        "readyz",
        "openapi.json",
        "/docs/",
        "/docs/swagger-ui-bundle.js",
    ] {
        anyone.get(open).await;
    }
    for file in ["laneyard.db", "laneyard.db-wal"] {
        assert!(
            !site.read(&format!("director/{file}")).contains(&http.token),
            "a token is stored in the clear"
        );
    }
}

#[tokio::test]
async fn a_user_stays_inside_their_tenant() {
    let site = site();
    let (_demo, admin) = start_demo(&site, "--instant");
    site.ok("tenants create vision");
    let token = site.ok("tokens create ci --tenant vision");
    let user = admin.with_token(token.trim());
    site.ok("compose same --host node-1 --gpu 1");
    site.ok("compose secret --host node-1 --gpu 1");
    assert_eq!(
        site.json(&format!("compose same --host node-2 --gpu 1 --token {token}"))["tenant"],
        "vision"
    );

    for list in ["compositions", "devices", "hosts", "history", "tenants"] {
        assert!(!user.get(list).await.to_string().contains("secret"), "{list}");
    }
    assert_eq!(column(&user.get("tenants").await["items"], "name"), ["vision"]);
    for route in [
        "GET compositions?tenant=default",
        "DELETE compositions/secret?tenant=default",
        "PUT tenants/mine",
        "GET tokens",
        "POST tokens",
        "DELETE tokens/ci",
        "POST enrolments",
        "POST fabrics/pcie/adopt",
        "POST devices/gpu-1/admit",
        "GET check",
    ] {
        assert_eq!(user.call(route, "{}").await.verdict(), "403 forbidden", "{route}");
    }
    site.ok(&format!("decompose same --token {token}"));
    assert_eq!(site.listed("compositions", "name"), ["same", "secret"]);
    assert!(site.refused("tokens revoke admin").contains("last admin token"));
}

#[test]
fn the_cli_believes_only_the_authority_that_it_was_given() {
    let site = site();
    let _director = site.start_director();
    assert!(
        site.refused(&format!("devices --ca {}", Fingerprint::of("another")))
            .contains("pinned authority")
    );
    site.ok("devices --ca director/ca.pem");
    assert!(site.refused("devices --url https://127.0.0.1:1").contains("there is no token for"));
    assert!(
        site.refused("director --data-dir director --listen 127.0.0.1:0")
            .contains("another director")
    );
}

type Socket =
    tokio_tungstenite::WebSocketStream<tokio_rustls::client::TlsStream<tokio::net::TcpStream>>;

/// Opens an agent's session with the certificate and key from `identity`.
async fn dial(site: &Site, identity: &Value, speaking_for: &str) -> Result<Socket, u16> {
    let pem = |key: &str| identity["content"][key].as_str().unwrap().as_bytes();
    let (certificate, key) = (
        PemObject::from_pem_slice(pem("certificate_pem")),
        PemObject::from_pem_slice(pem("key_pem")),
    );
    let tls = pinned(site.login("ca").parse().unwrap())
        .with_client_auth_cert(vec![certificate.unwrap()], key.unwrap());
    let stream =
        tokio::net::TcpStream::connect(site.login("url").replace("https://", "")).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls.unwrap()));
    let stream = connector.connect(DIRECTOR_TLS_NAME.try_into().unwrap(), stream).await.unwrap();
    match tokio_tungstenite::client_async(
        format!("wss://director/agent/{speaking_for}/session"),
        stream,
    )
    .await
    {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(reply)) => Err(reply.status().as_u16()),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn an_agent_cannot_speak_for_another_host_or_fabric() {
    let rig = Rig::start(site());
    rig.site.configure("host", "other", "root: kernel");
    let other = rig.site.start_agent("host", "other");
    rig.site.await_agent("host", "other");
    drop(other);
    let site = &rig.site;
    let identity: Value = serde_json::from_str(&site.read("other-state/identity.json")).unwrap();
    for victim in ["host/h", "fabric/f", "fabric/other"] {
        assert_eq!(dial(site, &identity, victim).await.err(), Some(401), "{victim}");
    }

    // In its own session, it cannot describe a fabric.
    let mut socket = dial(site, &identity, "host/other").await.unwrap();
    for message in [
        json!({"hello": {"protocol": laneyard_api::agent::PROTOCOL_VERSION, "version": "0", "instance": 1}}),
        json!({"inventory": Inventory::default()}),
    ] {
        socket.send(Message::text(message.to_string())).await.unwrap();
    }
    while !socket
        .next()
        .await
        .unwrap()
        .unwrap()
        .to_string()
        .contains("host:other may not send this")
    {}
    assert_eq!(site.listed("devices", "state"), ["free"; 2]);

    // Its token has been spent, and is for its own name only.
    let config = site.read("other.yaml").replace("other-state", "stolen");
    for (config, why) in
        [(config.clone(), "has been used"), (config.replace("\"other\"", "h"), "not the current")]
    {
        site.write("stolen.yaml", config);
        assert!(site.refused("host-agent --config stolen.yaml").contains(why));
    }

    // Enrolling again revokes the certificate before.
    site.configure("host", "other", "root: kernel");
    let _other = site.start_agent("host", "other");
    eventually("a new identity", || {
        (!site.read("other-state/identity.json").contains(identity["content"]["token"].as_str()?))
            .then_some(())
    });
    assert_eq!(dial(site, &identity, "host/other").await.err(), Some(401));
}
