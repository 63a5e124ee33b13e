//! A server and a client on one link.

mod transcript;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use clap::ValueEnum;
use hermit_perftest_bench::Program;
use hermit_perftest_launch::{Cidr, Settings};
use hermit_perftest_tools::pair_server_flags;

pub use self::transcript::{Hung, Transcript, failure};
use crate::app::App;
use crate::link::Link;
use crate::linux::{self, LinuxGuest};
use crate::machine::{Machine, Plug, mac_for};
use crate::vm::{Event, Sink, Vm};
use crate::workload::Workload;
use crate::{WrongUsage, hermit, progress};

/// How long one side may stay silent once the other has succeeded, or has failed.
const GRACE_AFTER_SUCCESS: Duration = Duration::from_secs(20);
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(3);

/// A user's server that waits in some other way than TCP or rdma_cm gets its client after this.
const LISTEN_PATIENCE: Duration = Duration::from_secs(10);

/// What a guest runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Os {
    /// Our image
    Hermit,
    /// Stock perftest on soft-RoCE
    Linux,
    /// Our programs, built for Linux, on soft-RoCE
    LinuxNative,
}

impl Os {
    /// The system that boots.
    pub fn kernel(self) -> Self {
        if self == Self::LinuxNative { Self::Linux } else { self }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hermit => "Hermit",
            Self::Linux => "Linux",
            Self::LinuxNative => "Linux with our programs",
        })
    }
}

/// A guest's part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Waits.
    Server,
    /// Connects.
    Client,
}

impl Role {
    /// In the order in which they start.
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];

    /// Its address in a pair.
    pub fn address(self) -> Cidr {
        if self == Self::Server { Cidr::SERVER } else { Cidr::CLIENT }
    }

    /// The other part.
    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    /// As [`complete`](Self::complete), but for a user's program if there is one.
    pub fn workload(self, app: Option<&Arc<App>>, words: &[String]) -> Workload {
        let Some(app) = app else { return self.complete(words) };
        let server = (self == Self::Client).then(|| Cidr::SERVER.address.to_string());
        Workload::of_app(app.clone(), words.iter().cloned().chain(server).collect())
    }

    /// Adds to a command line, which has neither, this side's role and its peer's address.
    pub fn complete(self, words: &[String]) -> Workload {
        let Some((name, flags)) = words.split_first() else { return Workload::new(Vec::new()) };
        let peer = self.other().address().address;
        // The user's own flags come later, and so prevail.
        let (before, after) = match Program::named(name) {
            Some(program) if program.is_raw() => {
                (vec![format!("--{self}"), format!("--dest_mac={}", mac_for(peer))], None)
            }
            _ if self == Self::Client => (Vec::new(), Some(peer.to_string())),
            _ => (pair_server_flags(name).iter().map(|&flag| flag.into()).collect(), None),
        };
        Workload::new(
            [name.clone()]
                .into_iter()
                .chain(before)
                .chain(flags.iter().cloned())
                .chain(after)
                .collect(),
        )
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Server { "server" } else { "client" })
    }
}

enum Side {
    /// It boots for its command, so it runs only one.
    Hermit {
        plug: Option<Plug>,
        _vm: Option<Vm>,
    },
    Linux(LinuxGuest),
}

/// Two guests, indexed by their [`Role`].
pub struct Pair {
    /// What each side runs. Both kinds of Linux boot the same guest, so these may change places.
    systems: [Os; 2],
    app: Option<Arc<App>>,
    machine: Machine,
    settings: Settings,
    sides: Vec<Side>,
    sender: Sender<(Role, Event)>,
    events: Receiver<(Role, Event)>,
}

impl Pair {
    /// Lays the link and boots the Linux guests. `heap_mib` is what the largest test takes.
    pub fn new(
        systems: [Os; 2],
        machine: Machine,
        settings: Settings,
        heap_mib: u64,
        capture: Option<PathBuf>,
    ) -> Result<Self> {
        Self::with_app(None, systems, machine, settings, heap_mib, capture)
    }

    /// As [`new`](Self::new), but for a user's program if there is one.
    pub fn with_app(
        app: Option<Arc<App>>,
        systems: [Os; 2],
        machine: Machine,
        settings: Settings,
        heap_mib: u64,
        mut capture: Option<PathBuf>,
    ) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let mut pair = Self { systems, app, machine, settings, sides: Vec::new(), sender, events };
        for (role, link) in Role::BOTH.into_iter().zip(Link::cable()?) {
            let ip = pair.settings_of(role).ip_config(None).map_err(WrongUsage)?;
            let plug = Plug { link, mac: mac_for(ip.address), capture: capture.take() };
            pair.sides.push(match systems[role as usize] {
                Os::Hermit => Side::Hermit { plug: Some(plug), _vm: None },
                Os::Linux | Os::LinuxNative => Side::Linux(LinuxGuest::boot_with(
                    pair.app.as_ref().map_or(linux::OWN_PROGRAM, |app| &app.linux_program),
                    &linux::files()?,
                    &machine,
                    plug,
                    &ip,
                    heap_mib,
                    pair.sink(role),
                )?),
            });
        }

        let mut booting = systems.iter().filter(|os| os.kernel() == Os::Linux).count();
        let _progress = (booting > 0).then(|| progress::step("Booting Linux".into()));
        let mut log = String::new();
        while booting > 0 {
            match pair.events.recv_timeout(linux::BOOT_PATIENCE) {
                Ok((_, Event::Ready(_))) => booting -= 1,
                Ok((_, Event::Output(line))) => log.extend(["\n", &line]),
                Ok((_, Event::Died(reason))) => bail!("Linux did not boot: {reason}{log}"),
                Ok(_) => {}
                Err(_) => bail!(
                    "Linux did not boot in {} s; try --accel tcg{log}",
                    linux::BOOT_PATIENCE.as_secs()
                ),
            }
        }
        Ok(pair)
    }

    /// Chooses between stock perftest and our programs for the next runs on Linux guests.
    pub fn switch_to(&mut self, systems: [Os; 2]) -> Result<()> {
        ensure!(systems.map(Os::kernel) == self.systems.map(Os::kernel), "the guests have booted");
        self.systems = systems;
        Ok(())
    }

    fn settings_of(&self, role: Role) -> Settings {
        Settings { ip: Some(role.address()), ..self.settings.clone() }
    }

    fn sink(&self, role: Role) -> Sink {
        let sender = self.sender.clone();
        Box::new(move |event| _ = sender.send((role, event)))
    }

    /// Returns how long it may take to say its first word.
    fn start(&mut self, role: Role, words: &[String]) -> Result<Duration> {
        let (workload, settings, sink) =
            (role.workload(self.app.as_ref(), words), self.settings_of(role), self.sink(role));
        match &mut self.sides[role as usize] {
            Side::Linux(guest) if self.systems[role as usize] == Os::LinuxNative => guest
                .start_native(&workload, role, &hermit::conditions(&self.machine))
                .map(|()| Duration::MAX),
            Side::Linux(guest) => guest.start(&workload, role).map(|()| Duration::MAX),
            Side::Hermit { plug, _vm } => {
                ensure!(plug.is_some(), "a Hermit guest runs one command");
                *_vm = Some(hermit::boot(&self.machine, plug.take(), &settings, &workload, sink)?);
                Ok(hermit::BOOT_PATIENCE)
            }
        }
    }

    /// Runs a command at both ends. `observe` sees each of the client's events as it comes.
    pub fn run(
        &mut self,
        words: &[String],
        observe: impl FnMut(&Event) -> Result<()>,
    ) -> Result<[Transcript; 2]> {
        self.run_within(Duration::MAX, words, observe)
    }

    /// The same, but it stops both ends and fails with [`Hung`] once both have been silent for
    /// `limit`.
    pub fn run_within(
        &mut self,
        limit: Duration,
        words: &[String],
        mut observe: impl FnMut(&Event) -> Result<()>,
    ) -> Result<[Transcript; 2]> {
        let mut transcripts: [Transcript; 2] = Default::default();
        let mut patience = self.start(Role::Server, words)?;
        let (mut running, mut client_started) = (vec![Role::Server], false);
        let listening_by = Instant::now() + LISTEN_PATIENCE;
        while let Some(&laggard) = running.last() {
            let ended = transcripts[laggard.other() as usize].status.is_some();
            let received = if self.app.is_some() && !client_started {
                let left = listening_by.saturating_duration_since(Instant::now());
                self.events.recv_timeout(left).or(Ok((Role::Server, Event::Listening)))
            } else {
                self.events.recv_timeout(patience.min(limit))
            };
            let Ok((role, event)) = received else {
                if limit < patience {
                    self.stop(running)?;
                    bail!(Hung(limit));
                }
                ensure!(
                    ended,
                    "the {laggard} did not boot in {} s; try --accel tcg",
                    patience.as_secs()
                );
                self.stop(running)?;
                break;
            };
            if role == Role::Client {
                observe(&event)?;
            }
            match &event {
                Event::Died(reason) => bail!("the {role} died: {reason}"),
                Event::Ready(_) => patience = Duration::MAX,
                Event::Listening if !client_started => {
                    (patience, client_started) = (self.start(Role::Client, words)?, true);
                    running.push(Role::Client);
                }
                Event::Finished(status) => {
                    running.retain(|&other| other != role);
                    patience = if *status == 0 { GRACE_AFTER_SUCCESS } else { GRACE_AFTER_FAILURE };
                }
                _ => {}
            }
            transcripts[role as usize].record(event);
        }
        Ok(transcripts)
    }

    /// Ends these sides, and leaves Linux guests ready for the next command.
    fn stop(&mut self, mut roles: Vec<Role>) -> Result<()> {
        roles.retain(|&role| matches!(self.sides[role as usize], Side::Linux(_)));
        for &role in &roles {
            if let Side::Linux(guest) = &mut self.sides[role as usize] {
                guest.interrupt()?;
            }
        }
        while let Some(laggard) = roles.first() {
            let received = self.events.recv_timeout(GRACE_AFTER_SUCCESS);
            if let (role, Event::Finished(_)) =
                received.map_err(|_| anyhow!("the {laggard} hangs"))?
            {
                roles.retain(|&other| other != role);
            }
        }
        Ok(())
    }
}
