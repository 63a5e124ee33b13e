//! The options that several commands share.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use hermit_perftest_launch::{Address, Cidr6, MAX_WAIT, Settings};
use hermit_perftest_outputs::WrongUsage;
use ibv_hermit::Mac;

use super::app::AppOptions;
use super::link::LinkOptions;
use super::port::PortOptions;
use super::values::{idle_parser, parse_memory};
use crate::host;
use crate::host::pinning::{Pin, Pinning};

use crate::linux::{OwnLinux, Recipe, Tuning};
use crate::session::accelerator::{self, Trial};
use crate::spec::{Accelerator, Card, Idle, Kernel, Machine, Product, Stack, System, Workload};
use crate::terminal::streams::eprint;
use crate::vm::Qemu;

pub const MAX_CPUS: u8 = 16;

/// What every command that boots guests takes.
#[derive(Args)]
pub struct Guests {
    /// Memory of each guest, in MiB or with M or G [default: enough for the test]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<u64>,
    /// Virtual CPUs of each guest; more by default if --pin_cores or --threads needs them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=i64::from(MAX_CPUS)))]
    pub cpus: u8,
    #[command(flatten)]
    pub emulator: Emulator,
    /// What our drivers do while they wait [default: spin if the host has cores to spare]
    #[arg(long, value_name = "POLICY", value_parser = idle_parser())]
    pub idle: Option<Idle>,
    /// The router to peers outside the guest's own network
    #[arg(long, value_name = "IP")]
    pub gateway: Option<Ipv4Addr>,
    /// The guests' RDMA device
    #[arg(long, default_value = "soft")]
    pub device: Card,
    /// The card that the ConnectX model stands for [default: cx4]
    #[arg(long, value_name = "CARD")]
    pub model: Option<Product>,
    #[command(flatten)]
    pub port: PortOptions,
    #[command(flatten)]
    pub link: LinkOptions,
}

/// Which QEMU runs the guests, and how.
#[derive(Args)]
pub struct Emulator {
    /// How QEMU runs the guests [default: kvm if a trial boot works]
    #[arg(long)]
    pub accel: Option<Accelerator>,
    /// The QEMU program [default: qemu-system-x86_64, qemu-kvm or /usr/libexec/qemu-kvm]
    #[arg(long, value_name = "FILE")]
    pub qemu: Option<PathBuf>,
}

/// What the commands that can boot Linux take.
#[derive(Args)]
pub struct Linux {
    /// Boot the Linux that `image --format linux-guest` has saved in this file
    #[arg(long, value_name = "FILE")]
    linux_guest: Option<PathBuf>,
    /// Boot this bzImage in place of the guest's own kernel
    #[arg(long, value_name = "FILE")]
    linux_kernel: Option<PathBuf>,
    /// A folder with that kernel's modules [default: /lib/modules/RELEASE, if there is one]
    #[arg(long, value_name = "DIR", requires = "linux_kernel")]
    linux_modules: Option<PathBuf>,
    /// How far Linux is tuned [default: quiet]
    #[arg(long, value_name = "LEVEL")]
    linux_tuning: Option<Tuning>,
    /// Add this to Linux's command line, where it prevails over ours
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    linux_append: Option<String>,
}

/// What the commands that measure two guests on this host take.
#[derive(Args)]
pub struct PairPinning {
    /// Host CPUs for the server's virtual CPUs and I/O thread, and then the client's; with --hosts only for
    /// the virtual CPUs, once for both or for each in turn [default: auto under KVM or with --hosts, else none]
    #[arg(long, value_name = "CPUS|auto|none")]
    pub pin: Option<Pin>,
}

/// What the commands for a single machine take.
#[derive(Args)]
pub struct OneMachine {
    /// Its address [default: 192.0.2.1/24 for a server, 192.0.2.2/24 for a client]
    #[arg(long, value_name = "CIDR|dhcp")]
    pub ip: Option<Address>,
    /// The address of its second port, for -O [default: 192.0.2.101/24 for a server, 192.0.2.102/24 for a client]
    #[arg(long, value_name = "CIDR|dhcp", conflicts_with = "app")]
    pub ip2: Option<Address>,
    /// An IPv6 address for RoCE, besides the link-local one
    #[arg(long, value_name = "CIDR")]
    pub ip6: Option<Cidr6>,
    /// The router to peers outside that IPv6 network
    #[arg(long, value_name = "IP", requires = "ip6")]
    pub gateway6: Option<Ipv6Addr>,
    /// The Ethernet port under the software device [default: virtio's, or the first Intel port with a link]
    #[arg(long, value_name = "MAC", value_parser = parse_mac)]
    pub nic: Option<Mac>,
    /// On InfiniBand, shake hands over IPoIB even if there is an Ethernet card
    #[arg(long)]
    pub ipoib: bool,
    /// How long a client waits for a server that is not up yet [default: 0; in an image with a list, 300]
    #[arg(long, value_name = "SECONDS", conflicts_with = "app", value_parser = value_parser!(u32).range(..=i64::from(MAX_WAIT)))]
    pub wait: Option<u32>,
    /// The machine's name in its results [default: none; in an image, its DHCP name or its address]
    #[arg(long, value_name = "TEXT", conflicts_with = "app", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// Print every command to a ConnectX card's firmware, and its answer
    #[arg(long)]
    pub trace_hca: bool,
    #[command(flatten)]
    pub program: AppOptions,
}

fn parse_mac(text: &str) -> Result<Mac, &'static str> {
    text.parse().map_err(|_| "expected a MAC address such as 3c:ec:ef:12:34:56")
}

impl Guests {
    /// Chooses a virtual machine for Hermit alone.
    pub fn hermit_machine(&self) -> Result<Machine> {
        Qemu::select(self.emulator.qemu.as_deref())?;
        self.machine(&[Trial::Hermit])
    }

    /// Chooses a virtual machine that all `systems` boot on, and reads Linux's files if one is Linux.
    /// Without `is_linux_on_model`, Linux's own stack is soft-RoCE whatever the device.
    pub fn prepare(
        &self,
        systems: &[System],
        linux: &Linux,
        is_linux_on_model: bool,
    ) -> Result<(Machine, Option<Recipe>)> {
        self.check_card()?;
        let has = |kernel| systems.iter().any(|system| system.kernel == kernel);
        if !has(Kernel::Linux) {
            if let Some((flag, _)) = linux.given().first() {
                bail!(WrongUsage(format!("--{flag} needs a Linux guest, such as --server linux")));
            }
            return Ok((self.hermit_machine()?, None));
        }
        let mismatch = "the Linux guest has soft-RoCE, which cannot reach an InfiniBand port; use --device connectx-model";
        let has_soft_roce = !is_linux_on_model && systems.iter().any(|it| it.stack == Stack::Linux);
        ensure!(
            !has_soft_roce || self.device != Card::ConnectxModelIb,
            WrongUsage(mismatch.into())
        );
        Qemu::select(self.emulator.qemu.as_deref())?;
        let recipe = Recipe::new(&linux.own(), is_linux_on_model)?;
        // A trial guest has no model.
        let for_trial =
            if is_linux_on_model { &Recipe::new(&linux.own(), false)? } else { &recipe };
        let hermit = has(Kernel::Hermit).then_some(Trial::Hermit);
        let trials = Vec::from_iter(hermit.into_iter().chain([Trial::Linux(for_trial)]));
        // Hermit gets it too, and leaves it off.
        let has_iommu = systems.iter().any(|system| system.uses_vfio());
        Ok((Machine { has_iommu, ..self.machine(&trials)? }, Some(recipe)))
    }

    /// Refuses the options that the emulated card has no use for.
    pub fn check_card(&self) -> Result<()> {
        let usage = |message: &str| WrongUsage(message.into());
        let is_model = self.device.model_variant().is_some();
        ensure!(is_model || self.model.is_none(), usage("--model needs --device connectx-model"));
        if self.device == Card::ConnectxModelIb {
            ensure!(
                self.model != Some(Product::Cx6dx),
                usage("a ConnectX-6 Dx has no InfiniBand port; leave out --model")
            );
            if let Some((flag, _)) = self.port.given().first() {
                bail!(usage(&format!("--{flag} is for Ethernet, not for an InfiniBand port")));
            }
        }
        self.port.check((!is_model).then(|| self.device.name()))
    }

    fn machine(&self, trials: &[Trial<'_>]) -> Result<Machine> {
        let plain = Machine::plain(accelerator::choose(self.emulator.accel, trials)?);
        Ok(Machine {
            cpus: self.cpus,
            memory: self.memory,
            card: self.device,
            product: self.model.unwrap_or_default(),
            ethernet_mtu: self.port.eth_mtu.unwrap_or(plain.ethernet_mtu),
            ..plain
        })
    }

    /// The idle policy to use when this many guests share the host.
    pub fn idle_among(&self, guests: usize) -> Idle {
        self.idle.unwrap_or_else(|| host::idle_policy(host::cores(), host::load, guests))
    }

    pub fn settings(&self) -> Settings {
        Settings { gateway: self.gateway, ..self.port.settings() }
    }
}

impl Linux {
    pub fn own(&self) -> OwnLinux {
        OwnLinux {
            guest: self.linux_guest.clone(),
            kernel: self.linux_kernel.clone(),
            modules: self.linux_modules.clone(),
            append: self.linux_append.clone(),
            tuning: self.linux_tuning.unwrap_or_default(),
        }
    }

    /// Refuses a test that would leave the one isolated CPU.
    pub fn check_tuning_for(&self, workload: &Workload, cpus: u8) -> Result<()> {
        let chooses_cpus = workload
            .options()
            .is_some_and(|it| it.was_given("pin_cores") || it.was_given("numa_node"));
        ensure!(
            self.linux_tuning != Some(Tuning::Isolated) || cpus == 1 && !chooses_cpus,
            WrongUsage(
                "--linux-tuning isolated gives the program one CPU; leave out --cpus, --threads, --pin_cores and --numa_node".into()
            )
        );
        Ok(())
    }

    /// The options that were given, each with its value.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let shown = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let all = [
            ("linux-guest", shown(&self.linux_guest)),
            ("linux-kernel", shown(&self.linux_kernel)),
            ("linux-modules", shown(&self.linux_modules)),
            ("linux-tuning", self.linux_tuning.map(|tuning| tuning.name().into())),
            ("linux-append", self.linux_append.clone()),
        ];
        all.into_iter().filter_map(|(flag, value)| Some((flag, value?))).collect()
    }

    /// The files that it reads.
    pub fn inputs(&self) -> Vec<&Path> {
        [&self.linux_guest, &self.linux_kernel].into_iter().filter_map(Option::as_deref).collect()
    }
}

impl PairPinning {
    pub fn choose(&self, machine: &Machine) -> Result<[Arc<Pinning>; 2]> {
        let usual = if machine.accelerator == Accelerator::Kvm { Pin::Auto } else { Pin::Nowhere };
        let pin = self.pin.as_ref().unwrap_or(&usual);
        let pinning = Pinning::for_pair(pin, machine.cpus.into())?;
        if matches!(pin, Pin::Auto) && pinning[0].list().is_none() {
            let wanted = 2 * (machine.cpus + 1);
            eprint(format_args!(
                "note: the guests are not pinned, since that takes {wanted} free cores"
            ));
        }
        Ok(pinning)
    }
}

impl OneMachine {
    /// Builds the app for `system`, if there is one.
    pub fn workload(
        &self,
        system: System,
        words: &[String],
        has_output_folder: bool,
    ) -> Result<Workload> {
        match self.program.source(has_output_folder) {
            Some(source) => Ok(Workload::of_app(source.load(&[system])?, words.into())),
            None => Workload::resolved(words),
        }
    }

    /// `settings` with the addresses of these options, or else those that `workload` expects.
    pub fn apply_to(&self, settings: Settings, workload: &Workload) -> Settings {
        let Self { ip2, gateway6, trace_hca, nic, ipoib, .. } = *self;
        let wait = self.wait.or(settings.wait);
        let ip6 = self.ip6.or(workload.own_ipv6_address());
        let mut settings = Settings {
            ip: workload.own_address(),
            ip2,
            ip6,
            gateway6,
            trace_hca,
            nic,
            ipoib,
            wait,
            ..settings
        };
        self.name.iter().for_each(|name| settings.set_name(name));
        self.ip.inspect(|&address| settings.set_address(address));
        settings
    }
}
