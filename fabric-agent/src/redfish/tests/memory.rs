//! Chunks and connections.

use laneyard_api::agent::Binding;
use serde_json::json;

use super::*;
use crate::fake::Grant;
use crate::redfish::fake::pages::link;
use crate::redfish::fake::rack::Chunk;

const CONNECTIONS: &str = "/Fabrics/F/Connections";

impl Rig {
    /// Their ids, which the fake never uses twice, and spans.
    fn chunks(&self) -> Vec<(u32, Span)> {
        self.served.front().backend.inner.chunks.iter().map(|(id, it)| (*id, it.span)).collect()
    }

    fn spans(&self) -> Vec<Span> {
        self.chunks().into_iter().map(|(_, span)| span).collect()
    }

    /// Runs a command until it sends a request that begins so, which is dropped, and restarts.
    async fn crash(&mut self, command: &MemoryCommand, request: &'static str) {
        let (sender, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
        self.intercept(move |it, _| {
            it.starts_with(request).then(|| {
                sender.send(()).unwrap();
                Answer { timing: fake::front::Timing::Never, ..Answer::done() }
            })
        });
        tokio::select! {
            result = self.driver.issue_memory(command) => panic!("it ended: {result:?}"),
            _ = arrivals.recv() => {}
        }
        self.intercept(|_, _| None);
        self.restart(PATIENCE);
    }
}

#[tokio::test]
async fn a_loan_is_made_where_it_was_asked_for_and_read_back_after_a_restart() {
    for variant in Variant::ALL {
        let mut rig = Rig::new(variant);
        let loans = [rig.loan(0..1, 1, 1), rig.loan(2..4, 0, 2)];
        for loan in &loans {
            rig.lend(loan).await.unwrap();
        }
        let grant = Grant { span: Some(loans[1].span), ..Grant::of(8, 0, 4) };
        assert_eq!(rig.wired.board.state().grants[1], grant);
        rig.restart(PATIENCE);
        assert_eq!(rig.seen().await.loans, loans);
        assert_refused(rig.lend(&rig.loan(1..2, 0, 3)).await, "no empty virtual port");
        rig.withdraw(&loans[1]).await.unwrap();
        assert_eq!(rig.spans(), [loans[0].span]);
    }
}

#[tokio::test]
async fn a_regions_chunk_outlives_its_sharers_until_its_memory_is_lent_for_something_else() {
    let mut rig = Rig::new(Variant::Standard);
    let writer = Loan { access: Sharing::ReadWrite, ..rig.loan(1..3, 0, 1) };
    let reader = Loan { access: Sharing::ReadOnly, ..rig.loan(1..3, 1, 1) };
    rig.lend(&writer).await.unwrap();
    let chunks = rig.chunks();
    rig.lend(&reader).await.unwrap();
    assert_eq!(rig.seen().await.loans, [writer.clone(), reader.clone()]);
    rig.withdraw(&writer).await.unwrap();
    assert_eq!(rig.grants(), [(8, 1)]);
    rig.withdraw(&reader).await.unwrap();
    assert_eq!(rig.seen().await.loans, []);
    rig.restart(PATIENCE);
    rig.lend(&writer).await.unwrap();
    rig.withdraw(&writer).await.unwrap();
    assert_eq!(rig.chunks(), chunks);

    let other = rig.loan(2..4, 0, 2);
    rig.lend(&other).await.unwrap();
    assert_eq!(rig.spans(), [other.span]);
}

#[tokio::test]
async fn a_devices_domains_lie_end_to_end_and_no_chunk_straddles_two() {
    let rig = Rig::new(Variant::Standard);
    rig.edit(|pages| {
        let path = "/Chassis/Box/MemoryDomains/0";
        let domain = json!({"MemorySizeMiB": 2048, "AllowsMemoryChunkCreation": true});
        pages.add(path, "MemoryDomain.v1_5_0", domain);
        let links = &mut page(pages, "/Chassis/Box/PCIeDevices/8/PCIeFunctions/0")["Links"];
        links["MemoryDomains"].as_array_mut().unwrap().push(link(path));
    });
    assert_refused(rig.lend(&rig.loan(1..3, 0, 1)).await, "not within one memory domain");
    rig.lend(&rig.loan(3..4, 0, 1)).await.unwrap();
    assert_eq!(rig.spans(), [Span { offset: CHUNK_BYTES, size: CHUNK_BYTES }]);
}

#[tokio::test]
async fn sharing_is_claimed_only_where_it_is_configured() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        let shares = variant == Variant::Standard;
        assert_eq!(rig.seen().await.inventory.capabilities.sharing, shares);
        let loan = Loan { access: Sharing::ReadOnly, ..rig.loan(0..1, 0, 1) };
        assert_eq!(rig.lend(&loan).await.is_ok(), shares);
    }
}

#[tokio::test]
async fn a_chunk_that_a_crash_left_is_free_and_is_tidied() {
    for variant in Variant::ALL {
        let mut rig = Rig::new(variant);
        let (first, second) = (rig.loan(0..2, 0, 1), rig.loan(1..2, 1, 2));
        rig.crash(&MemoryCommand::Lend(first.clone()), "POST /Fabrics").await;
        assert_eq!((rig.spans(), rig.seen().await.loans), (vec![first.span], vec![]));
        rig.lend(&second).await.unwrap();
        assert_eq!(rig.spans(), [second.span]);

        let command = MemoryCommand::Withdraw(second.clone());
        rig.crash(
            &command,
            if variant == Variant::Seagate { "DELETE /Systems" } else { "DELETE /Chassis" },
        )
        .await;
        assert_eq!((rig.spans(), rig.grants()), (vec![second.span], vec![]));
        rig.driver.settle_memory(&command).await.unwrap();
        assert_eq!(rig.spans(), []);
    }
}

#[tokio::test]
async fn the_appliances_chunk_is_found_though_its_reply_never_came() {
    let mut rig = Rig::new(Variant::Seagate);
    let loan = rig.loan(1..2, 0, 1);
    let chunk = |span| Chunk { card: 8, span, name: None };
    let theirs = rig.loan(3..4, 0, 0).span;
    rig.served.front().backend.inner.chunks.insert(50, chunk(theirs));
    rig.crash(&MemoryCommand::Lend(loan.clone()), "POST /Systems").await;
    let blocks =
        json!({"Links": {"ResourceBlocks": [link("/CompositionService/ResourceBlocks/1")]}});
    assert_eq!(rig.served.front().backend.write("POST", "/Systems", &blocks).status, 201);
    rig.lend(&loan).await.unwrap();
    rig.withdraw(&loan).await.unwrap();
    assert_eq!(rig.chunks(), [(50, theirs)]);
}

#[tokio::test]
async fn a_chunk_whose_connection_is_refused_is_deleted() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        rig.intercept(|it, _| it.ends_with(CONNECTIONS).then(|| Answer::error(409, "no decoder")));
        assert_refused(rig.lend(&rig.loan(0..1, 0, 1)).await, "no decoder");
        assert_eq!(rig.spans(), []);
    }
}

#[tokio::test]
async fn a_chunk_that_is_put_elsewhere_or_loses_its_name_is_deleted_unused() {
    for (property, value) in [("AddressRangeOffsetMiB", json!(3072)), ("DisplayName", Value::Null)]
    {
        let rig = Rig::new(Variant::Plain);
        rig.intercept(move |_, body| {
            body[property] = value.clone();
            None
        });
        assert_refused(rig.lend(&rig.loan(0..1, 0, 1)).await, "did not make");
        assert_eq!((rig.spans(), rig.grants()), (vec![], vec![]));
    }
}

#[tokio::test]
async fn someone_elses_idle_chunk_is_kept_from_the_director_and_never_deleted() {
    for variant in Variant::ALL {
        let rig = Rig::new(variant);
        let loan = rig.loan(1..2, 0, 1);
        let chunk = Chunk { card: 8, span: loan.span, name: Some("laneyard's rival".to_owned()) };
        rig.served.front().backend.inner.chunks.insert(50, chunk);
        let held = Loan { upstream: loan.port.clone(), slot: None, tag: None, ..loan.clone() };
        assert_eq!(rig.seen().await.loans, [held]);
        assert_refused(rig.lend(&loan).await, "there is a loan");
        assert_eq!(rig.writes(), [""; 0]);
    }
}

#[tokio::test]
async fn someone_elses_connection_is_ended_only_if_it_serves_nothing_else() {
    let rig = Rig::new(Variant::Standard);
    let loan = rig.loan(1..2, 0, 1);
    rig.wired.board.state().grants.push(Grant { span: Some(loan.span), ..Grant::of(8, 0, 4) });
    rig.edit(|pages| {
        let hosts = &mut page(pages, &format!("{CONNECTIONS}/2"))["Links"]["InitiatorEndpoints"];
        hosts.as_array_mut().unwrap().push(link("/Fabrics/F/Endpoints/1"));
    });
    assert_refused(rig.withdraw(&loan).await, "serves other hosts");
    rig.edit(|_| {});
    rig.withdraw(&loan).await.unwrap();
    assert_eq!(
        (rig.writes(), rig.spans()),
        (vec![format!("DELETE {CONNECTIONS}/2")], vec![loan.span])
    );
}

#[tokio::test]
async fn memory_that_cannot_be_placed_is_unknown() {
    let cases: [fn(&mut Pages); 3] = [
        |pages| {
            page(pages, "/Chassis/Box/MemoryDomains/8/MemoryChunks/1")["AddressRangeOffsetMiB"] =
                0.into()
        },
        |pages| page(pages, "/Chassis/Box/MemoryDomains/8/MemoryChunks")["Members"] = json!([]),
        |pages| page(pages, "/Chassis/Box/PCIeDevices/8/PCIeFunctions/0")["Links"] = json!({}),
    ];
    let rig = Rig::new(Variant::Standard);
    rig.lend(&rig.loan(1..2, 0, 1)).await.unwrap();
    for (case, edit) in cases.into_iter().enumerate() {
        rig.edit(edit);
        assert_eq!(rig.seen().await.bindings, [(port(8), Binding::Unknown)].into(), "case {case}");
    }

    let rig = Rig::new(Variant::Seagate);
    rig.lend(&rig.loan(1..2, 0, 1)).await.unwrap();
    std::fs::remove_file(rig.folder.path().join("redfish-chunks.json")).unwrap();
    assert_eq!(rig.seen().await.bindings, [(port(999), Binding::Unknown)].into());
}
