//! The conformance suite, on two fake guests.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use laneyard_api::document;
use tempfile::TempDir;

use super::Qemu;
use super::fake::{FakeQemu, Moment};
use crate::conformance::{self, Bench};
use crate::fake::Trick;

/// Whether work is held up, and whether any has been.
type Hold = Arc<(Mutex<(bool, bool)>, Condvar)>;

struct Guests {
    folder: TempDir,
    guests: [FakeQemu; 2],
    hold: Hold,
}

impl Guests {
    fn new() -> Self {
        let (folder, hold) = (tempfile::tempdir().unwrap(), Hold::default());
        let start = |name| {
            let hold = Arc::clone(&hold);
            let hook = move |moment, _| {
                let is_held = |(is_slow, has_come): &mut (bool, bool)| {
                    *has_come |= *is_slow;
                    *is_slow
                };
                if matches!(moment, Moment::BeforeAdd | Moment::Unplugging) {
                    drop(hold.1.wait_while(hold.0.lock().unwrap(), is_held));
                }
            };
            FakeQemu::start(&folder.path().join(name), hook).unwrap()
        };
        Self { guests: ["a", "b"].map(start), folder, hold }
    }
}

impl Bench for Guests {
    type Driver = Qemu;

    fn start(&self, patience: Duration) -> Qemu {
        let at = self.folder.path().display();
        let guest = |host| {
            format!("{{host: {host}, qmp: {at}/{host}, ports: [p1, p2], memory_ports: [p3]}}")
        };
        let text = format!(
            "{{memory_dir: {at}, guests: [{}, {}], devices: [
                {{slot: 1, kind: nvme, serial: S1, image: /drive.img}}, {{slot: 2, kind: memory, size: 1GiB}}]}}",
            guest("a"),
            guest("b")
        );
        Qemu::new(document::read(text.as_bytes()).unwrap(), patience)
    }

    fn play(&self, trick: Option<Trick>) {
        self.guests.iter().for_each(|guest| guest.state().trick = trick);
        *self.hold.0.lock().unwrap() = (trick == Some(Trick::Slow), false);
        self.hold.1.notify_all();
    }

    fn grants(&self) -> usize {
        self.guests.iter().map(|guest| guest.state().slots.len()).sum()
    }

    fn writes(&self) -> usize {
        self.guests.iter().map(|guest| guest.state().orders).sum()
    }

    fn is_busy(&self) -> bool {
        self.hold.0.lock().unwrap().1
    }
}

#[tokio::test]
async fn it_conforms_with_a_drive_and_with_memory() {
    assert_eq!(conformance::check(&Guests::new()).await, 2);
}
