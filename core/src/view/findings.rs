//! What is wrong with a host, a fabric or a device just now, each with its fix.

use laneyard_api::agent::{AgentId, Binding, HostOutcome};
use laneyard_api::{
    Finding, FindingCode as Code, Gate, HostCheck, HostName, PciId, Severity, count_of, list,
};

use crate::model::records::{Device, Fabric, Host};
use crate::model::{Model, Watch};
use crate::planner;

pub(crate) fn link_findings(
    Watch { hop, new_errors }: Watch,
) -> impl Iterator<Item = Finding> + use<> {
    let reseat = "Reseat the card or cable, or replace it";
    let narrow = hop.shortfall().map(|(lanes, possible)| {
        let detail = format!(
            "the link at {} runs at x{lanes}, though both ends allow x{possible}",
            hop.name
        );
        Code::NarrowLink.found(Severity::Warning, detail, reseat)
    });
    let noisy = (new_errors > 0).then(|| {
        let detail =
            format!("the link at {} has had {}", hop.name, count_of(new_errors, "new error"));
        Code::LinkErrors.found(
            Severity::Warning,
            detail,
            format!("{reseat} if the count goes on growing"),
        )
    });
    narrow.into_iter().chain(noisy)
}

/// What a host's gate holds under ports that no fabric says it has filled.
pub(crate) fn strays(model: &Model, host: &HostName) -> Vec<(u16, PciId)> {
    let mut strays =
        model.host_report(host).map(|report| report.strays.clone()).unwrap_or_default();
    for (fabric, adapter) in model.adapters(host) {
        let Some(report) = model.fabric_report(fabric) else { return Vec::new() };
        for binding in report.bindings.values() {
            if let Binding::Bound { upstream, landing } = binding
                && *upstream == adapter.port
            {
                strays.retain(|(slot, _)| landing.slot.is_some_and(|filled| filled != *slot));
            }
        }
    }
    strays
}

/// `port` is the device's, as reports name it.
pub(super) fn of_device(model: &Model, device: &Device, port: &str) -> Vec<Finding> {
    let at_switch =
        model.watches_of(&AgentId::Fabric(device.place.fabric.clone()), |it| it.name == port);
    let on_host = model.claim(device.id).into_iter().flat_map(|claim| {
        let hops = match model.host_answer(claim) {
            Some(HostOutcome::Ready(found)) => &found.hops[..],
            _ => &[],
        };
        model.watches_of(&AgentId::Host(claim.host.clone()), |it| hops.contains(it))
    });
    at_switch.into_iter().chain(on_host).flat_map(|(_, watch)| link_findings(watch)).collect()
}

pub(super) fn frozen(Fabric { name, frozen, .. }: &Fabric) -> Option<Finding> {
    frozen.then(|| {
        let detail = format!(
            "fabric {name} is frozen: its agents may have had orders that this database does not \
             know of, as after a restore"
        );
        let fix =
            format!("See what `laneyard fabrics adopt {name} --dry-run` would do, then adopt it");
        Code::Frozen.found(Severity::Problem, detail, fix)
    })
}

pub(super) fn of_fabric(model: &Model, fabric: &Fabric) -> Vec<Finding> {
    let links = model.watches(&AgentId::Fabric(fabric.name.clone())).flat_map(link_findings);
    frozen(fabric).into_iter().chain(links).collect()
}

pub(super) fn of_host(model: &Model, host: &Host) -> Vec<Finding> {
    let (name, agent) = (&host.name, AgentId::Host(host.name.clone()));
    let mut found = Vec::new();
    let mut problem = |code: Code, detail: String, fix: &str| {
        found.push(code.found(Severity::Problem, detail, fix))
    };
    if let Some(trouble) = model.agent_trouble(&agent).filter(|_| !host.agentless) {
        let start = if model.is_enrolled(&agent) { "Start it" } else { "Enrol and start it" };
        let fix =
            format!("{start}. If the host is to run none: `laneyard hosts set {name} --agentless`");
        problem(Code::AgentAway, trouble, &fix);
    }
    if model.adapters(name).is_empty() {
        problem(
            Code::NotCabled,
            "it is not cabled to any fabric".into(),
            "Add it to a fabric agent's configuration",
        );
    }
    if let Some(why) = &host.maintenance {
        let fix = format!("When that is over: `laneyard hosts maintain {name} --end`");
        problem(Code::Maintenance, format!("it is in maintenance: {why}"), &fix);
    }
    if let Some(what) = model.stuck_on(name) {
        problem(Code::Stuck, what, "Restart the host. The device stays bound until then");
    }
    found.extend(of_setup(model, host));
    found.extend(super::memory::movable_warning(model, host));
    found.extend(planner::decoder_gap(model, host));
    found.extend(strays(model, name).into_iter().map(|(slot, id)| {
        let detail =
            format!("slot {slot} holds a device ({id}) that no fabric has bound to this host");
        Code::Stray.found(
            Severity::Warning,
            detail,
            "If that lasts, check the cabling against the fabric agent's configuration",
        )
    }));
    found.extend(model.watches(&agent).flat_map(link_findings));
    found
}

/// What makes the promises weaker on a host.
fn of_setup(model: &Model, host: &Host) -> Vec<Finding> {
    let (name, mut found) = (&host.name, Vec::new());
    let mut warn = |code: Code, detail: &str, fix: &str| {
        found.push(code.found(Severity::Warning, detail, fix))
    };
    let off = match model.bmc_of(name) {
        Some(_) => "Give --allow-restart with each change".to_owned(),
        None => format!("Switch it off when a claim asks, and run `laneyard hosts off {name}`"),
    };
    let Some(facts) = host.facts.as_ref().filter(|_| !host.agentless) else {
        if host.agentless {
            warn(
                Code::NoAgent,
                "it runs no agent, so readiness is unconfirmed and it changes only while off",
                &off,
            );
        }
        return found;
    };
    if !facts.hot_plug {
        warn(Code::NoHotPlug, "it cannot hot-plug, so it changes only while off", &off);
    } else if host.has_cold_fabric {
        warn(Code::NoHotPlug, "its fabric cannot hot-plug, so it changes only while off", &off);
    }
    let risk = "so a job can take a device between its release and the unbind, or before its claim is confirmed";
    let install = "Run `laneyard gate install --slot N,N` on the host, and restart it";
    let ports =
        model.adapters(name).into_iter().flat_map(|(_, it)| planner::usable_ports(model, it));
    let open: Vec<_> =
        ports.filter(|port| facts.hot_plug && !port.gated).map(|port| port.slot).collect();
    match &facts.gate {
        Gate::Missing => warn(Code::NoGate, &format!("it has no gate, {risk}"), install),
        Gate::Leaky(why) => warn(
            Code::NoGate,
            &format!("{why}, {risk}"),
            "Start the gate earlier, or make that driver a module",
        ),
        Gate::Armed if open.is_empty() => {}
        Gate::Armed => warn(
            Code::NoGate,
            &format!("its gate leaves out slots {}, {risk}", list(open)),
            install,
        ),
    }
    if !facts.can_erase {
        warn(
            Code::CannotErase,
            "it cannot erase drives, so they leave it dirty",
            "Install nvme-cli, and restart the agent",
        );
    }
    found
}

/// What would have `gds: require` refused there, whatever the devices.
fn closed_routes(model: &Model, host: &HostName) -> Vec<Finding> {
    let routes = model.survey(host).as_ref().map(laneyard_topology::gds_routes).unwrap_or_default();
    let usual = routes.first().filter(|_| routes.iter().all(|it| it.is_open == Some(false)));
    let blockers = usual.into_iter().flat_map(|route| &route.findings);
    let warning = |it: &Finding| Finding {
        severity: Severity::Warning.into(),
        detail: format!("GPUDirect Storage cannot go direct: {}", it.detail),
        ..it.clone()
    };
    blockers.filter(|it| it.severity.is(Severity::Problem)).map(warning).collect()
}

pub fn host_check(model: &Model, host: &Host) -> HostCheck {
    let adapters = model.adapters(&host.name);
    let ports: Vec<_> =
        adapters.iter().flat_map(|(_, it)| planner::usable_ports(model, it)).collect();
    let (models, mut findings) = (planner::capacity(model, &host.name), of_host(model, host));
    for (fabric, _) in &adapters {
        let away = model.agent_trouble(&AgentId::Fabric((*fabric).clone()));
        findings.extend(away.map(|why| {
            Code::AgentAway.found(Severity::Problem, why, "Start it, or mend its switch")
        }));
        findings.extend(frozen(&model.fabrics[*fabric]));
    }
    for fit in models.iter().filter(|fit| fit.fits == 0) {
        let (detail, limit) =
            (format!("no {} fits", fit.model), fit.limit.as_deref().unwrap_or_default());
        findings.push(Code::NoRoom.found(Severity::Warning, detail, limit));
    }
    let closed = closed_routes(model, &host.name);
    let gds_blocked = !closed.is_empty();
    findings.extend(closed);
    if adapters.iter().any(|(fabric, _)| model.memory_in(fabric).next().is_some()) {
        findings.extend(planner::memory_hindrances(host));
    }
    let is_unread = ports.iter().all(|port| port.prefetchable_window_bytes.is_none());
    if is_unread && !adapters.is_empty() && !host.changes_only_while_off() {
        let detail =
            "its ports' windows are unknown, so a BAR that does not fit is found only by trying";
        findings.push(Code::PortsUnknown.found(
            Severity::Unknown,
            detail,
            "Run its agent as root, with `check_windows` on",
        ));
    }
    findings.sort_by_key(|finding| Severity::ALL.iter().position(|it| finding.severity.is(*it)));
    HostCheck { host: host.name.clone(), findings, ports, models, gds_blocked }
}
