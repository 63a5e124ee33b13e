//! One Linux guest that many Hermit guests meet in turn.

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use hermit_perftest::link::{Link, Plug, Wiring};
use hermit_perftest::linux::{OWN_PROGRAM, OwnLinux, Recipe};
use hermit_perftest::node::{Guest, LinuxNode, LinuxSoftware, Node};
use hermit_perftest::session::Transcript;
use hermit_perftest::session::link_trial;
use hermit_perftest::spec::{Accelerator, Card, Event, Machine, Role, mac_for};
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_sim::programs::Outcome;
use hermit_perftest_switch::{Protocol, Switch};

use crate::launcher::{Bench, TIMEOUT};

const LINUX: &str = "192.0.2.1";
const HERMIT: &str = "192.0.2.2";

/// Starts the boot, with `program` in the place of ours. On a ConnectX model Linux has its own driver.
pub fn start_linux(guest: Guest, linux: &OwnLinux, program: &[u8]) -> (LinuxNode, Receiver<Event>) {
    let recipe = &Recipe::new(linux, guest.machine.card.model_variant().is_some()).unwrap();
    let (sender, events) = mpsc::channel();
    let sink = Arc::new(move |event| _ = sender.send(event));
    (LinuxNode::boot(guest, &LinuxSoftware { recipe, program, heap_mib: 0 }, sink).unwrap(), events)
}

pub struct LinuxPeer {
    guest: LinuxNode,
    events: Receiver<Event>,
    pub switch: Switch,
    pub bench: Bench,
    /// What `run` gets before the program.
    pub hermit_options: String,
    pub hermit_address: &'static str,
    /// What stands before a C program's counterpart on Linux.
    pub linux_prefix: &'static str,
}

impl LinuxPeer {
    pub fn boot(ethernet_mtu: u16) -> Self {
        Self::boot_on(Card::Soft, ethernet_mtu, OWN_PROGRAM)
    }

    pub fn boot_on(card: Card, ethernet_mtu: u16, program: &[u8]) -> Self {
        let machine = Machine { card, ethernet_mtu, ..Machine::plain(Accelerator::Tcg) };
        Self::boot_with(machine, &Wiring::default(), program)
    }

    pub fn boot_with(machine: Machine, wiring: &Wiring, program: &[u8]) -> Self {
        Self::boot_in(None, machine, wiring, program)
    }

    /// Hermit's guests join it in the VLAN.
    pub fn boot_in(
        vlan: Option<u16>,
        mut machine: Machine,
        wiring: &Wiring,
        program: &[u8],
    ) -> Self {
        let bench = Bench::new();
        let &Wiring { protocol, .. } = wiring;
        machine.needs_backport = protocol == Protocol::VhostUser
            && link_trial::check(machine.accelerator, false).is_err();
        let switch = wiring.switch().unwrap();
        switch.accept_from(UnixListener::bind(bench.folder().join("link")).unwrap(), protocol);
        let link = Link::Switch(switch.clone(), protocol);
        let plug = Plug { link, mac: mac_for(Cidr::SERVER.address), capture: None };
        let (guest, events) = start_linux(
            Guest::new(machine, Settings { vlan, ..Settings::default() }, Some(plug)),
            &OwnLinux::default(),
            program,
        );
        let vlan = vlan.map(|id| format!(" --vlan {id}")).unwrap_or_default();
        let link = Wiring::name_of(protocol);
        let hermit_options =
            format!("--link {link} --eth-mtu {} --ip {HERMIT}/24{vlan}", machine.ethernet_mtu);
        let peer = Self {
            guest,
            events,
            switch,
            bench,
            hermit_options,
            hermit_address: HERMIT,
            linux_prefix: "",
        };
        peer.collect_until(|event| matches!(event, Event::Ready));
        peer
    }

    fn collect_until(&self, last: impl Fn(&Event) -> bool) -> Transcript {
        let mut transcript = Transcript::default();
        loop {
            let event = self
                .events
                .recv_timeout(TIMEOUT)
                .unwrap_or_else(|_| panic!("Linux hangs: {transcript:#?}"));
            if last(&event) {
                transcript.record(event);
                return transcript;
            }
            assert!(
                !matches!(event, Event::Finished(_) | Event::Died(_)),
                "{event:?} after {transcript:#?}"
            );
            transcript.record(event);
        }
    }

    fn finish(&self) -> Transcript {
        self.collect_until(|event| matches!(event, Event::Finished(_)))
    }

    /// Returns once a server listens.
    pub fn start(&mut self, script: &str, role: Role) {
        self.guest.start_script(script, role == Role::Server).unwrap();
        if role == Role::Server {
            self.collect_until(|event| *event == Event::Listening);
        }
    }

    /// Waits for the successful end of what was started, and returns its output.
    #[track_caller]
    pub fn succeed(&self) -> String {
        let transcript = self.finish();
        assert_eq!(transcript.status, Some(0), "{transcript:#?}");
        transcript.output.join("\n")
    }

    #[track_caller]
    pub fn shell(&mut self, script: &str) -> String {
        self.start(script, Role::Client);
        self.succeed()
    }

    pub fn hermit_line(&self, command: &str) -> String {
        format!("run --net connect:link {} {command}", self.hermit_options)
    }

    /// Neither command has its peer's address yet. If Hermit fails, Linux is stopped.
    pub fn meet(
        &mut self,
        hermits_role: Role,
        on_hermit: &str,
        on_linux: &str,
    ) -> (Outcome, Transcript) {
        println!("Hermit as the {hermits_role}: {on_hermit}");
        let hermit = if hermits_role == Role::Server {
            let server =
                self.bench.start(&self.hermit_line(on_hermit)).wait_for("Waiting for client");
            self.start(&format!("exec {on_linux} {}", self.hermit_address), Role::Client);
            server.finish()
        } else {
            self.start(&format!("exec {on_linux}"), Role::Server);
            self.bench.run(&self.hermit_line(&format!("{on_hermit} {LINUX}")))
        };
        self.finish_after(hermit)
    }

    /// As [`pass`](Self::pass), with a C program on Hermit. In each line, `SERVER` and `OWN` stand for addresses.
    #[track_caller]
    pub fn pass_app(
        &mut self,
        hermits_role: Role,
        server: &str,
        client: &str,
    ) -> (Outcome, Transcript) {
        println!("Hermit as the {hermits_role}: {server} | {client}");
        let is_server = hermits_role == Role::Server;
        let (address, [ours, theirs]) = if is_server {
            (self.hermit_address, [server, client])
        } else {
            (LINUX, [client, server])
        };
        let fill = |line: &str, own| line.replace("SERVER", address).replace("OWN", own);
        let ours = fill(&format!("{ours} "), self.hermit_address).replacen(' ', " -- ", 1);
        let (ours, theirs) = (
            self.hermit_line(&format!("--app {ours}")),
            format!("exec {} {}", self.linux_prefix, fill(theirs, LINUX)),
        );
        self.until_linux_keeps_its_clock(|peer| {
            let hermit = if is_server {
                let server = peer.bench.start(&ours);
                // These programs do not say when they listen. They do so just after their stack is up.
                peer.start(
                    &format!(
                        "until ping -c 1 -W 1 {address} >/dev/null; do :; done; sleep 1; {theirs}"
                    ),
                    Role::Client,
                );
                server.finish()
            } else {
                peer.start(&theirs, Role::Server);
                peer.bench.run(&ours)
            };
            peer.finish_after(hermit)
        })
    }

    fn finish_after(&mut self, hermit: Outcome) -> (Outcome, Transcript) {
        if hermit.status != 0 {
            self.guest.stop().unwrap();
        }
        (hermit, self.finish())
    }

    #[track_caller]
    fn until_linux_keeps_its_clock(
        &mut self,
        mut meet: impl FnMut(&mut Self) -> (Outcome, Transcript),
    ) -> (Outcome, Transcript) {
        let mut tries = (0..4).map(|_| meet(self));
        let (hermit, linux) =
            tries.find(|(_, linux)| !linux.lost_its_clock()).expect("the host is too busy");
        assert!(hermit.status == 0 && linux.status == Some(0), "{hermit:#?}\n{linux:#?}");
        (hermit, linux)
    }

    /// Both must succeed. Only stock perftest's own trouble with its clock earns another try.
    #[track_caller]
    pub fn pass(
        &mut self,
        hermits_role: Role,
        on_hermit: &str,
        on_linux: &str,
    ) -> (Outcome, Transcript) {
        self.until_linux_keeps_its_clock(|peer| peer.meet(hermits_role, on_hermit, on_linux))
    }
}
