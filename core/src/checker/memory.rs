//! What must hold of pieces, banks and regions.

use std::collections::BTreeSet;

use laneyard_api::DeviceId;
use laneyard_api::agent::HostWant;
use laneyard_api::rest::Phase;

use crate::model::Model;
use crate::model::records::{Aim, Bank, Composition, Holder, Piece, Stage};

pub(super) fn check_device(model: &Model, id: DeviceId, expect: &mut impl FnMut(bool, &str)) {
    let pieces = model.pieces.range((id, 0)..=(id, u64::MAX));
    let pieces: Vec<&Piece> = pieces.map(|(_, piece)| &**piece).collect();
    let apart = |pair: &[&Piece]| pair[0].span.end() <= pair[1].span.offset;
    expect(pieces.windows(2).all(apart), "has pieces that overlap");
    for piece in &pieces {
        let has_it =
            |bank: &Bank| bank.seats.iter().any(|it| (it.device, it.span) == (id, piece.span));
        let is_held = match &piece.holder {
            Holder::Bank(bank) => model.banks.get(bank).is_some_and(|bank| has_it(bank)),
            Holder::Region(key) => model.regions.get(key).is_some_and(|region| {
                region.stripes.iter().any(|it| (it.device, it.span) == (id, piece.span))
            }),
            Holder::Waste(waste) => {
                waste.job.is_none_or(|job| model.banks.get(&job).is_some_and(|bank| has_it(bank)))
                    && waste
                        .left_by
                        .as_ref()
                        .is_none_or(|it| model.compositions.contains_key(&it.0))
            }
        };
        expect(
            is_held && piece.span.size > 0,
            "has a piece that is empty, or that its holder lacks",
        );
    }
    let mut taken = BTreeSet::new();
    for bank in model.banks_from(id) {
        for seat in bank.seats.iter().filter(|seat| seat.device == id) {
            let is_its_own = pieces.iter().any(|piece| {
                piece.span == seat.span
                    && match &piece.holder {
                        Holder::Bank(holder) => *holder == bank.id && bank.region().is_none(),
                        Holder::Region(key) => bank.region().as_ref() == Some(key),
                        Holder::Waste(waste) => waste.job == Some(bank.id) && bank.owner.is_none(),
                    }
            });
            expect(is_its_own, "has chunks on a host that does not hold them");
            expect(taken.insert((&bank.host, seat.span)), "has chunks twice on one host");
            expect(
                bank.kept <= bank.each && bank.each.0 <= seat.span.size,
                "has a bank larger than its pieces",
            );
        }
        let exists = |key| model.compositions.contains_key(key);
        expect(
            bank.owner.as_ref().is_none_or(exists),
            "is lent to a composition that does not exist",
        );
        expect(fits_phase(bank), "has a bank whose phase, aim and order disagree");
    }
}

fn fits_phase(bank: &Bank) -> bool {
    let (want, is_wanted) =
        (bank.order.map(|it| it.0), bank.aim != Aim::Release && bank.kept == bank.each);
    match bank.phase {
        Phase::Binding => is_wanted && want.is_none_or(|want| want == HostWant::Use),
        Phase::Preparing | Phase::Ready => {
            is_wanted && bank.owner.is_some() && want == Some(HostWant::Use)
        }
        Phase::Draining => !is_wanted && want != Some(HostWant::Clean),
        Phase::Cleaning => {
            bank.aim == Aim::Release
                && bank.request.region.is_none()
                && want == Some(HostWant::Clean)
        }
        Phase::Unbinding => want.is_none(),
    }
}

pub(super) fn check_regions(model: &Model) -> Vec<String> {
    let stripes =
        model.regions.values().flat_map(|it| it.stripes.iter().map(move |stripe| (it, stripe)));
    let loose = stripes.filter(|(region, stripe)| {
        let piece = model.pieces.get(&(stripe.device, stripe.span.offset));
        piece.is_none_or(|piece| piece.holder != Holder::Region(region.key.clone()))
    });
    loose
        .map(|(region, it)| {
            format!("{} is on chunks of {} that it does not hold", region.key, it.device)
        })
        .collect()
}

pub(super) fn check_composition(model: &Model, composition: &Composition) -> Option<String> {
    let Composition { key, shape, stage, .. } = composition;
    let banks = || model.banks.values().filter(|bank| bank.owner.as_ref() == Some(key));
    let is_allowed = |bank: &Bank| match bank.aim {
        Aim::Add | Aim::Retire => *stage == Stage::Adding,
        Aim::Keep => *stage != Stage::Decomposing && shape.hosts.contains(&bank.host),
        Aim::Release => *stage != Stage::Settled,
    };
    if let Some(bank) = banks().find(|bank| !is_allowed(bank)) {
        return Some(format!("{key} is {stage:?}, yet wants {:?} of {bank}", bank.aim));
    }
    let has_failed = composition.proven.is_none() && *stage != Stage::Adding;
    let is_excused = *stage == Stage::Decomposing || has_failed || composition.has_lost_devices;
    let asked: u64 = shape.spec.memory.iter().filter_map(|request| Some(request.size?.0)).sum();
    shape.hosts.iter().filter(|_| asked > 0 && !is_excused).find_map(|host| {
        let own = banks().filter(|bank| bank.host == *host && bank.request.region.is_none());
        let has: u64 = own.map(|bank| bank.size()).sum();
        (has < asked)
            .then(|| format!("{key} asks for {asked} bytes of memory on {host}, but has {has}"))
    })
}
