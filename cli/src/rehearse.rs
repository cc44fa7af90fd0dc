//! Asking a running demo for a fault.

use anyhow::{Result, bail};
use laneyard_api::Code;
use laneyard_client::{Error, Method};
use laneyard_simulator::FAULTS;
use serde_json::{Value, json};

use crate::args::{Connection, Rehearse};
use crate::login;
use crate::output::{Output, sections, table};

pub(crate) async fn fault(
    Rehearse::Fault { fault, targets, clear }: Rehearse,
    connection: Connection,
    out: Output,
) -> Result<()> {
    let Some(name) = fault else {
        let all = FAULTS.iter().map(|it| json!({"name": it.name, "targets": it.targets, "effect": it.effect, "lasts": it.lasts()}));
        return out.show(&all.collect(), |_: Value| {
            let rows = FAULTS.iter().map(|it| {
                [
                    format!("{} {}", it.name, it.targets),
                    it.effect.to_owned(),
                    if it.lasts() { "yes" } else { "no" }.to_owned(),
                ]
            });
            sections([
                table(["FAULT", "WHAT HAPPENS", "LASTS"], rows),
                "The same command with --clear ends one that lasts.".to_owned(),
            ])
        });
    };
    let client = login::connect(connection)?;
    let known = FAULTS.iter().find(|it| it.name.eq_ignore_ascii_case(&name));
    // So that a demo which is not there is not taken for one that has just crashed.
    client.get(&["healthz"]).send().await?;
    let body = json!({"fault": name, "targets": targets, "clear": clear});
    let reply =
        match (client.request(Method::POST, &["demo", "faults"]).json(&body).send().await, known) {
            (Err(Error::Refused(problem)), _)
                if problem.code.is(Code::NotFound) && problem.detail.contains("no route") =>
            {
                bail!("{} is a real director; only the demo takes faults", client.url())
            }
            (Err(Error::Unreachable { .. }), Some(fault)) if fault.stops_the_director() => {
                client.get(&["healthz"]).send().await.map(|_| json!({"detail": fault.effect}))?
            }
            (reply, _) => reply?.json,
        };
    out.show(&reply, |it: Value| {
        format!("Simulated: {}.", it["detail"].as_str().unwrap_or_default())
    })
}
