//! Commands for tenants, tokens and enrolment.

use anyhow::Result;
use laneyard_api::agent::AgentKind;
use laneyard_api::rest::{Enrolment, Tenant, Token};
use laneyard_client::Method;
use serde_json::json;

use crate::Context;
use crate::args::{Enrol, Tenants, Tokens};
use crate::output::{details, maybe, note, time};

pub(crate) async fn tenants(cx: &Context, action: Option<Tenants>) -> Result<()> {
    match action.unwrap_or(Tenants::List) {
        Tenants::List => {
            let row = |it: Tenant| [it.name.to_string(), time(it.created_at)];
            cx.out.list(
                cx.client.get(&["tenants"]).all().await?,
                "No tenants.",
                ["NAME", "CREATED"],
                row,
            )
        }
        Tenants::Show { name } => {
            let json = cx.client.get(&["tenants", name.as_str()]).send().await?.json;
            cx.out.show(&json, |it: Tenant| {
                details([("Name", it.name.to_string()), ("Created", time(it.created_at))])
            })
        }
        Tenants::Create { name } => {
            let json =
                cx.client.request(Method::PUT, &["tenants", name.as_str()]).send().await?.json;
            cx.out.show(&json, |_: Tenant| {
                format!("Tenant {name} is ready. For a token: laneyard tokens create NAME --tenant {name}")
            })
        }
    }
}

pub(crate) async fn tokens(cx: &Context, action: Option<Tokens>) -> Result<()> {
    match action.unwrap_or(Tokens::List) {
        Tokens::List => {
            let tokens = cx.client.get(&["tokens"]).all().await?;
            cx.out.list(tokens, "No tokens.", ["NAME", "TENANT", "ROLE", "CREATED"], |it: Token| {
                [
                    it.name.to_string(),
                    it.tenant.to_string(),
                    it.role.to_string(),
                    time(it.created_at),
                ]
            })
        }
        Tokens::Create { name, role } => {
            let request = cx
                .client
                .request(Method::POST, &["tokens"])
                .json(&json!({"name": name, "role": role}));
            cx.out.show(&request.send().await?.json, |it: Token| {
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
            cx.client.url().origin().ascii_serialization(),
            it.token,
        )
    })
}
