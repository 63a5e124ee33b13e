//! `image`: a file that runs without the launcher.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use flate2::Compression;
use hermit_perftest_launch::{SELF_TEST, Settings, parse_idle};
use hermit_perftest_outputs::{self as outputs, Kind, WrongUsage};
use ibv_hermit::platform::IdlePolicy;

use super::checks::review_config;
use super::guests::OneMachine;
use crate::image::{self, BuiltIn, iso};
use crate::linux;
use crate::spec::{System, Workload};
use crate::terminal::streams::print;

const HELP: &str = "\
Type [--ip CIDR|dhcp] [--gateway IP] [--idle spin|halt] [--trace-hca] PROGRAM FLAGS [SERVER]
For IPv6 add [--ip6 CIDR] [--gateway6 IP], and for the second port of -O [--ip2 CIDR|dhcp].
PROGRAM is ib_write_lat, ib_read_bw and so on; PROGRAM --help lists its flags.
selftest devices lists the network cards.";
const APP_HELP: &str = "Type [env=NAME=VALUE ...] -- [ARGUMENTS] to run the program.";

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For QEMU's -kernel, or for a GRUB of your own
    Elf,
    /// For a CD, a USB stick or virtual media, under BIOS and UEFI
    Iso,
    /// The same programs as a Linux executable, on the devices of libibverbs
    Linux,
    /// This host's Linux guest, for --linux-guest on any other
    LinuxGuest,
}

#[derive(Args)]
pub struct Image {
    /// The kind of file
    #[arg(long)]
    pub format: Format,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub one_machine: OneMachine,
    /// The router to peers outside the machine's own network
    #[arg(long, value_name = "IP")]
    pub gateway: Option<Ipv4Addr>,
    /// The MTU of a ConnectX's Ethernet port [default: the one that the port has]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(576..=9600))]
    pub eth_mtu: Option<u16>,
    /// What the CPU does while it waits [default: spin]
    #[arg(long, value_name = "spin|halt", value_parser = parse_idle)]
    pub idle: Option<IdlePolicy>,
    /// The command to run at boot [default: none; the image starts at its prompt]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub fn run(arguments: Image) -> Result<u8> {
    let Image { format, output, one_machine, command, .. } = &arguments;
    if let Format::LinuxGuest = format {
        return save_linux_guest(&arguments).map(|()| 0);
    }
    let system = if matches!(format, Format::Linux) { System::LINUX_OWN } else { System::HERMIT };
    let workload = one_machine.workload(system, command)?;
    // A mistake is cheaper to find here than after a server's reboot.
    if command.first().is_some_and(|program| program != SELF_TEST) {
        workload.check()?;
        if let Some(text) = workload.text_to_print() {
            print(text);
            return Ok(0);
        }
    }
    review_config(&workload)?;
    let kind = if matches!(format, Format::Iso) { Kind::Iso } else { Kind::Elf };
    outputs::check(workload.config_file().as_slice(), &[(output, kind)])?;
    match format {
        Format::Elf => outputs::write(output, bootable(&arguments, &workload)?)?,
        Format::Iso => {
            let image = bootable(&arguments, &workload)?;
            outputs::write(output, iso::wrap(&image, command.is_empty())?)?;
        }
        _ => outputs::write_executable(output, for_linux(&arguments, &workload)?)?,
    }
    Ok(0)
}

fn settings(arguments: &Image, workload: &Workload) -> Settings {
    let Image { gateway, idle, eth_mtu, .. } = *arguments;
    let usual = Settings::default();
    let settings =
        Settings { gateway, idle: idle.unwrap_or(usual.idle), ethernet_mtu: eth_mtu, ..usual };
    arguments.one_machine.apply_to(settings, workload)
}

fn bootable(arguments: &Image, workload: &Workload) -> Result<Vec<u8>> {
    let settings = settings(arguments, workload);
    if !settings.dhcp {
        settings.ip_config(workload.server()).map_err(WrongUsage)?;
    }
    settings.ipv6_config().map_err(WrongUsage)?;
    if let Some(job) = workload.job() {
        settings.check_for(job).map_err(WrongUsage)?;
    }
    let prefix = image::prefix(&settings, workload)?;
    let (help, command) = match workload.app() {
        // An app runs at boot even with no arguments.
        Some(_) => (APP_HELP, format!("-- {workload}")),
        None => (HELP, workload.to_string()),
    };
    let shown = prefix.trim_start_matches("-- ").trim_end_matches(" --");
    let help = format!("{help}\nBuilt in: {shown}\n");
    BuiltIn { help: &help, prefix: &prefix, command: &command }
        .write_into(image::image_for(workload))
}

/// Whether there is neither a command nor a setting to build in.
fn is_plain(arguments: &Image, workload: &Workload) -> bool {
    arguments.idle.is_none()
        && arguments.command.is_empty()
        && settings(arguments, workload) == Settings::default()
}

fn save_linux_guest(arguments: &Image) -> Result<()> {
    ensure!(
        is_plain(arguments, &Workload::new(Vec::new())) && arguments.one_machine.app.is_none(),
        WrongUsage(
            "a Linux guest gets its command and its addresses when it boots; leave out all but -o"
                .into()
        )
    );
    outputs::check(&[], &[(&arguments.output, Kind::LinuxGuest)])?;
    outputs::write(&arguments.output, linux::files()?.pack(Compression::fast())?)
}

fn for_linux(arguments: &Image, workload: &Workload) -> Result<Vec<u8>> {
    ensure!(
        is_plain(arguments, workload),
        WrongUsage("a Linux executable takes its command when it is run, and its addresses from Linux; leave out all but -o and --app".into())
    );
    Ok(workload.app().map_or(linux::OWN_PROGRAM, |app| &app.linux_program).into())
}
