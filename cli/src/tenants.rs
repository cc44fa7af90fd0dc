//! Commands for tenants, and for what they have used.

use anyhow::Result;
use laneyard_api::rest::{Tenant, UsageReport};
use laneyard_api::{Kind, TenantName, list};
use laneyard_client::Method;
use serde_json::{Value, json};

use crate::Context;
use crate::args::{Limits, Tenants, Usage};
use crate::compose::without_line;
use crate::output::{ago, csv, decode, details, maybe, note, print, sections, table, time};

pub(crate) async fn tenants(cx: &Context, action: Option<Tenants>) -> Result<()> {
    match action.unwrap_or(Tenants::List) {
        Tenants::List => {
            let row = |it: Tenant| {
                let (name, hosts) = (it.name.to_string(), list(&it.settings.hosts));
                [name, quota(&it), hosts, maybe(it.settings.max_lease), time(it.created_at)]
            };
            let header = ["NAME", "HOLDS, OF ITS QUOTA", "HOSTS", "LONGEST LEASE", "CREATED"];
            cx.out.list(cx.client.get(&["tenants"]).all().await?, "No tenants.", header, row)
        }
        Tenants::Show { name } => {
            cx.out.show(&cx.client.get(&["tenants", name.as_str()]).send().await?.json, in_full)
        }
        Tenants::Create { name, limits } => {
            let put = cx.client.request(Method::PUT, &["tenants", name.as_str()]);
            let json = match amended(json!({}), limits, &[]) {
                nothing if nothing == json!({"quota": []}) => put.send().await?.json,
                // Were it there already, this would lift its other limits.
                settings => {
                    put.if_absent()
                        .json(&settings)
                        .send()
                        .await
                        .map_err(|it| without_line(it.into()))?
                        .json
                }
            };
            doubt_models(cx, &decode(&json)?).await?;
            cx.out.show(&json, |_: Tenant| { format!("Tenant {name} is ready. For a token: laneyard tokens create NAME --tenant {name}")
            })
        }
        Tenants::Set { name, limits, unset } => {
            set(cx, &name, limits, &unset).await.map_err(without_line)
        }
    }
}

async fn set(cx: &Context, name: &TenantName, limits: Limits, unset: &[String]) -> Result<()> {
    let path = ["tenants", name.as_str()];
    let mut old = cx.client.get(&path).send().await?.json;
    let put = cx.client.request(Method::PUT, &path).if_match(&decode::<Tenant>(&old)?.etag);
    let settings = amended(old["settings"].take(), limits, unset);
    let json = put.json(&settings).send().await?.json;
    doubt_models(cx, &decode(&json)?).await?;
    cx.out.show(&json, in_full)
}

/// A misspelt model limits nothing. It is no error, since the hardware may be yet to come.
async fn doubt_models(cx: &Context, tenant: &Tenant) -> Result<()> {
    for (kind, model) in
        tenant.settings.quota.iter().filter_map(|it| Some((it.kind, it.model.as_ref()?)))
    {
        let alike = cx.client.get(&["devices"]).query("kind", [kind]).query("model", [model]);
        if alike.query("limit", [1]).send().await?.json["items"] == json!([]) {
            note(format!(
                "No {} is of the model {model}, so that limit holds nothing back.",
                kind.noun()
            ));
        }
    }
    Ok(())
}

fn amended(mut settings: Value, limits: Limits, unset: &[String]) -> Value {
    let Limits { gpu, nvme, nic, fpga, memory, hosts, devices, max_lease, grace } = limits;
    let mut new = Vec::from_iter(memory.map(|size| json!({"kind": "memory", "size": size})));
    for (kind, amounts) in [("gpu", gpu), ("nvme", nvme), ("nic", nic), ("fpga", fpga)] {
        new.extend(
            amounts.iter().map(|it| json!({"kind": kind, "model": it.model, "count": it.count})),
        );
    }
    let mut quota = settings["quota"].as_array().cloned().unwrap_or_default();
    quota.retain(|old| {
        unset.iter().all(|it| old["kind"] != *it) && new.iter().all(|it| it["kind"] != old["kind"])
    });
    settings["quota"] = [quota, new].concat().into();
    let others = [
        ("hosts", json!(hosts)),
        ("devices", json!(devices)),
        ("max_lease", json!(max_lease)),
        ("grace", json!(grace)),
    ];
    for (key, value) in others {
        let is_given = !value.is_null() && value != json!([]);
        if is_given || unset.contains(&key.replace('_', "-")) {
            settings[key] = value;
        }
    }
    settings
}

fn quota(it: &Tenant) -> String {
    list(it.settings.quota.iter().zip(&it.used).map(|(limit, used)| match limit.kind {
        Kind::Memory => format!("{} of {limit}", laneyard_api::ByteSize(*used)),
        _ => format!("{used} of {limit}"),
    }))
}

fn in_full(it: Tenant) -> String {
    let or = |text: String, none: &str| if text.is_empty() { none.to_owned() } else { text };
    details([
        ("Name", it.name.to_string()),
        ("Quota", or(quota(&it), "none")),
        ("Hosts", or(list(&it.settings.hosts), "any that is no other tenant's")),
        ("Set aside", list(&it.settings.devices)),
        ("Longest lease", maybe(it.settings.max_lease)),
        ("Grace", maybe(it.settings.grace)),
        ("Created", time(it.created_at)),
    ])
}

pub(crate) async fn usage(cx: &Context, flags: Usage) -> Result<()> {
    let json = cx
        .client
        .get(&["usage"])
        .query("from", flags.from)
        .query("to", flags.to)
        .send()
        .await?
        .json;
    let UsageReport { from, to, items, idle } = decode(&json)?;
    let rows = items.iter().map(|it| {
        let unit = if it.kind == Kind::Memory { "GiB-hours" } else { "device-hours" };
        let hours = format!("{:.1$}", it.hours, if flags.csv { 4 } else { 2 });
        [
            it.tenant.to_string(),
            it.kind.to_string(),
            maybe(it.model.as_ref()),
            hours,
            unit.to_owned(),
        ]
    });
    if flags.csv {
        let header = ["tenant", "kind", "model", "amount", "unit"].map(str::to_owned);
        [header].into_iter().chain(rows).for_each(|row| print(csv(&row)));
        return Ok(());
    }
    let idle_rows = idle.iter().map(|it| {
        let owner = format!("{}/{}", it.tenant, it.composition);
        [it.device.to_string(), it.model.clone(), it.host.to_string(), owner, ago(it.since)]
    });
    let lead = if items.is_empty() { "Nothing was held" } else { "Held" };
    cx.out.show(&json, |_: Value| {
        sections([
            format!("{lead} from {from} to {to}, in UTC."),
            table(["TENANT", "KIND", "MODEL", "AMOUNT", "UNIT"], rows),
            table(["IDLE DEVICE", "MODEL", "HOST", "COMPOSITION", "IDLE FOR"], idle_rows),
        ])
    })
}
