//! The `status` command: what the site has, and what needs a person.

use anyhow::Result;
use laneyard_api::rest::{Concern, DeviceState, Stock, Summary, Tally};
use laneyard_api::{ByteSize, Kind, count_of, list};

use crate::Context;
use crate::output::{details, maybe, sections, table};

pub(crate) async fn status(cx: &Context) -> Result<()> {
    cx.out.show(&cx.client.get(&["summary"]).send().await?.json, |it: Summary| {
        let memory = (it.memory.size_bytes.0 > 0).then(|| {
            let it = &it.memory;
            let (free, claimed, size) = (it.free_bytes, it.claimed_bytes, it.size_bytes);
            let rest =
                Some(ByteSize(size.0.saturating_sub(free.0 + claimed.0))).filter(|it| it.0 > 0);
            let rest = maybe(rest.map(|rest| format!("; {rest} is reserved, dirty or withheld")));
            format!("{free} free and {claimed} claimed, of {size}{rest}")
        });
        let or_none = |text: String| if text.is_empty() { "none".to_owned() } else { text };
        let totals = details([
            ("Hosts", or_none(in_words(&it.hosts, &[]))),
            ("Compositions", or_none(in_words(&it.compositions, &[]))),
            ("Memory", maybe(memory)),
        ]);
        let stock = it.devices.iter().filter(|it| it.kind != Kind::Memory).map(stock_row);
        let verdict = match (it.concern_counts.total(), it.concerns.len()) {
            (0, _) => "Nothing needs a person.".to_owned(),
            (all, shown) if all > shown => {
                format!("And {}.", count_of(all - shown, "more concern"))
            }
            _ => String::new(),
        };
        sections([
            totals,
            table(["KIND", "MODEL", "FREE", "CLAIMED", "OTHER"], stock),
            it.concerns.iter().map(concern).collect::<Vec<_>>().join("\n"),
            verdict,
        ])
    })
}

fn in_words(tally: &Tally, except: &[&str]) -> String {
    let counts = tally.0.iter().filter(|(state, _)| !except.contains(&state.as_str()));
    list(counts.map(|(state, count)| format!("{count} {state}")))
}

fn stock_row(Stock { kind, model, states }: &Stock) -> [String; 5] {
    let usual = [DeviceState::Free, DeviceState::Claimed].map(DeviceState::as_str);
    let [free, claimed] = usual.map(|state| states.0.get(state).unwrap_or(&0).to_string());
    [kind.to_string(), model.clone(), free, claimed, in_words(states, &usual)]
}

fn concern(Concern { trouble, about, name, tenant, detail, fix, .. }: &Concern) -> String {
    let tenant = tenant.as_ref().filter(|it| **it != Default::default()).map(|it| format!("{it}/"));
    let fix = fix.as_ref().map(|fix| format!("\n  {fix}."));
    format!("{trouble}: {about} {}{name}: {detail}.{}", maybe(tenant), maybe(fix))
}
