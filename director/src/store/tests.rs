//! One suite for both databases.

use std::collections::BTreeMap;

use laneyard_api::{Kind, Span, TermId, Uuid};
use laneyard_core::records::{Holder, Holding, Piece, Record, Usage};
use laneyard_core::{Input, Step, step};
use laneyard_lab::Postgres;
use sqlx::Executor;
use tempfile::TempDir;

use super::*;
use crate::authority::Authority;

/// Where a test's databases are: in files, or on a server.
struct Engine(Option<Postgres>);

impl Engine {
    /// With no tables yet.
    fn empty(&self) -> (Database, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let database = match &self.0 {
            Some(server) => Database::postgres(&server.create_database().parse().unwrap()),
            None => Database::sqlite(&folder.path().join("a b%20?#.db")),
        };
        (database.unwrap(), folder)
    }

    async fn fresh(&self) -> (Database, TempDir) {
        let (database, folder) = self.empty();
        database.upgrade(folder.path()).await.unwrap();
        (database, folder)
    }
}

async fn take_over(database: &Database, term: u64) -> (Store, Model) {
    let mut store = Store::take(database, "https://one").await.unwrap();
    let before = store.load().await.unwrap();
    let Step { model, changes, events, .. } =
        step(&before, Input::Takeover(TermId(term)), jiff::Timestamp::now()).unwrap();
    store.commit((&before, &model), &changes, &events).await.unwrap();
    (store, model)
}

async fn history(database: &Database) -> Vec<Event> {
    database.events(&Filter::default(), 0..=u64::MAX, false, 1000).await.unwrap()
}

async fn a_deposed_director_can_neither_write_nor_come_back(on: Engine) {
    let (database, _folder) = on.fresh().await;
    let (mut old, model) = take_over(&database, 1).await;
    let mut new = Store::take(&database, "https://other").await.unwrap();
    let loaded = new.load().await.unwrap();
    assert!(loaded.records().eq(model.records()));

    assert!(matches!(old.commit((&model, &model), &[], &[]).await, Err(StoreError::Deposed)));
    assert!(matches!(old.load().await, Err(StoreError::Deposed)));
    new.commit((&loaded, &loaded), &[], &[]).await.unwrap();
}

async fn the_lead_goes_only_to_one_who_has_seen_the_leaders_last_sign_of_life(on: Engine) {
    let (database, _folder) = on.fresh().await;
    let ((mut leader, model), mut standby) = (take_over(&database, 1).await, Line::to(&database));
    let stale = standby.lead().await.unwrap();
    leader.commit((&model, &model), &[], &[]).await.unwrap();
    assert_eq!(standby.seize(&stale, "https://two").await.unwrap(), None);
    let seen = standby.lead().await.unwrap();
    assert_eq!(standby.seize(&seen, "https://two").await.unwrap(), Some(seen.epoch + 1));
    assert_eq!(standby.seize(&seen, "https://three").await.unwrap(), None);
    assert_eq!(standby.lead().await.unwrap().url.unwrap(), "https://two");
}

async fn the_database_refuses_overlapping_allocations_and_keeps_none_of_the_batch(on: Engine) {
    let (database, _folder) = on.fresh().await;
    let (mut store, model) = take_over(&database, 1).await;
    database.pool.execute("INSERT INTO devices VALUES ('memory-1', '')").await.unwrap();
    let chunks = |first: u64, last: u64| {
        let (device, span) =
            ("memory-1".parse().unwrap(), Span::between(first << 30, (last + 1) << 30));
        Change::Insert(Piece { device, span, holder: Holder::Bank(Uuid::of("a")) }.into())
    };
    let same = (&model, &model);
    store.commit(same, &[chunks(10, 19)], &[]).await.unwrap();
    for (first, last) in [(10, 19), (5, 10), (19, 30), (12, 13), (1, 1 << 20)] {
        let refused = store.commit(same, &[chunks(0, 0), chunks(first, last)], &[]).await;
        assert!(matches!(refused, Err(StoreError::Refused(_))), "{first} to {last}");
    }
    let together = store.commit(same, &[chunks(0, 5), chunks(5, 9)], &[]).await;
    assert!(matches!(together, Err(StoreError::Refused(_))));
    store.commit(same, &[chunks(0, 9), chunks(20, 29)], &[]).await.unwrap();
}

async fn any_batch_of_changes_leaves_what_they_would_one_by_one(on: Engine) {
    let (database, _folder) = on.fresh().await;
    let (mut store, model) = take_over(&database, 1).await;
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let usage = |day: i64, amount| {
        let day = jiff::civil::date(2026, 1, 1) + jiff::Span::new().days(day);
        let totals = vec![Holding { kind: Kind::Gpu, model: None, amount }];
        Record::from(Usage { tenant: Default::default(), day, totals })
    };
    for size in [1, 2, 5, 17, 65, 600, 600] {
        let change = |_| {
            let day = random.i64(0..200);
            let record = usage(day, random.u64(..1000));
            match expected.insert(day, record.clone()) {
                None => Change::Insert(record),
                Some(_) if random.bool() => Change::Update(record),
                Some(_) => Change::Delete(expected.remove(&day).unwrap()),
            }
        };
        store.commit((&model, &model), &Vec::from_iter((0..size).map(change)), &[]).await.unwrap();
        let loaded = store.load().await.unwrap();
        assert!(
            loaded
                .records()
                .filter(|it| matches!(it, Record::Usage(_)))
                .eq(expected.values().cloned())
        );
    }
    let absent = || usage(999, 0);
    for wrong in [
        vec![Change::Update(absent())],
        vec![Change::Delete(absent())],
        vec![Change::Insert(absent()), Change::Insert(absent())],
    ] {
        assert!(matches!(
            store.commit((&model, &model), &wrong, &[]).await,
            Err(StoreError::Refused(_))
        ));
    }
}

async fn the_writer_keeps_the_history_within_its_limit(on: Engine) {
    let (database, _folder) = on.fresh().await;
    let (mut store, mut model) = take_over(&database, 1).await;
    let first = history(&database).await.remove(0);
    store.max_events = 300;
    for _ in 0..20 {
        let new = (1..=70).map(|it| Event { sequence: model.sequence() + it, ..first.clone() });
        let after = Model::load(model.generation(), model.sequence() + 70, []);
        store.commit((&model, &after), &[], &Vec::from_iter(new)).await.unwrap();
        model = after;
    }
    let kept = Vec::from_iter(history(&database).await.iter().map(|it| it.sequence));
    assert_eq!(kept, Vec::from_iter(1025..=model.sequence()));
}

async fn a_database_from_a_later_version_is_refused(on: Engine) {
    let (database, folder) = on.fresh().await;
    let later = "UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1";
    database.pool.execute(later).await.unwrap();
    let error = database.upgrade(folder.path()).await.unwrap_err();
    assert!(error.to_string().contains("a later version"), "{error}");
}

async fn an_upgrade_first_leaves_a_backup_in_the_old_schema(on: Engine) {
    let (database, folder) = on.empty();
    let (old, authority) = (database::newest() - 1, Authority::generate().unwrap());
    let key = authority.key.clone();
    database.migrate_to(old).await.unwrap();
    database.offer_authority(authority).await.unwrap();
    database.upgrade(folder.path()).await.unwrap();

    let backup = Database::sqlite(&folder.path().join(format!("schema-{old}.db"))).unwrap();
    assert_eq!(
        [backup.version().await.unwrap(), database.version().await.unwrap()],
        [old, old + 1]
    );
    assert_eq!(backup.authority().await.unwrap().unwrap().key, key);
}

async fn a_backup_has_everything_and_can_take_the_place_of_another_database(on: Engine) {
    let ((database, folder), (other, _kept)) = (on.fresh().await, on.fresh().await);
    let mut model = Model::default();
    // More events than go into one statement.
    for term in 1..=210 {
        model = take_over(&database, term).await.1;
    }
    let (mut displaced, its_model) = take_over(&other, 999).await;
    database.back_up(&folder.path().join("backup")).await.unwrap();
    let backup = Database::sqlite(&folder.path().join("backup")).unwrap();
    backup.check_integrity().await.unwrap();
    other.replace_with(&backup).await.unwrap();

    assert!(displaced.commit((&its_model, &its_model), &[], &[]).await.is_err());
    let loaded = Store::take(&other, "https://one").await.unwrap().load().await.unwrap();
    assert!(loaded.records().eq(model.records()) && loaded.sequence() == model.sequence());
    assert_eq!(history(&other).await, history(&database).await);
}

async fn history_is_dropped_by_age_and_by_number(on: Engine) {
    let (database, _folder) = on.fresh().await;
    for term in 1..=5 {
        take_over(&database, term).await;
    }
    let all = history(&database).await;
    database.forget(jiff::Timestamp::UNIX_EPOCH, all[1].sequence).await.unwrap();
    assert_eq!(history(&database).await, all[2..]);
    database.forget(all[4].time, 0).await.unwrap();
    assert_eq!(history(&database).await, all[4..]);
}

macro_rules! on_both {
    ($($test:ident,)+) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Engine(None)).await;
            }
        )+}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "scripts/lab postgres runs it"]
            async fn $test() {
                super::$test(super::Engine(Some(super::Postgres::start()))).await;
            }
        )+}
    };
}

on_both! {
    a_deposed_director_can_neither_write_nor_come_back,
    the_lead_goes_only_to_one_who_has_seen_the_leaders_last_sign_of_life,
    the_database_refuses_overlapping_allocations_and_keeps_none_of_the_batch,
    any_batch_of_changes_leaves_what_they_would_one_by_one,
    the_writer_keeps_the_history_within_its_limit,
    a_database_from_a_later_version_is_refused,
    an_upgrade_first_leaves_a_backup_in_the_old_schema,
    a_backup_has_everything_and_can_take_the_place_of_another_database,
    history_is_dropped_by_age_and_by_number,
}
