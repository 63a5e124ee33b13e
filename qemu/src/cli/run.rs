//! `run`: one Hermit guest.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use hermit_perftest_common::FAILED;
use hermit_perftest_launch::Settings;
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_switch::Protocol;
use ibv_hermit::Mac;

use super::checks::{check_files, review_config};
use super::guests::{Guests, OneMachine};
use super::relay::Relay;
use crate::host::pinning::{Pin, Pinning};
use crate::host::port::Fabric;
use crate::host::sysfs::{CardName, Function};
use crate::host::vfio::Passthrough;
use crate::link::{Link, Net, Plug, Wiring};
use crate::node::{Guest, NodeSpec};
use crate::session::{Session, Timeouts};
use crate::spec::{Accelerator, Machine, Role, RunSpec, System, Workload, mac_for};
use crate::terminal::streams::{eprint, print};

/// The image's name in the command that `--dry-run` prints.
const IMAGE_FILE: &str = "hermit-perftest.elf";

#[derive(Args)]
pub struct Run {
    /// The guest's link: connect:PATH or listen:PATH (a Unix socket), or tap:NAME
    #[arg(long)]
    pub net: Option<Net>,
    #[command(flatten)]
    pub one_machine: OneMachine,
    /// The file that `mr_reg -m device|shared`, or an app, finds as a PCI device's memory
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    pub shared_file: Option<PathBuf>,
    /// Let --app write files in its working directory, and put them in this folder
    #[arg(long, value_name = "DIR", requires = "app", conflicts_with = "dry_run")]
    pub output_dir: Option<PathBuf>,
    /// Have the guest wait for gdb, and print the command that attaches it
    #[arg(long, conflicts_with = "dry_run")]
    pub gdb: bool,
    #[command(flatten)]
    pub guests: Guests,
    /// Pass this card of the host through to the guest, by its PCI address, interface or RDMA device; may be repeated
    #[arg(long, value_name = "CARD", conflicts_with_all = ["device", "model"])]
    pub vfio: Vec<CardName>,
    /// Take the function from its driver for this run, and give it back afterwards
    #[arg(long, requires = "vfio")]
    pub bind: bool,
    /// A host CPU for each virtual one [default: none; with --vfio auto, on the card's NUMA node]
    #[arg(long, value_name = "CPUS|auto|none")]
    pub pin: Option<Pin>,
    /// Print the QEMU command, what the host lacks and what --bind would take, and change nothing
    #[arg(long, requires = "vfio")]
    pub dry_run: bool,
    /// The program, its flags, and for a client the server's address
    #[arg(value_name = "PROGRAM", required_unless_present = "app", trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub fn run(arguments: Run) -> Result<u8> {
    let mut workload = arguments.one_machine.workload(
        System::HERMIT,
        &arguments.command,
        arguments.output_dir.is_some(),
    )?;
    if let Some(text) = workload.text_to_print() {
        print(text);
        return Ok(0);
    }
    workload.shared_file = arguments.shared_file.clone();
    review_config(&workload)?;
    check_files(&workload, &[], &[])?;

    let (mut guest, passthrough) = arguments.guest(&workload)?;
    // The other end of a socket is on this host too.
    let guests =
        if matches!(arguments.net, Some(Net::Connect(_) | Net::Listen(_))) { 2 } else { 1 };
    let system = System::HERMIT.with_idle(arguments.guests.idle_among(guests));
    // Even a server runs as a client here, since no other node of this session waits for it.
    let run = RunSpec { system, role: Role::Client, workload };
    if arguments.dry_run {
        return arguments.describe(&mut guest, passthrough, &run).map(|()| 0);
    }
    let loan = passthrough.map(|it| it.borrow(arguments.bind)).transpose()?;
    let status = follow(guest, run, arguments.output_dir)?;
    let is_host_restored = loan.is_none_or(|mut loan| loan.give_back());
    Ok(if is_host_restored { status } else { FAILED })
}

/// Relays the guest's output and returns its status. On return, QEMU has released any card.
fn follow(guest: Guest, run: RunSpec, output_folder: Option<PathBuf>) -> Result<u8> {
    let mut session =
        Session::new(if guest.awaits_gdb { Timeouts::DEBUGGING } else { Timeouts::LOCAL });
    let node = session.add("the guest".into(), |sink| NodeSpec::Hermit(guest).create(sink))?;
    let mut relay = Relay::new(&run.workload, output_folder)?;
    let transcripts =
        session.run(&[(node, run.clone())], Duration::MAX, |_, event| relay.pass_on(event));
    let least = if relay.finish() { 0 } else { FAILED };
    Ok(transcripts?[0].status.unwrap_or(FAILED).max(least))
}

impl Run {
    fn guest(&self, workload: &Workload) -> Result<(Guest, Option<Passthrough>)> {
        let functions: Vec<Function> =
            self.vfio.iter().map(CardName::find).collect::<Result<_>>()?;
        let settings = self.one_machine.apply_to(self.port_settings(&functions)?, workload);
        let mut machine = self.guests.hermit_machine()?;
        let wiring = self.wiring(&mut machine, workload)?;
        let mut guest = Guest::new(machine, settings, None);
        guest.functions = functions;
        guest.awaits_gdb = self.gdb;
        let passthrough = guest.passthrough(guest.hermit_memory_mib(workload)?)?;
        let usual_pin = if passthrough.is_some() { &Pin::Auto } else { &Pin::Nowhere };
        let numa_node = passthrough.as_ref().and_then(Passthrough::numa_node);
        guest.pinning = Arc::new(Pinning::choose(
            self.pin.as_ref().unwrap_or(usual_pin),
            machine.cpus.into(),
            numa_node,
        )?);
        guest.plug = self.plug(&guest.settings, &wiring, workload)?;
        if passthrough.is_some() && self.guests.emulator.accel == Some(Accelerator::Tcg) {
            eprint("note: the guest is emulated, so figures mostly time the emulator");
        }
        Ok((guest, passthrough))
    }

    /// A real card keeps the MTU and the QoS that the host has given it, unless a flag says otherwise.
    fn port_settings(&self, functions: &[Function]) -> Result<Settings> {
        let given = self.guests.settings();
        let Some(&card) = functions.first() else {
            return self.guests.check_card().map(|()| given);
        };
        self.guests.port.check(None)?;
        let given = Settings { ethernet_mtu: self.guests.port.eth_mtu, ..given };
        let interface = card.interfaces().into_iter().next().filter(|_| !card.is_virtio());
        // A tool that is missing is named among the obstacles to --bind.
        let fabric = interface.and_then(|name| Fabric::read(card, &name).ok());
        Ok(fabric.map_or(given.clone(), |fabric| fabric.complete(given)))
    }

    /// The other end cannot be asked what it speaks, so the link is a socket unless `--link` says not.
    fn wiring(&self, machine: &mut Machine, workload: &Workload) -> Result<Wiring> {
        let usage = |message: &str| WrongUsage(message.into());
        let options = &self.guests.link;
        let is_on_socket = matches!(self.net, Some(Net::Connect(_) | Net::Listen(_)));
        let has_switch = matches!(self.net, Some(Net::Listen(_))) && !self.dry_run;
        ensure!(
            options.impairments()?.are_none() || has_switch,
            usage(
                "--loss, --delay and --reorder are for the end with --net listen:PATH, and not for --dry-run"
            )
        );
        ensure!(
            options.link.is_none() || (is_on_socket && !self.dry_run),
            usage("--link needs --net listen:PATH or connect:PATH, and does not go with --dry-run")
        );
        let needs_queues = is_on_socket && self.vfio.is_empty() && workload.threads() > 1;
        options.choose_or(Some(Protocol::Frames), machine, needs_queues, None)
    }

    /// The guest's emulated card, if it needs one.
    fn plug(
        &self,
        settings: &Settings,
        wiring: &Wiring,
        workload: &Workload,
    ) -> Result<Option<Plug>> {
        let mac = if settings.dhcp {
            // There is no IP address yet to make the MAC unique, so the process id is used.
            let [a, b, c, d] = std::process::id().to_be_bytes();
            Mac([0x02, 1, a, b, c, d])
        } else {
            mac_for(settings.ip_config(workload.server()).map_err(WrongUsage)?.address)
        };
        let needs_only_a_card =
            self.vfio.is_empty() && (workload.works_alone() || workload.examines_devices());
        let [dead_end, other_end] = Link::cable()?;
        // A card shows a link only while the cable's other end is open.
        std::mem::forget(other_end);
        let link = match &self.net {
            Some(Net::Connect(_)) if self.dry_run => {
                bail!(WrongUsage("--dry-run takes only --net listen:PATH or tap:NAME".into()))
            }
            Some(Net::Listen(path)) if self.dry_run => Some(Link::Listen(path.clone())),
            // A wrong command line skips the link, so that the guest always gets to report it.
            Some(net) if workload.is_runnable() || workload.examines_devices() => {
                Some(Link::open(net, wiring)?)
            }
            _ => needs_only_a_card.then_some(dead_end),
        };
        Ok(link.map(|link| Plug { link, mac, capture: None }))
    }

    /// Prints the command for a person or another manager to run.
    fn describe(
        &self,
        guest: &mut Guest,
        passthrough: Option<Passthrough>,
        run: &RunSpec,
    ) -> Result<()> {
        let changes = passthrough.iter().filter(|_| self.bind).flat_map(Passthrough::changes);
        let mut notes: Vec<_> =
            changes.chain(passthrough.iter().flat_map(|it| it.problems(self.bind))).collect();
        let app = if run.workload.app().is_some() { " --app DIR" } else { "" };
        notes.push(format!(
            "`hermit-perftest image --format elf{app} -o {IMAGE_FILE}` writes the kernel"
        ));
        notes.extend(
            guest
                .pinning
                .list()
                .map(|cpus| format!("a run would also pin the virtual CPUs to the host's {cpus}")),
        );
        notes.iter().for_each(|note| eprint(format_args!("note: {note}")));
        print(guest.hermit_command(run, IMAGE_FILE)?);
        Ok(())
    }
}
