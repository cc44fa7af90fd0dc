//! Two directors over a real PostgreSQL, with real agents, while users keep on asking.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use laneyard_client::Client;
use laneyard_client::tls::Trust;
use laneyard_fabric_agent::fake::Order;
use laneyard_lab::{Postgres, Process, Site, eventually, own_address};

use crate::rig::Rig;

/// The first is the site's own director.
const FOLDERS: [&str; 2] = ["director", "second"];

struct Pair {
    directors: Mutex<[Option<Process>; 2]>,
    urls: [String; 2],
    rig: Rig,
    server: Postgres,
}

fn start(site: &Site, which: usize, url: &str) -> Process {
    let folder = FOLDERS[which];
    site.serve(folder, &site.director_line(folder, &url.replace("https://", ""))).0
}

impl Pair {
    fn start() -> Self {
        let (server, site) = (Postgres::start(), crate::site());
        site.write("director.yaml", format!("database: {}", server.create_database()));
        let first = site.start_director();
        let urls = [site.login("url").to_owned(), format!("https://{}:17443", own_address())];
        let second = start(&site, 1, &urls[1]);
        eventually("both", || (site.listed("directors", "url").len() == 2).then_some(()));
        let [ca, token] = ["ca", "token"].map(|key| site.login(key));
        site.ok(&format!("login {} --ca {ca} --token {token}", urls.join(",")));
        Self { directors: [Some(first), Some(second)].into(), urls, rig: Rig::under(site), server }
    }

    fn leader(&self) -> usize {
        eventually("a leader", || {
            let listed = self.rig.site.run("directors --output json").stdout;
            let all: serde_json::Value = serde_json::from_str(&listed).ok()?;
            let leader = all["items"].as_array()?.iter().find(|it| it["is_leader"] == true)?;
            self.urls.iter().position(|url| leader["url"] == **url)
        })
    }

    fn kill(&self, which: usize) {
        self.directors.lock().unwrap()[which] = None;
    }

    fn revive(&self, which: usize) {
        self.directors.lock().unwrap()[which] =
            Some(start(&self.rig.site, which, &self.urls[which]));
    }

    fn signal(&self, which: usize, name: &str) {
        self.directors.lock().unwrap()[which].as_ref().unwrap().signal(name);
    }

    /// Any request may be repeated, so users ask until they are answered.
    fn insist(&self, line: &str) -> String {
        eventually(line, || {
            let ran = self.rig.site.run(line);
            (ran.code == Some(0)).then_some(ran.stdout)
        })
    }
}

/// Three users share two GPUs, and a fourth makes tenants. Each checks what it has been promised.
#[derive(Default)]
struct Load {
    has_ended: AtomicBool,
    rounds: AtomicUsize,
    tenants: AtomicUsize,
}

impl Load {
    fn compose(&self, pair: &Pair, name: &str, host: &str) {
        let id =
            |json: String| serde_json::from_str::<serde_json::Value>(&json).unwrap()["id"].take();
        while !self.has_ended.load(Relaxed) {
            let ask =
                format!("compose {name} --host {host} --gpu 1 --queue --no-wait --output json");
            let acknowledged = id(pair.insist(&ask));
            assert_eq!(id(pair.insist(&format!("wait {name} --output json"))), acknowledged);
            pair.insist(&format!("decompose {name}"));
            self.rounds.fetch_add(1, Relaxed);
        }
    }

    fn create_tenants(&self, pair: &Pair) {
        while !self.has_ended.load(Relaxed) {
            pair.insist(&format!("tenants create t{}", self.tenants.load(Relaxed)));
            self.tenants.fetch_add(1, Relaxed);
        }
    }

    fn await_progress(&self) {
        let wanted = self.rounds.load(Relaxed) + 6;
        eventually("users to be served", || (self.rounds.load(Relaxed) >= wanted).then_some(()));
    }
}

/// Ends the load even if the test has failed.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Relaxed);
    }
}

fn loses_nothing(upset: impl Fn(&Pair, &Load)) {
    let (pair, load) = (&Pair::start(), &Load::default());
    std::thread::scope(|threads| {
        let _ending = Ending(load);
        for (name, host) in [("a", "h1"), ("b", "h2"), ("c", "h1")] {
            threads.spawn(move || load.compose(pair, name, host));
        }
        threads.spawn(|| load.create_tenants(pair));
        // Twice, so that each director has a turn in each part.
        for _ in 0..2 {
            load.await_progress();
            upset(pair, load);
        }
        load.await_progress();
    });
    let Rig { site, hosts, .. } = &pair.rig;
    pair.rig.await_all_free();
    assert_eq!(site.listed("tenants", "name").len(), load.tenants.load(Relaxed) + 1);
    assert!(pair.rig.assert_nothing_was_bound_twice() >= load.rounds.load(Relaxed));
    assert_eq!(hosts.harm(), []);
    site.ok("check");
}

#[test]
#[ignore = "scripts/lab postgres runs it"]
fn the_leader_can_be_killed() {
    loses_nothing(|pair, load| {
        let leader = pair.leader();
        pair.kill(leader);
        load.await_progress();
        pair.revive(leader);
        assert_ne!(pair.leader(), leader);
    });
}

#[test]
#[ignore = "scripts/lab postgres runs it"]
fn the_leader_can_be_frozen_and_thawed() {
    loses_nothing(|pair, load| {
        let leader = pair.leader();
        pair.signal(leader, "STOP");
        load.await_progress();
        pair.signal(leader, "CONT");
        load.await_progress();
        assert_ne!(pair.leader(), leader);
    });
}

#[test]
#[ignore = "scripts/lab postgres runs it"]
fn a_thawed_leader_does_not_deny_what_its_successor_acknowledged() {
    let (pair, runtime) = (Pair::start(), tokio::runtime::Runtime::new().unwrap());
    let (leader, site) = (pair.leader(), &pair.rig.site);
    let trust = Trust::from_setting(site.login("ca")).unwrap();
    let loyal = Client::new(&[pair.urls[leader].parse().unwrap()], site.login("token"), &trust);
    let loyal = loyal.unwrap();
    // The connection is kept, so that the next request is waiting when the leader thaws.
    runtime.block_on(loyal.get(&["tenants", "default"]).send()).unwrap();
    pair.signal(leader, "STOP");
    pair.insist("tenants create late");
    let asked = runtime.spawn(async move { loyal.get(&["tenants", "late"]).send().await });
    pair.insist("tenants create later");
    pair.signal(leader, "CONT");
    let error = runtime.block_on(asked).unwrap().unwrap_err();
    assert!(error.is_passing(), "{error}");
}

#[test]
#[ignore = "scripts/lab postgres runs it"]
fn the_database_can_crash_and_come_back() {
    loses_nothing(|pair, _| {
        pair.server.crash();
        assert!(pair.rig.site.refused("tenants create default").contains("the database"));
        pair.server.resume();
    });
}

#[test]
#[ignore = "scripts/lab postgres runs it"]
fn a_site_moves_from_sqlite_and_its_agents_see_no_difference() {
    let (server, site) = (Postgres::start(), crate::site());
    let director = site.start_director();
    let rig = Rig::under(site);
    let site = &rig.site;
    let before = site.json("compose a --host h1 --gpu 1 --nvme 1");
    let (history, orders) = (site.json("history --composition a"), rig.board.state().done.len());
    drop(director);

    site.write("director.yaml", format!("database: {}", server.create_database()));
    let line = site.director_line("director", "127.0.0.1:0");
    assert!(site.refused(&line).contains("move-to-postgres"));
    site.ok("director --data-dir director --config director.yaml move-to-postgres");
    assert!(
        site.refused("director --data-dir director --listen 127.0.0.1:0").contains("has moved")
    );
    let director = site.start_director();
    rig.await_agents();
    assert_eq!(site.json("wait a")["claims"], before["claims"]);
    assert_eq!(site.json("history --composition a"), history);

    // A backup of PostgreSQL goes back into it.
    site.ok("backup shared.db");
    site.ok("tenants create later");
    drop(director);
    site.ok("director --data-dir director --config director.yaml restore shared.db --yes");
    let _director = site.start_director();
    rig.await_agents();
    assert_eq!(site.listed("tenants", "name"), ["default"]);
    assert_eq!(rig.board.state().done.len(), orders);
    site.ok("fabrics adopt f --yes");
    // The spare GPU may have been used since the backup, so it alone is lent out for a reset.
    let is_reset = || site.json("devices show gpu-2")["state"] == "free";
    eventually("the spare GPU to be reset", || is_reset().then_some(()));
    let since = rig.board.state().done[orders..].to_vec();
    let is_one_loan =
        matches!(&since[..], [Order::Give(a), Order::Take(b)] if a == b && a.card == 5);
    assert!(is_one_loan, "{since:?}");
    site.ok("decompose a");
    rig.await_all_free();
}

/// It stays out of the suite, for it judges speed.
pub(crate) fn time_failovers(count: usize) -> Vec<Duration> {
    let pair = Pair::start();
    let fail_over = |round| {
        let leader = pair.leader();
        pair.kill(leader);
        let died = Instant::now();
        pair.insist(&format!("tenants create t{round}"));
        let outage = died.elapsed();
        pair.revive(leader);
        pair.rig.await_agents();
        outage
    };
    (0..count).map(fail_over).collect()
}
