//! Commands for tokens and enrolment.

use anyhow::Result;
use laneyard_api::agent::AgentKind;
use laneyard_api::list;
use laneyard_api::rest::{Director, Enrolment, Page, Token};
use laneyard_client::Method;
use serde_json::json;

use crate::Context;
use crate::args::{Enrol, Tokens};
use crate::output::{maybe, note, time};

pub(crate) async fn tokens(cx: &Context, action: Option<Tokens>) -> Result<()> {
    match action.unwrap_or(Tokens::List) {
        Tokens::List => {
            let tokens = cx.client.get(&["tokens"]).all().await?;
            cx.out.list(
                tokens,
                "No tokens.",
                ["NAME", "TENANT", "ROLE", "RIGHTS", "PERSON", "CREATED", "EXPIRES"],
                |it: Token| {
                    [
                        it.name.to_string(),
                        it.tenant.to_string(),
                        it.role.to_string(),
                        list(it.rights),
                        maybe(it.person),
                        time(it.created_at),
                        maybe(it.expires_at.map(time)),
                    ]
                },
            )
        }
        Tokens::Create { name, role, mut rights, valid_for } => {
            rights.iter_mut().filter(|all| **all == ["none"]).for_each(Vec::clear);
            let request = cx.client.request(Method::POST, &["tokens"]).json(
                &json!({"name": name, "role": role, "rights": rights, "valid_for": valid_for}),
            );
            let reply =
                request.send().await.map_err(|it| crate::compose::without_line(it.into()))?;
            cx.out.show(&reply.json, |it: Token| {
                note(format!(
                    "Created {} token {}/{}. It is shown only now:",
                    it.role, it.tenant, it.name
                ));
                maybe(it.token)
            })
        }
        Tokens::Revoke { name } => {
            cx.client.request(Method::DELETE, &["tokens", name.as_str()]).send().await?;
            cx.out.say(format!("Revoked {name}."));
            Ok(())
        }
    }
}

/// Prints YAML, so that the output can be saved as the agent's configuration.
pub(crate) async fn enrol(
    cx: &Context,
    kind: AgentKind,
    Enrol { name, valid_for }: Enrol,
) -> Result<()> {
    let body = json!({"kind": kind, "name": name, "valid_for": valid_for});
    let json = cx.client.request(Method::POST, &["enrolments"]).json(&body).send().await?.json;
    let mut directors = vec![cx.client.url().origin().ascii_serialization()];
    let Page::<Director> { items, .. } = cx.client.get(&["directors"]).read().await?;
    // One alone may be reached by a better name than it knows of itself.
    if items.len() > 1 {
        directors = items.into_iter().map(|it| it.url).collect();
    }
    cx.out.show(&json, |it: Enrolment| {
        let more = match kind {
            AgentKind::Fabric => "\n# Add the driver's section and the cabling, which `laneyard fabric-agent probe` drafts.",
            AgentKind::Host => "",
        };
        format!(
            "# Save this as /etc/laneyard/{kind}-agent.yaml, then run `laneyard {kind}-agent` there.\n\
             # The token works once, until {}.\n\
             name: \"{name}\"\ndirector: {}\ntoken: {}{more}",
            time(it.expires_at),
            list(&directors),
            it.token,
        )
    })
}

pub(crate) async fn revoke(cx: &Context, kind: AgentKind, name: &str) -> Result<()> {
    cx.client.request(Method::DELETE, &["enrolments", kind.as_str(), name]).send().await?;
    cx.out
        .say(format!("Revoked. `laneyard {kind}s enrol {name}` lets an agent speak for it again."));
    Ok(())
}
