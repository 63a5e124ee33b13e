//! Two Linux guests on one link, each on a ConnectX model or on soft-RoCE.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use connectx_model::Record;
use connectx_model::reference::{self, Tests};
use hermit_perftest::link::{Link, Plug};
use hermit_perftest::linux::{OWN_PROGRAM, OwnLinux};
use hermit_perftest::node::{self, LinuxNode, Node};
use hermit_perftest::session::Transcript;
use hermit_perftest::spec::{Accelerator, Card, Event, Machine, Product, Role, mac_for};
use hermit_perftest::vm::model;
use hermit_perftest_launch::Settings;
use hermit_perftest_sim::programs::table_rows;

use crate::launcher::{Bench, TIMEOUT};
use crate::linux_peer::start_linux;

pub struct Guest {
    linux: LinuxNode,
    events: Receiver<Event>,
    pub address: String,
    trace: Option<PathBuf>,
    has_faults: bool,
}

impl Guest {
    /// A model without faults must have nothing to say against Linux, whatever it does.
    fn collect_until(&self, last: impl Fn(&Event) -> bool) -> Transcript {
        let mut transcript = Transcript::default();
        loop {
            let event = self.events.recv_timeout(TIMEOUT);
            let event = event.unwrap_or_else(|_| panic!("Linux hangs: {transcript:#?}"));
            let done = last(&event);
            let ended = matches!(event, Event::Finished(_) | Event::Died(_));
            let complains = !self.has_faults
                && matches!(&event, Event::Remark(line) if line.starts_with("connectx-model"));
            transcript.record(event);
            assert!(!complains && (done || !ended), "{transcript:#?}");
            if done {
                return transcript;
            }
        }
    }

    fn finish(&self) -> Transcript {
        self.collect_until(|event| matches!(event, Event::Finished(_)))
    }

    #[track_caller]
    pub fn shell(&mut self, script: &str) -> String {
        self.linux.start_script(script, false).unwrap();
        let transcript = self.finish();
        assert_eq!(transcript.status, Some(0), "{script}: {transcript:#?}");
        transcript.output.join("\n")
    }

    /// All that its card has done.
    pub fn records(&self) -> Vec<Record> {
        let text = self.trace.as_ref().map(|file| fs::read_to_string(file).unwrap());
        let text = text.unwrap_or_default();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Linux must have found no fault with the card, and must leave it empty.
    pub fn unload(&mut self) {
        let log = self.shell("rmmod mlx5_ib && rmmod mlx5_core && dmesg");
        let bad = ["WARNING", "cmd_out_err", "timeout", "csum failure", "Error cqe", "health"];
        let wrong = |line: &&str| bad.iter().any(|word| line.contains(word));
        let ours = log.lines().skip_while(|line| !line.contains("mlx5_core"));
        assert_eq!(ours.filter(wrong).collect::<Vec<_>>(), [""; 0]);
        let last = self.records().pop().and_then(|record| record.essence());
        assert_eq!(last.unwrap().0, "DISABLE_HCA");
    }
}

/// IPoIB's datagrams are the first that have the Q_Key of its broadcast group.
fn ipoib_queue(records: &[Record]) -> Option<u32> {
    records.iter().find_map(|record| match record {
        Record::Wqe { queue, .. } if record.to_string().contains("av.key=0xb1b00000000") => {
            Some(*queue)
        }
        _ => None,
    })
}

pub struct Duo {
    pub guests: [Guest; 2],
    /// What the cards were asked in the tests that are recorded.
    recorded: Tests,
    pub bench: Bench,
}

impl Duo {
    /// Each card comes with more words for its model. The first guest records the link in
    /// `link.pcap`.
    pub fn boot(cards: [(Card, &[&str]); 2]) -> Self {
        Self::boot_on(Product::Cx4, &OwnLinux::default(), cards)
    }

    pub fn boot_on(product: Product, own_linux: &OwnLinux, cards: [(Card, &[&str]); 2]) -> Self {
        Self::boot_with(product, own_linux, OWN_PROGRAM, cards)
    }

    /// The guests have `program` in the place of ours.
    pub fn boot_with(
        product: Product,
        own_linux: &OwnLinux,
        program: &[u8],
        cards: [(Card, &[&str]); 2],
    ) -> Self {
        let bench = Bench::new();
        let mut links = Link::cable().unwrap().into_iter();
        let guests = Role::BOTH.map(|role| {
            let (card, words) = cards[role as usize];
            let machine = Machine { card, product, ..Machine::plain(Accelerator::Tcg) };
            let settings = Settings { ip: Some(role.address()), ..Settings::default() };
            let address = role.address().address;
            let capture = (role == Role::Server).then(|| bench.folder().join("link.pcap"));
            let plug = Plug { link: links.next().unwrap(), mac: mac_for(address), capture };
            let trace = card.model_variant().map(|_| model::trace_file(bench.folder(), plug.mac));
            let mut guest = node::Guest::new(machine, settings, Some(plug));
            guest.model_options = trace.as_ref().map(|file| {
                model::Options(
                    words.iter().map(Into::into).chain(["--trace".into(), file.into()]).collect(),
                )
            });
            let (linux, events) = start_linux(guest, own_linux, program);
            Guest {
                linux,
                events,
                address: address.to_string(),
                trace,
                has_faults: words.contains(&"--fault"),
            }
        });
        for guest in &guests {
            guest.collect_until(|event| matches!(event, Event::Ready));
        }
        Self { guests, recorded: Tests::new(), bench }
    }

    /// Runs a server on the guest `server`, and a client on the other. Returns their outputs.
    /// Only stock perftest's own trouble with its clock earns another try.
    #[track_caller]
    pub fn run(&mut self, server: usize, scripts: [&str; 2]) -> [String; 2] {
        println!("guest {server} serves: {scripts:?}");
        for _ in 0..4 {
            let [serving, asking] = self.guests.get_disjoint_mut([server, 1 - server]).unwrap();
            // A raw Ethernet server listens on no socket.
            let is_raw = scripts[0].starts_with("raw_");
            serving.linux.start_script(scripts[0], !is_raw).unwrap();
            let mut first = serving.collect_until(|event| match event {
                Event::Output(line) => is_raw && line.contains("#bytes"),
                other => *other == Event::Listening,
            });
            asking.linux.start_script(scripts[1], false).unwrap();
            let client = asking.finish();
            if client.status != Some(0) {
                serving.linux.stop().unwrap();
            }
            let mut both = [serving.finish(), client];
            both[0].output.splice(0..0, first.output.drain(..));
            if !both.iter().any(Transcript::lost_its_clock) {
                assert!(both.iter().all(|side| side.status == Some(0)), "{scripts:?}: {both:#?}");
                return both.map(|side| side.output.join("\n"));
            }
        }
        panic!("the host is too busy");
    }

    /// Runs perftest, and checks that the client reports on as many messages as `line` asks for.
    #[track_caller]
    pub fn pass(&mut self, server: usize, line: &str) {
        let address = &self.guests[server].address;
        let scripts = [format!("{line} -F"), format!("{line} -F {address}")];
        let [_, output] = self.run(server, [&scripts[0], &scripts[1]]);
        let value = |flag| line.split(flag).nth(1)?.split(' ').next()?.parse::<f64>().ok();
        let messages = value(" -n ").unwrap() * value(" -q ").unwrap_or(1.0);
        let reported: Vec<_> = table_rows(&output).iter().map(|row| row[1]).collect();
        assert_eq!(reported, [messages], "{line}: {output}");
    }

    /// Notes under `title` what the cards are asked during `test`, in which guest `server` serves.
    pub fn record(&mut self, title: &str, server: usize, test: impl FnOnce(&mut Self)) {
        let before = self.guests.each_ref().map(|guest| guest.records().len());
        test(self);
        for (index, guest) in self.guests.iter().enumerate().filter(|(_, it)| it.trace.is_some()) {
            let records = guest.records();
            let for_tcp = reference::ip_queue(&records).or(ipoib_queue(&records));
            let role = if index == server { Role::Server } else { Role::Client };
            let steps = reference::steps(&records[before[index]..], for_tcp);
            self.recorded.insert(format!("{role} {title}"), steps);
        }
    }

    /// With `RECORD_LINUX=1` it writes the file in place of checking it.
    pub fn check_recorded(&self) {
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../qemu/connectx-model/linux.txt");
        if std::env::var_os("RECORD_LINUX").is_some() {
            let mut tests = reference::parse(&fs::read_to_string(file).unwrap());
            tests.extend(self.recorded.clone());
            return fs::write(file, reference::to_text(&tests)).unwrap();
        }
        let mut known = reference::of_linux();
        known.retain(|title, _| self.recorded.contains_key(title));
        let [known, found] = [&known, &self.recorded].map(reference::to_text);
        assert!(known == found, "Linux has changed; record it again with RECORD_LINUX=1:\n{found}");
    }
}
