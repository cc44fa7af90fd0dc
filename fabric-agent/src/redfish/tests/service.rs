//! Sessions, tasks and collections.

use serde_json::json;

use super::*;
use crate::Tape;
use crate::fake::Trick;
use crate::redfish::fake::front::PASSWORD;
use crate::redfish::fake::pages::link;

const ZONES: &str = "/Fabrics/F/Zones";

fn bind() -> Command {
    Command::Bind { upstream: port(0), slot: None }
}

#[tokio::test]
async fn it_keeps_one_session_logs_in_again_when_that_ends_and_logs_out() {
    let rig = Rig::new(Variant::Standard);
    rig.bind(4, 0).await.unwrap();
    assert_eq!(rig.served.front().logins, 1);
    rig.served.front().sessions.clear();
    tokio::join!(rig.seen(), rig.seen());
    assert_eq!(rig.served.front().sessions, [2].into());
    let AnyDriver::Managed(driver) = &rig.driver else { unreachable!() };
    driver.close().await;
    assert_eq!(rig.served.front().sessions, [].into());
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_a_new_one_at_once() {
    for (variant, logins) in [(Variant::Standard, 1), (Variant::Plain, 0)] {
        let rig = Rig::new(variant);
        let file = rig.folder.path().join("redfish-password");
        std::fs::write(&file, "mistyped").unwrap();
        for _ in 0..3 {
            assert!(rig.driver.observe().await.unwrap_err().contains("refuses the password"));
        }
        assert_eq!(rig.served.front().logins, logins);
        std::fs::write(&file, PASSWORD).unwrap();
        rig.seen().await;
    }
}

#[tokio::test]
async fn secrets_that_are_echoed_reach_no_error_and_no_recording() {
    let mut rig = Rig::new(Variant::Standard);
    let tape = Arc::new(Tape::Recording(Default::default()));
    rig.driver = rig.wired.driver(Arc::clone(&tape), PATIENCE);
    rig.intercept(|_, _| Some(Answer::error(400, &format!("{PASSWORD} fake-t0ken-0001"))));
    let refusal = rig.bind(4, 0).await;
    rig.edit(|pages| page(pages, "/Fabrics/F")["Zones"] = link(format!("/{PASSWORD}")));
    let error = rig.driver.observe().await.unwrap_err();
    let shown = format!("{refusal:?} {error} {:?}", tape.exchanges());
    assert!(!shown.contains(PASSWORD) && !shown.contains("t0ken"), "{shown}");
    assert_refused(refusal, "(withheld) (withheld)");
}

#[tokio::test]
async fn a_collection_that_cannot_be_read_whole_fails_the_reading() {
    let many: Value = (0..20_001).map(|it| link(format!("/{it}"))).collect();
    let cases = [
        ("Members@odata.nextLink", json!(format!("/redfish/v1{ZONES}")), "limit of 256 pages"),
        ("Members", json!([link("/gone")]), "does not show"),
        ("Members", json!([7]), "makes no sense"),
        ("Members", Value::Null, "makes no sense"),
        ("Members", many, "limit of 20000 resources"),
        ("@odata.id", Value::Null, "no Redfish resource"),
    ];
    let rig = Rig::new(Variant::Standard);
    for (property, value, words) in cases {
        let mut pages = Pages::clone(&rig.served.front().backend.inner.pages());
        page(&mut pages, ZONES)[property] = value;
        let (board, folder) = (Board::default(), rig.folder.path());
        let (_, config) =
            fake::serve(&board, folder, Variant::Standard, |_| Arc::new(pages)).unwrap();
        let driver =
            Wired { board, config, state_dir: folder.into() }.driver(Arc::default(), PATIENCE);
        let why = driver.observe().await.unwrap_err();
        assert!(why.contains(words), "{property}: {why}");
    }
}

#[tokio::test]
async fn a_member_that_is_lost_between_pages_fails_the_reading() {
    let rig = Rig::new(Variant::Plain);
    rig.edit(|pages| page(pages, "/Fabrics/F/Endpoints")["Members@odata.count"] = 7.into());
    assert!(rig.driver.observe().await.unwrap_err().contains("does not show"));
}

#[tokio::test]
async fn one_of_several_fabrics_must_be_named() {
    let mut rig = Rig::new(Variant::Standard);
    rig.edit(|pages| pages.add("/Fabrics/G", "Fabric.v1_3_0", json!({})));
    assert!(rig.driver.observe().await.unwrap_err().contains("set `fabric` to one of F, G"));
    rig.wired.config =
        rig.wired.config.replace("redfish: {", "redfish: {fabric: F, serials: false, ");
    rig.restart(PATIENCE);
    assert!(!rig.seen().await.inventory.capabilities.serials);
}

#[tokio::test]
async fn only_a_plain_refusal_is_taken_for_one() {
    let elsewhere = Rig::new(Variant::Standard);
    let url = elsewhere.served.access.split('"').nth(1).unwrap().to_owned();
    let moved =
        |status| Answer { status, headers: vec![("Location", url.clone())], ..Answer::done() };
    for (answer, is_refusal) in [
        (Answer::error(400, "no"), true),
        (moved(307), true),
        (Answer::error(500, "oops"), false),
        (Answer::error(504, "no reply from behind"), false),
        (Answer { status: 202, ..Answer::done() }, false),
        (moved(202), false),
    ] {
        let (rig, status) = (Rig::new(Variant::Standard), answer.status);
        rig.intercept(move |_, _| Some(answer.clone()));
        let error = rig.bind(4, 0).await.unwrap_err();
        assert_eq!(matches!(error, CommandError::Refused(_)), is_refusal, "{status}: {error:?}");
        assert_eq!(rig.driver.settle(&port(4), &bind()).await.is_ok(), is_refusal, "{status}");
    }
    assert_eq!(elsewhere.writes(), [""; 0]);
}

#[tokio::test]
async fn a_task_may_stand_in_for_its_monitor() {
    let rig = Rig::new(Variant::Standard);
    let task = json!({"TaskState": "Exception", "Messages": [{"Message": "the link is down"}]});
    rig.edit(move |pages| pages.add("/Work", "Task.v1_7_0", task.clone()));
    rig.intercept(|_, _| Some(Answer { status: 202, body: link("/Work"), ..Answer::done() }));
    assert_refused(rig.bind(4, 0).await, "its task failed: the link is down");
}

#[tokio::test]
async fn an_earlier_runs_task_holds_up_its_change_even_once_that_shows() {
    let mut rig = Rig::new(Variant::Standard);
    rig.bind(4, 0).await.unwrap();
    rig.wired.board.play(Some(Trick::Slow));
    let is_taken = async {
        while !rig.wired.board.is_busy() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        result = rig.bind(5, 0) => panic!("it ended: {result:?}"),
        () = is_taken => {}
    }
    rig.restart(PATIENCE);
    let why = rig.driver.settle(&port(4), &bind()).await.unwrap_err().to_string();
    assert!(why.contains("/TaskService/Tasks/1 is still running"), "{why}");
    rig.wired.board.play(None);
    rig.driver.settle(&port(4), &bind()).await.unwrap();
}

#[tokio::test]
async fn a_request_that_left_no_trace_is_given_up_only_after_ten_time_outs() {
    let (mut rig, patience) = (Rig::new(Variant::Seagate), Duration::from_millis(200));
    rig.restart(patience);
    let (began, command) = (std::time::Instant::now(), MemoryCommand::Lend(rig.loan(0..1, 0, 1)));
    while rig.driver.settle_memory(&command).await.is_err() {
        assert!(began.elapsed() < Duration::from_secs(60));
        tokio::time::sleep(patience).await;
    }
    assert!(began.elapsed() >= patience * 10);
    assert_eq!(rig.writes(), [""; 0]);
}
