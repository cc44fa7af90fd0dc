//! What the summary says needs a person, and what it leaves unsaid.

use std::time::Duration;

use jiff::Timestamp;
use laneyard_api::Fingerprint;
use laneyard_api::rest::Role;
use laneyard_core::{Action, Target, view};
use laneyard_simulator::Site;
use laneyard_simulator::hardware::Flaw;
use laneyard_simulator::site::{FABRIC, Pending};

use crate::racks::*;

fn time(site: &Site) -> Timestamp {
    Timestamp::UNIX_EPOCH + site.now
}

fn concerns(site: &Site, seen_by: Option<&str>) -> Vec<String> {
    let tenant = seen_by.map(|name| name.parse().unwrap());
    let all = view::summary(&site.model, tenant.as_ref(), time(site)).concerns;
    all.iter().map(|it| format!("{} {} {}", it.trouble, it.about, it.name)).collect()
}

#[test]
fn a_claim_is_stuck_only_once_it_is_overdue_and_only_its_tenant_is_told() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.put("a", ONE_GPU).unwrap();
    site.run_except(|it| matches!(it, Pending::Command(_)));
    site.now += Duration::from_secs(119);
    assert_eq!(concerns(&site, None), [""; 0]);
    site.now += Duration::from_secs(2);
    assert_eq!(concerns(&site, Some("default")), ["stuck composition a"]);
    assert_eq!(concerns(&site, Some("other")), [""; 0]);
    site.settle();
    assert_eq!(concerns(&site, None), [""; 0]);
}

#[test]
fn a_fabric_that_is_away_is_one_concern_and_not_one_for_each_device() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.must(Action::Quarantine { device: "gpu-1".parse().unwrap(), reason: "hot".into() });
    assert_eq!(concerns(&site, None), ["undecided device gpu-1"]);
    site.cut(FABRIC);
    assert_eq!(concerns(&site, None), [format!("broken fabric {}", site.fabrics()[0])]);
}

#[test]
fn a_missing_device_is_a_concern_until_someone_says_it_is_in_maintenance() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    site.set_flaw(&site.device("gpu-1").port, Flaw::Pull, true);
    site.settle();
    assert_eq!(concerns(&site, None), ["broken device gpu-1"]);
    let target = Target::Device("gpu-1".parse().unwrap());
    site.must(Action::Maintain { target, reason: Some("sent back".into()) });
    assert_eq!(concerns(&site, None), [""; 0]);
}

#[test]
fn of_a_swap_only_the_newcomer_is_a_concern() {
    let mut hardware = rack(1, &["PM174X"]);
    // Only a switch that reads serial numbers notices a swap by itself.
    let unit = &mut hardware.cards.values_mut().next().unwrap().units[0];
    unit.endpoint.serial = Some(unit.serial.clone());
    let mut site = Site::new(hardware);
    site.swap(&site.device("nvme-1").port, 0);
    site.settle();
    assert_eq!(concerns(&site, None), ["undecided device nvme-2"]);
}

#[test]
fn a_sign_in_outlasts_a_restart_but_not_its_time() {
    let mut site = Site::new(rack(1, &["H100 H100"]));
    let [token, session] = ["token", "session"].map(Fingerprint::of);
    let (tenant, name) = (Default::default(), "ci".parse().unwrap());
    site.must(Action::CreateToken(laneyard_core::records::Token::new(
        tenant,
        name,
        Role::User,
        token,
    )));
    let expires_at = time(&site) + Duration::from_secs(60);
    site.must(Action::SignIn { token, session, expires_at });
    site.restart_director();
    let is_signed_in = |now| site.model.token(token).unwrap().is_signed_in(session, now);
    assert_eq!([time(&site), expires_at].map(is_signed_in), [true, false]);
}
