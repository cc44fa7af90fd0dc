//! The driver's handling of memory, over real sockets and files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use laneyard_api::agent::Sharing;
use laneyard_api::{MemoryFacts, Span, Uuid, document};
use tempfile::TempDir;

use super::fake::FakeQemu;
use super::*;

const CHUNK: u64 = 256 << 20;

struct Bench {
    folder: TempDir,
    guests: [FakeQemu; 2],
    driver: Qemu,
}

fn configured(folder: &TempDir) -> Qemu {
    let at = folder.path().display();
    let text = format!(
        "memory_dir: {at}
guests:
  - {{host: a, qmp: {at}/a, ports: [p1], memory_ports: [p20, p21]}}
  - {{host: b, qmp: {at}/b, ports: [], memory_ports: [p30]}}
devices: [{{slot: 1, kind: memory, size: 1GiB, serial: 0x00AB}}]"
    );
    Qemu::new(document::read(text.as_bytes()).unwrap(), Duration::from_secs(10))
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let start = |name| FakeQemu::start(&folder.path().join(name), |_, _| {}).unwrap();
        Self { guests: ["a", "b"].map(start), driver: configured(&folder), folder }
    }

    fn loan(&self, chunk: u64, guest: usize, slot: u16, access: Sharing) -> Loan {
        Loan {
            port: self.driver.config.devices[0].port(),
            span: Span { offset: chunk * CHUNK, size: CHUNK },
            upstream: self.driver.config.guests[guest].upstream(),
            slot: Some(slot),
            tag: Some(Uuid::of([u8::try_from(chunk).unwrap()])),
            access,
        }
    }

    fn file(&self) -> std::path::PathBuf {
        self.folder.path().join("memory-1.img")
    }

    async fn facts(&self) -> MemoryFacts {
        let inventory = self.driver.observe().await.unwrap().inventory;
        *inventory.chassis[0].slots[0].endpoints[0].memory.clone().unwrap()
    }
}

#[tokio::test]
async fn loans_are_read_back_from_qemu_alone_and_end_one_at_a_time() {
    let bench = Bench::new();
    let loans = [
        bench.loan(0, 0, 21, Sharing::Private),
        bench.loan(2, 0, 20, Sharing::ReadWrite),
        bench.loan(2, 1, 30, Sharing::ReadOnly),
    ];
    for loan in &loans {
        bench.driver.issue_memory(&MemoryCommand::Lend(loan.clone())).await.unwrap();
    }
    {
        let state = bench.guests[1].state();
        let object = &state.objects[state.slots[&30]["volatile-memdev"].as_str().unwrap()];
        assert_eq!(state.slots[&30]["sn"], 0xab);
        assert_eq!(object["mem-path"], json!(bench.file()));
        assert_eq!([&object["offset"], &object["readonly"]], [&json!(2 * CHUNK), &json!(true)]);
    }

    let restarted = configured(&bench.folder);
    let found = restarted.observe().await.unwrap();
    assert_eq!((&found.loans[..], found.bindings.len()), (&loans[..], 0));
    let adapter = &found.inventory.adapters[0];
    assert_eq!((&adapter.slots[..], &adapter.memory_slots[..]), (&[1][..], &[20, 21][..]));

    // An earlier loan of the same chunks is not this one.
    let earlier = Loan { tag: Some(Uuid::of("earlier")), ..loans[1].clone() };
    restarted.issue_memory(&MemoryCommand::Withdraw(earlier)).await.unwrap();
    assert_eq!(restarted.observe().await.unwrap().loans, loans);
    bench.guests[0].state().busy_for = 1;
    restarted.settle_memory(&MemoryCommand::Withdraw(loans[1].clone())).await.unwrap();
    assert_eq!(restarted.observe().await.unwrap().loans, [loans[0].clone(), loans[2].clone()]);
    restarted.issue_memory(&MemoryCommand::Lend(loans[1].clone())).await.unwrap();
    assert_eq!(restarted.observe().await.unwrap().loans, loans);
}

#[tokio::test]
async fn a_loan_that_cannot_be_made_is_refused_and_leaves_nothing() {
    let bench = Bench::new();
    let first = bench.loan(0, 0, 20, Sharing::Private);
    bench.driver.issue_memory(&MemoryCommand::Lend(first.clone())).await.unwrap();
    for (loan, complaint) in [
        (bench.loan(1, 0, 20, Sharing::Private), "no empty hot-plug port with slot number 20"),
        (bench.loan(1, 0, 1, Sharing::Private), "no empty hot-plug port with slot number 1"),
        (bench.loan(4, 0, 21, Sharing::Private), "has no 256 MiB at 1 GiB"),
        (Loan { slot: Some(21), ..first }, "Duplicate device ID"),
    ] {
        let error = bench.driver.issue_memory(&MemoryCommand::Lend(loan)).await.unwrap_err();
        assert!(matches!(&error, CommandError::Refused(why) if why.contains(complaint)), "{error}");
    }
    assert_eq!(bench.guests[0].state().objects.len(), 1);
}

#[tokio::test]
async fn a_guest_that_does_not_answer_may_still_have_its_loans() {
    let bench = Bench::new();
    let loan = bench.loan(0, 1, 30, Sharing::Private);
    bench.driver.issue_memory(&MemoryCommand::Lend(loan.clone())).await.unwrap();
    let socket = bench.folder.path().join("b");
    fs::remove_file(&socket).unwrap();
    let mute = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let hang_up = std::thread::spawn(move || drop(mute.accept()));
    assert_eq!(bench.driver.observe().await.unwrap().bindings[&loan.port], Binding::Unknown);

    // Now nothing listens there, so it is off.
    hang_up.join().unwrap();
    let found = bench.driver.observe().await.unwrap();
    assert_eq!((found.bindings.len(), found.loans.len()), (0, 0));
}

#[tokio::test]
async fn sanitizing_clears_its_span_alone_and_a_new_file_is_a_power_cut() {
    let bench = Bench::new();
    let epoch = bench.facts().await.power_epoch.unwrap();
    let (Loan { port, span, .. }, places) =
        (bench.loan(1, 0, 20, Sharing::Private), [CHUNK - 1, CHUNK, 2 * CHUNK - 1, 2 * CHUNK]);
    let file = File::options().read(true).write(true).open(bench.file()).unwrap();
    places.iter().for_each(|at| file.write_all_at(b"x", *at).unwrap());
    assert!(bank::check_clear(&file, span).is_err());
    bench.driver.issue_memory(&MemoryCommand::Sanitize(port, span)).await.unwrap();
    let left = places.map(|at| {
        let mut byte = [1];
        file.read_exact_at(&mut byte, at).map(|()| byte[0]).unwrap()
    });
    assert_eq!(&left, b"x\0\0x");
    assert_eq!(bench.facts().await.power_epoch, Some(epoch));

    file.set_len(CHUNK).unwrap();
    assert!(bench.facts().await.fault.unwrap().contains("has 256 MiB, not 1 GiB"));
    fs::remove_file(bench.file()).unwrap();
    let facts = bench.facts().await;
    assert!(facts.fault.is_none() && facts.power_epoch.is_some_and(|it| it != epoch));
}

#[test]
fn mistakes_in_memory_are_named() {
    let (folder, memory) = ("memory_dir: /srv", "kind: memory, size: 1GiB");
    for (top, device, complaint) in [
        ("", memory.to_owned(), "line 3: memory needs `memory_dir`"),
        ("memory_dir: here", memory.to_owned(), "the absolute path"),
        (folder, "kind: memory".to_owned(), "needs a `size`"),
        (folder, "kind: memory, size: 300MiB".to_owned(), "no multiple of 256 MiB"),
        (folder, "kind: gpu, size: 1GiB".to_owned(), "only memory takes `size`"),
        (folder, format!("{memory}, chunk: 768MiB"), "must be a power of two"),
        (folder, format!("{memory}, partitioning: whole, chunk: 512MiB"), "is one chunk"),
        (folder, format!("{memory}, partitioning: dynamic"), "must be logical or whole"),
        (folder, format!("{memory}, serial: MEM1"), "must be a 64-bit number"),
        (
            folder,
            format!("{memory}, serial: 16}}, {{slot: 2, {memory}, serial: 0x10"),
            "used twice",
        ),
        (folder, format!("{memory}, sanitize: "), "has no value"),
    ] {
        let text = format!("{top}\nguests: []\ndevices: [{{slot: 1, {device}}}]");
        let said = document::read::<Config>(text.as_bytes()).unwrap_err().to_string();
        assert!(said.contains(complaint), "`{said}` does not say `{complaint}`");
    }
}
