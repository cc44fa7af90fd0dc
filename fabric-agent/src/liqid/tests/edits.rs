//! Whose an edit is, with trouble at every step of the longest change.

use super::*;
use crate::liqid::edit::FILE;

const ADVICE: &str = "if nobody is using it, cancel it in the Director";

fn closes(call: &str) -> bool {
    ["done", "reprogram", "cancel"].iter().any(|it| call.ends_with(it))
}

impl Rig {
    /// Begins the first bind, and drops its future while the Director sits on one step.
    async fn drop_at(&self, driver: &AnyDriver, step: usize, mishap: Mishap) {
        self.befall(step, mishap);
        let (card, command) = (port(4), to(0));
        tokio::select! {
            result = driver.issue(&card, &command) => panic!("step {step} ended: {result:?}"),
            () = until(|| self.fake.director().is_stalled) => {}
        }
    }

    /// While an edit in doubt is open, the driver only asks to open one, and says what to do.
    async fn expect_it_left_alone(&self, driver: &AnyDriver) {
        let (sent, grants) = (self.calls().len(), self.grants());
        let settled = driver.settle(&port(4), &to(0)).await;
        assert!(
            matches!(&settled, Err(CommandError::Unknown(it)) if it.contains(ADVICE)),
            "{settled:?}"
        );
        assert!(refusal(self.issue(5, to(1)).await).contains(ADVICE));
        let calls = self.calls();
        assert!(calls[sent..].iter().all(|it| it.ends_with("/edit")), "{calls:?}");
        assert!(self.fake.director().has_open_edit());
        assert_eq!((self.fake.director().trespasses, self.grants()), (0, grants));
    }

    /// Whatever edit is open is left alone, be it ours or one that an operator opens in its place.
    /// Once they close it, the bind goes through.
    async fn expect_recovery(&self, driver: &AnyDriver) {
        if self.fake.director().has_open_edit() {
            self.expect_it_left_alone(driver).await;
            self.fake.director().operator_edits();
            self.expect_it_left_alone(driver).await;
            self.fake.director().operator_cancels();
        }
        let grants = self.grants();
        driver.settle(&port(4), &to(0)).await.unwrap();
        assert_eq!(self.grants(), grants, "settling made the change");
        driver.issue(&port(4), &to(0)).await.unwrap();
        self.expect_it_done();
    }

    fn expect_it_done(&self) {
        assert_eq!(self.grants(), [(4, 0)]);
        assert!(!self.fake.director().has_open_edit());
        assert!(!self.wired.state_dir.join(FILE).exists());
    }
}

#[tokio::test]
async fn an_operators_edit_is_waited_for() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        rig.fake.director().operator_edits();
        assert!(refusal(rig.issue(4, to(0)).await).contains("they must finish it first"));
        rig.driver().settle(&port(4), &to(0)).await.unwrap();
        assert!(rig.calls().last().unwrap().ends_with("/edit"));
        assert!(rig.fake.director().has_open_edit());
        rig.fake.director().operator_cancels();
        rig.issue(4, to(0)).await.unwrap();
        rig.expect_it_done();
    }
}

#[tokio::test]
async fn a_future_dropped_at_any_step_leaves_no_edit_open() {
    for step in 0..FIRST_BIND.len() {
        let rig = Rig::new(Variant::Bare);
        let driver = rig.driver();
        rig.drop_at(&driver, step, Mishap::ReplyLate).await;
        rig.fake.director().is_stalled = false;
        driver.settle(&port(4), &to(0)).await.unwrap();
        assert_eq!(rig.calls(), FIRST_BIND);
        rig.expect_it_done();
    }
}

#[tokio::test]
async fn after_a_crash_at_any_step_an_open_edit_is_left_to_a_person() {
    for (step, variant) in (0..FIRST_BIND.len()).zip([Variant::Bare, Variant::Forgetful].repeat(6))
    {
        for mishap in [Mishap::RequestStuck, Mishap::ReplyLate] {
            let rig = Rig::new(variant);
            rig.drop_at(&rig.driver(), step, mishap).await;
            rig.fake.director().is_stalled = false;
            rig.expect_recovery(&rig.driver()).await;
        }
    }
}

#[tokio::test]
async fn a_lost_request_or_reply_cancels_only_an_edit_that_is_surely_ours() {
    for (step, call) in FIRST_BIND.into_iter().enumerate() {
        for mishap in [Mishap::RequestLost, Mishap::ReplyLost] {
            let rig = Rig::new(Variant::Bare);
            let driver = rig.driver();
            rig.befall(step, mishap);
            let result = driver.issue(&port(4), &to(0)).await;
            let next = rig.calls().get(step + 1).cloned();
            if call.ends_with("/edit") || closes(call) {
                assert!(matches!(result, Err(CommandError::Unknown(_))), "{call}: {result:?}");
                assert_eq!(next, None, "{call}");
            } else if call.contains('/') {
                refusal(result);
                assert!(next.unwrap().ends_with("cancel"), "{call}");
            } else {
                assert_eq!(result, Ok(()), "{call}");
            }
            rig.expect_recovery(&driver).await;
        }
    }
}

#[tokio::test]
async fn an_edit_opened_after_our_unanswered_call_is_not_taken_for_ours() {
    for (step, mishap) in [(8, Mishap::RequestLost), (11, Mishap::ReplyLost)] {
        let rig = Rig::new(Variant::Bare);
        let driver = rig.driver();
        rig.befall(step, mishap);
        driver.issue(&port(4), &to(0)).await.unwrap_err();
        assert!(!rig.fake.director().has_open_edit());
        rig.fake.director().operator_edits();
        rig.expect_recovery(&driver).await;
    }
}

#[tokio::test]
async fn a_refusal_at_any_step_closes_our_edit() {
    for (step, call) in FIRST_BIND.into_iter().enumerate().filter(|(_, it)| it.contains('/')) {
        let rig = Rig::new(Variant::Bare);
        rig.fake.director().habits.fails_with_status = step % 2 == 0;
        rig.befall(step, Mishap::Refused);
        assert!(refusal(rig.issue(4, to(0)).await).contains("internal error"), "{call}");
        assert!(!rig.fake.director().has_open_edit(), "{call}");
        assert_eq!(rig.grants(), []);
        rig.expect_recovery(&rig.driver()).await;
    }
}

#[tokio::test]
async fn a_commit_that_fails_in_the_background_is_not_cancelled() {
    for variant in [Variant::Established, Variant::Forgetful] {
        let rig = Rig::new(variant);
        rig.issue(4, to(0)).await.unwrap();
        rig.issue(4, from(0)).await.unwrap();
        rig.befall(2, Mishap::FailsLater);
        let result = rig.issue(4, to(0)).await;
        assert!(
            matches!(&result, Err(CommandError::Unknown(it)) if it.contains(ADVICE)),
            "{result:?}"
        );
        rig.fake.director().operator_cancels();
        rig.expect_recovery(&rig.driver()).await;
    }
}

#[tokio::test]
async fn a_cancel_is_never_sent_twice() {
    for mishap in [Mishap::Refused, Mishap::RequestLost, Mishap::ReplyLost] {
        let rig = Rig::new(Variant::Established);
        let driver = rig.driver();
        rig.befall(1, Mishap::Refused);
        rig.befall(2, mishap);
        let result = driver.issue(&port(4), &to(0)).await;
        assert!(matches!(result, Err(CommandError::Unknown(_))), "{result:?}");
        rig.fake.director().operator_edits();
        rig.expect_recovery(&driver).await;
    }
}

#[tokio::test]
async fn a_key_revoked_during_an_edit_leaves_it_in_doubt() {
    let rig = Rig::new(Variant::Forgetful);
    let driver = rig.driver();
    rig.drop_at(&driver, 9, Mishap::ReplyLate).await;
    let keys = std::mem::take(&mut rig.fake.director().keys);
    rig.fake.director().is_stalled = false;
    // The first bind's writes up to its commit, with a cancel in the place of that.
    until(|| rig.wired.board.state().writes.len() == FIRST_BIND.len()).await;
    let why = driver.settle(&port(4), &to(0)).await.unwrap_err().to_string();
    assert!(why.contains("revoked"), "{why}");
    rig.fake.director().keys = keys;
    assert!(rig.fake.director().has_open_edit());
    rig.expect_recovery(&driver).await;
}

#[tokio::test]
async fn no_edit_is_opened_without_a_sound_record() {
    let mut rig = Rig::new(Variant::Established);
    std::fs::write(rig.wired.state_dir.join(FILE), "{").unwrap();
    assert!(refusal(rig.issue(4, to(0)).await).contains("then delete it"));
    rig.wired.state_dir.push("missing");
    assert!(refusal(rig.issue(4, to(0)).await).contains("cannot write"));
    assert_eq!(rig.calls(), [""; 0]);
}

#[tokio::test]
async fn the_record_of_a_deleted_machine_is_void() {
    let rig = Rig::new(Variant::Established);
    std::fs::write(rig.wired.state_dir.join(FILE), r#"{"scope":"machine","id":9}"#).unwrap();
    rig.issue(4, to(0)).await.unwrap();
    assert_eq!(rig.calls().len(), 3);
    rig.expect_it_done();
}
