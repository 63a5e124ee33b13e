//! QEMU's command line.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Result, ensure};
use hermit_perftest_outputs::WrongUsage;
use hermit_perftest_switch::Protocol;
use ibv_hermit::Mac;

use super::channel::Channel;
use super::model::{self, Model};
use super::{Feature, Qemu, backport};
use crate::host;
use crate::host::process::lower_priority;
use crate::link::{self, Link, Plug, Wiring, tap};
use crate::spec::{Accelerator, Card, Machine};
use crate::terminal::streams;

/// Ends QEMU with a Hermit guest's exit status.
const EXIT_DEVICE: &str = "isa-debug-exit";

/// It is on no data path. A virtio card bypasses it. For another card, caching mode has QEMU copy each
/// mapping to the host's IOMMU or to the model, once. Interrupts are not remapped. Every host's IOMMU
/// has 39 address bits.
const IOMMU: &str = "intel-iommu,intremap=off,caching-mode=on,aw-bits=39";

/// A switch that shares a core with a spinning guest must get it as soon as it wakes. At equal
/// priorities it sometimes waits for a tick instead, which makes a tail of milliseconds.
const NICENESS_BESIDE_SWITCH: i32 = 5;

/// A QEMU command and the descriptors that it names.
pub struct Launch {
    pub(crate) qemu: &'static Qemu,
    pub(crate) command: Command,
    pub(crate) inherited: Vec<OwnedFd>,
    pub(crate) models: Vec<PlannedModel>,
    pub(crate) channel: Option<Channel>,
}

/// A model that is to start with its guest.
pub(crate) struct PlannedModel {
    machine: Machine,
    memory_mib: u64,
    plug: Plug,
    pub(crate) options: model::Options,
}

/// In a QEMU option a comma ends the value, unless it is doubled.
pub(super) fn with_value(option: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    let escaped =
        value.as_ref().as_bytes().split(|&byte| byte == b',').collect::<Vec<_>>().join(&b",,"[..]);
    OsString::from_vec([option.as_bytes(), &escaped].concat())
}

/// A file that exists only in memory.
pub(super) fn memory_file(contents: &[u8]) -> Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("guest", rustix::fs::MemfdFlags::CLOEXEC)?);
    std::io::Write::write_all(&mut file, contents)?;
    Ok(file.into())
}

/// Opens the guest's memory to other processes. The command's `-m` must be `memory_mib`.
pub(super) fn share_memory(qemu: &mut Command, memory_mib: u64) {
    qemu.args(["-object", &format!("memory-backend-memfd,id=ram,size={memory_mib}M,share=on")]);
    qemu.args(["-machine", "memory-backend=ram"]);
}

impl Machine {
    /// The QEMU that runs it, unless it has the ConnectX model.
    pub(crate) fn qemu(&self) -> Result<&'static Qemu> {
        match self.card {
            Card::Igb => backport::with(&Feature::IGB, "8.0"),
            _ if self.needs_backport => backport::qemu(),
            _ => Qemu::selected(),
        }
    }

    /// Chooses the memory, in MiB, for a guest that `needs` this much and cannot boot with less
    /// than `least`.
    pub(crate) fn memory_for(&self, guest: &str, least: u64, needs: u64) -> Result<u64> {
        let firmware = self.card.model_variant().map_or(0, |_| model::MEMORY_MIB);
        let least = least + firmware * 2 / 3;
        let needs = needs + firmware;
        let memory = self.memory.unwrap_or(needs);
        let host = host::memory_mib();
        ensure!(
            memory >= least || self.is_memory_trial,
            WrongUsage(format!(
                "{memory} MiB is too little memory for {guest}; raise --memory to {needs}"
            ))
        );
        ensure!(
            memory <= host,
            "the guest would take {memory} MiB and this host has {host}; lower --memory, -s, -q or -n"
        );
        Ok(memory)
    }

    fn cpu_options(&self) -> [String; 4] {
        let cpus = self.cpus + u8::from(self.has_housekeeping_cpu);
        let (model, count) = match self.accelerator {
            // A CPU that can migrate hides the invariant TSC, and Linux then takes kvm-clock.
            Accelerator::Kvm => ("host,migratable=off", cpus.to_string()),
            // With several CPUs, an emulated MWAIT spins where HLT sleeps. With only one possible
            // CPU, QEMU leaves out memory barriers, and a halting guest can miss its interrupt.
            Accelerator::Tcg => ("max,monitor=off", format!("{cpus},maxcpus={}", cpus.max(2))),
        };
        ["-cpu".into(), model.into(), "-smp".into(), count]
    }

    /// Builds QEMU's command, without the kernel.
    pub(crate) fn launch(&self, memory_mib: u64, plug: Option<Plug>) -> Result<Launch> {
        let has_model = plug.is_some() && self.card.model_variant().is_some();
        let qemu = if has_model { model::qemu()? } else { self.qemu()? };
        let mut launch = Launch {
            qemu,
            command: qemu.command(),
            inherited: Vec::new(),
            models: Vec::new(),
            channel: None,
        };
        launch
            .command
            .args(["-accel", self.accelerator.name(), "-machine", "q35"])
            .args(self.cpu_options())
            .args(["-m", &format!("{memory_mib}M")])
            .args([
                "-nodefaults",
                "-no-user-config",
                "-display",
                "none",
                "-no-reboot",
                "-serial",
                "stdio",
            ]);
        if self.has_iommu {
            // It must come before the PCI devices.
            qemu.check(&Feature::IOMMU)?;
            launch.command.args(["-device", IOMMU]);
        }
        if launch.has_exit_device() {
            launch.command.args(["-device", &format!("{EXIT_DEVICE},iobase=0xf4,iosize=4")]);
        }
        let Some(mut plug) = plug else { return Ok(launch) };
        if let Link::Switch(switch, _) = &plug.link
            && let Some(path) = plug.capture.take()
        {
            switch.record(File::create(path)?)?;
        }
        if has_model {
            launch.add_model(self, memory_mib, plug);
            return Ok(launch);
        }
        let Plug { link, mac, capture } = plug;
        qemu.check(match self.card {
            Card::E1000e => &Feature::E1000E,
            Card::Igb => &Feature::IGB,
            _ => &Feature::VIRTIO_CARD,
        })?;
        if link.shares_memory() {
            share_memory(&mut launch.command, memory_mib);
            lower_priority(&mut launch.command, NICENESS_BESIDE_SWITCH);
        }
        let pairs = match &link {
            // QEMU opens such a tap only if it is to take several queues.
            Link::Tap(name) if tap::has_several_queues(name) => self.cpus.max(2),
            _ if link.shares_memory() => self.cpus,
            _ => 1,
        };
        let netdev = launch.netdev(link, pairs)?;
        launch.command.arg("-netdev").arg(netdev).args(["-device", &self.card_option(mac, pairs)]);
        if let Some(file) = capture {
            launch
                .command
                .arg("-object")
                .arg(with_value("filter-dump,id=capture,netdev=link,file=", file));
        }
        Ok(launch)
    }

    /// The value of `-device` for a card on the netdev `link`, with this many pairs of queues.
    fn card_option(&self, mac: Mac, pairs: u8) -> String {
        if self.card.is_intel() {
            return format!("{},netdev=link,romfile=,mac={mac}", self.card.name());
        }
        let modern_only = if self.card == Card::SoftTransitional { "off" } else { "on" };
        let queues =
            if pairs > 1 { format!(",mq=on,vectors={}", 2 * pairs + 2) } else { "".into() };
        format!(
            "virtio-net-pci,netdev=link,romfile=,disable-legacy={modern_only},mac={mac},host_mtu={}{queues}",
            self.ethernet_mtu
        )
    }
}

impl Launch {
    pub(crate) fn has_exit_device(&self) -> bool {
        self.qemu.has(&[EXIT_DEVICE])
    }

    /// The value of `-netdev` for the netdev `link`. The kinds `stream` and the older `socket` frame
    /// alike, but only `stream` can listen on a Unix socket.
    fn netdev(&mut self, link: Link, pairs: u8) -> Result<OsString> {
        let has_stream = self.qemu.has(&["stream"]);
        let stream = |server, number| {
            format!("stream,id=link,server={server},addr.type=fd,addr.str={number}").into()
        };
        Ok(match link {
            Link::Socket(socket) if has_stream => stream("off", self.inherit(socket)),
            Link::Socket(socket) => format!("socket,id=link,fd={}", self.inherit(socket)).into(),
            Link::Listener(socket) if has_stream => stream("on", self.inherit(socket.into())),
            Link::Listener(socket) => {
                streams::eprint(
                    "note: this QEMU lacks the netdev `stream`, so the launcher relays the frames, \
                     which adds latency; `pair` and connect:PATH do without that",
                );
                let switch = Wiring::default().switch()?;
                switch.accept_from(socket, Protocol::Frames);
                self.netdev(Link::Switch(switch, Protocol::Frames), pairs)?
            }
            Link::Switch(switch, protocol @ Protocol::Frames) => {
                self.netdev(Link::Socket(switch.connect(protocol)?.into()), pairs)?
            }
            Link::Switch(switch, protocol @ Protocol::VhostUser) => {
                let (listener, handle) = link::nameless_listener()?;
                switch.accept_one(listener, protocol);
                let path = format!("/proc/self/fd/{}", self.inherit(handle));
                self.netdev(Link::VhostUser(path), pairs)?
            }
            Link::VhostUser(path) => {
                self.qemu.check(&Feature::VHOST_USER)?;
                self.command.arg("-chardev").arg(with_value("socket,id=switch,path=", path));
                format!("vhost-user,id=link,chardev=switch,queues={pairs}").into()
            }
            Link::Listen(path) => {
                self.qemu
                    .check(&Feature { name: "--dry-run with listen:PATH", parts: &["stream"] })?;
                with_value("stream,id=link,server=on,addr.type=unix,addr.path=", path)
            }
            Link::Tap(name) => {
                self.qemu.check(&Feature::TAP)?;
                let vhost = if tap::has_vhost_net() { "vhost=on," } else { "" };
                let queues = if pairs > 1 { format!("queues={pairs},") } else { "".into() };
                with_value(
                    &format!("tap,id=link,script=no,downscript=no,{vhost}{queues}ifname="),
                    name,
                )
            }
        })
    }

    /// Adds another ConnectX model of `machine`'s variant to the guest.
    pub(crate) fn add_model(&mut self, machine: &Machine, memory_mib: u64, plug: Plug) {
        let options = model::Options::from_environment(plug.mac);
        self.models.push(PlannedModel { machine: *machine, memory_mib, plug, options });
    }

    /// Starts the guest's models.
    pub(crate) fn start_models(&mut self) -> Result<Vec<Model>> {
        let start = |(index, planned)| {
            let PlannedModel { machine, memory_mib, plug, options } = planned;
            match index {
                0 => Model::start(&machine, memory_mib, plug, &options, &mut self.command),
                _ => Model::start_card(&machine, plug, &options, &mut self.command),
            }
        };
        self.models.drain(..).enumerate().map(start).collect()
    }

    pub(super) fn inherit(&mut self, descriptor: OwnedFd) -> i32 {
        let number = descriptor.as_raw_fd();
        self.inherited.push(descriptor);
        number
    }

    /// Adds a character device with this id, and returns the other end of its socket.
    pub(crate) fn socket_chardev(&mut self, id: &str) -> Result<UnixStream> {
        let (ours, qemus) = UnixStream::pair()?;
        let number = self.inherit(qemus.into());
        self.command.args(["-chardev", &format!("socket,id={id},fd={number}")]);
        Ok(ours)
    }

    /// Gives an option a file that exists only in memory.
    pub(crate) fn file(&mut self, option: &str, contents: &[u8]) -> Result<()> {
        let path = format!("/proc/self/fd/{}", self.inherit(memory_file(contents)?));
        self.command.args([option, &path]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emulated_machine_has_no_mwait_and_always_has_memory_barriers() {
        let options = |cpus| Machine { cpus, ..Machine::plain(Accelerator::Tcg) }.cpu_options();
        assert_eq!(options(1).join(" "), "-cpu max,monitor=off -smp 1,maxcpus=2");
        assert_eq!(options(8).join(" "), "-cpu max,monitor=off -smp 8,maxcpus=8");
    }

    #[test]
    fn under_kvm_the_guest_has_the_hosts_cpu_and_sees_its_invariant_tsc() {
        let options = Machine::plain(Accelerator::Kvm).cpu_options();
        assert_eq!(options.join(" "), "-cpu host,migratable=off -smp 1");
    }
}
