use laneyard_api::{Span, TermId, Uuid};
use laneyard_core::records::{Holder, Piece};
use laneyard_core::{Input, Step, step};

use super::*;

async fn take_over(path: &Path, term: u64) -> (Store, Model) {
    let mut store = Store::open(path).await.unwrap();
    let before = store.take_over().await.unwrap();
    let Step { model, changes, events, .. } =
        step(&before, Input::Takeover(TermId(term)), jiff::Timestamp::now()).unwrap();
    store.commit((&before, &model), &changes, &events).await.unwrap();
    (store, model)
}

#[tokio::test]
async fn a_deposed_director_can_neither_write_nor_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let (mut old, model) = take_over(&path, 1).await;
    let mut new = Store::open(&path).await.unwrap();
    let loaded = new.take_over().await.unwrap();
    assert!(loaded.records().eq(model.records()));

    assert!(matches!(old.commit((&model, &model), &[], &[]).await, Err(StoreError::Deposed)));
    assert!(matches!(old.take_over().await, Err(StoreError::Deposed)));
    new.commit((&loaded, &loaded), &[], &[]).await.unwrap();
}

#[tokio::test]
async fn the_database_refuses_overlapping_allocations_and_keeps_none_of_the_batch() {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, model) = take_over(&folder.path().join("db"), 1).await;
    let device = "INSERT INTO devices VALUES ('memory-1', '')";
    sqlx::query(device).execute(&mut store.connection).await.unwrap();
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
    store.commit(same, &[chunks(0, 9), chunks(20, 29)], &[]).await.unwrap();
}

#[tokio::test]
async fn a_database_from_a_later_version_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let (mut store, _) = take_over(&path, 1).await;
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, \
                 execution_time) VALUES (9999, 'later', TRUE, x'00', 0)";
    sqlx::query(later).execute(&mut store.connection).await.unwrap();
    let error = Store::open(&path).await.err().unwrap();
    assert!(error.to_string().contains("a later version"), "{error}");
}
