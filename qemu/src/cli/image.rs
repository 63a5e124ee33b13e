//! `image`: a file that runs without the launcher.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use flate2::Compression;
use hermit_perftest_launch::{Address, SELF_TEST, Settings, parse_idle};
use hermit_perftest_outputs::{self as outputs, Kind, WrongUsage};
use ibv_hermit::platform::IdlePolicy;

use super::checks::review_config;
use super::guests::OneMachine;
use super::port::PortOptions;
use crate::host::sysfs::names_in;
use crate::image::{self, BuiltIn, iso, list, pxe};
use crate::linux;
use crate::spec::{System, Workload};
use crate::terminal::streams::print;

const HELP: &str = "\
Type [--ip CIDR|dhcp] [--gateway IP] [--idle spin|halt] [--trace-hca] PROGRAM FLAGS [SERVER]
For the port add [--vlan ID] [--eth-mtu N] [--trust pcp|dscp] [--pfc LIST] [--nic MAC] [--ipoib].
For IPv6 add [--ip6 CIDR] [--gateway6 IP], and for the second port of -O [--ip2 CIDR|dhcp].
PROGRAM is ib_write_lat, ib_read_bw and so on; PROGRAM --help lists its flags.
selftest devices lists the network cards, and selftest card tests one.";
/// Machines that boot together reach their first command minutes apart.
const WAIT_IN_A_LIST: u32 = 300;
const APP_HELP: &str = "Type [env=NAME=VALUE ...] -- [ARGUMENTS] to run the program.";

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For QEMU's -kernel, or for a GRUB of your own
    Elf,
    /// For a CD, a USB stick or virtual media, under BIOS and UEFI
    Iso,
    /// A folder for a DHCP server with TFTP or HTTP, under BIOS and UEFI; --ip is dhcp by default
    Pxe,
    /// The same programs as a Linux executable, on the devices of libibverbs
    Linux,
    /// This host's Linux guest, for --linux-guest on any other
    LinuxGuest,
    /// The folder that `cc` builds with, for HERMIT_PERFTEST_C_LIBRARY on any host
    CLibrary,
}

#[derive(Args)]
pub struct Image {
    /// The kind of file
    #[arg(long)]
    pub format: Format,
    /// The file to write, or for pxe and c-library the folder
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub one_machine: OneMachine,
    /// The router to peers outside the machine's own network
    #[arg(long, value_name = "IP")]
    pub gateway: Option<Ipv4Addr>,
    #[command(flatten)]
    pub port: PortOptions,
    /// What the CPU does while it waits [default: spin]
    #[arg(long, value_name = "spin|halt", value_parser = parse_idle)]
    pub idle: Option<IdlePolicy>,
    /// Run the commands in this file at boot, one in each line. For pxe it may be a folder with such a file for
    /// each machine, named after its MAC, DHCP name or IP, or `default`
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub commands: Option<PathBuf>,
    /// The command to run at boot, perhaps after `repeat` [default: none; the image starts at its prompt]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    pub command: Vec<String>,
}

pub fn run(arguments: Image) -> Result<u8> {
    let Image { format, output, one_machine, .. } = &arguments;
    arguments.port.check(None)?;
    if let Format::LinuxGuest = format {
        return save_linux_guest(&arguments).map(|()| 0);
    }
    if let Format::CLibrary = format {
        ensure!(
            is_plain(&arguments, &Workload::new(Vec::new())) && one_machine.program.app.is_none(),
            WrongUsage("a C library has no command and no addresses; leave out all but -o".into())
        );
        return image::c_library::export(output).map(|()| 0);
    }
    let system = if matches!(format, Format::Linux) { System::LINUX_OWN } else { System::HERMIT };
    let command = arguments.repeated().unwrap_or(&arguments.command);
    let workload = one_machine.workload(system, command, false)?;
    // A mistake is cheaper to find here than after a server's reboot.
    if command.first().is_some_and(|program| program != SELF_TEST) {
        workload.check()?;
        if let Some(text) = workload.text_to_print() {
            print(text);
            return Ok(0);
        }
    }
    review_config(&workload)?;
    let files = arguments.list_files()?;
    let inputs =
        Vec::from_iter(files.iter().map(|(_, path)| &**path).chain(workload.config_file()));
    let read = |(machine, path): &(String, PathBuf)| {
        Ok((machine.clone(), list::read(path, one_machine.program.app.is_some())?))
    };
    let mut lists = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut command = match workload.app() {
        // An app runs at boot even with no arguments.
        Some(_) if lists.is_empty() => format!("-- {workload}"),
        _ => workload.to_string(),
    };
    if arguments.repeated().is_some() {
        command = format!("{} {command}", list::REPEAT);
    }

    if let Format::Pxe = format {
        lists.extend((!command.is_empty()).then(|| (pxe::DEFAULT_LIST.into(), command + "\n")));
        let image = bootable(&arguments, &workload, "", "")?;
        let takes_name = one_machine.program.app.is_none() && one_machine.name.is_none();
        return pxe::write(output, image, &lists, takes_name, &inputs).map(|()| 0);
    }
    let list = lists.first().map_or("", |(_, list)| list);
    let kind = if matches!(format, Format::Iso) { Kind::Iso } else { Kind::Elf };
    outputs::check(&inputs, &[(output, kind)])?;
    match format {
        Format::Elf => outputs::write(output, bootable(&arguments, &workload, &command, list)?)?,
        Format::Iso => {
            let image = bootable(&arguments, &workload, &command, list)?;
            outputs::write(
                output,
                iso::wrap(&image, arguments.command.is_empty() && list.is_empty())?,
            )?;
        }
        _ => outputs::write_executable(output, for_linux(&arguments, &workload)?)?,
    }
    Ok(0)
}

impl Image {
    /// The command after `repeat`, if it starts with that.
    fn repeated(&self) -> Option<&[String]> {
        let (first, rest) = self.command.split_first()?;
        (first == list::REPEAT && self.one_machine.program.app.is_none() && !rest.is_empty())
            .then_some(rest)
    }

    /// The files of `--commands`, each with the machine that it is for.
    fn list_files(&self) -> Result<Vec<(String, PathBuf)>> {
        let Some(folder) = self.commands.as_deref().filter(|path| path.is_dir()) else {
            return Ok(Vec::from_iter(
                self.commands.clone().map(|file| (pxe::DEFAULT_LIST.into(), file)),
            ));
        };
        // Editors and file managers leave such files behind.
        let names = names_in(folder)
            .into_iter()
            .filter(|name| !name.starts_with('.') && !name.ends_with('~'));
        let files = Vec::from_iter(names.map(|name| (pxe::machine_in(&name), folder.join(name))));
        ensure!(
            matches!(self.format, Format::Pxe) && !files.is_empty(),
            WrongUsage(
                "--commands takes a file, or with --format pxe a folder that has some".into()
            )
        );
        Ok(files)
    }
}

fn settings(arguments: &Image, workload: &Workload) -> Settings {
    let Image { gateway, idle, format, ref port, .. } = *arguments;
    let usual = port.settings();
    let is_pxe = matches!(format, Format::Pxe);
    let mut settings = Settings {
        gateway,
        idle: idle.unwrap_or(usual.idle),
        ethernet_mtu: port.eth_mtu,
        wait: (is_pxe || arguments.commands.is_some() || arguments.repeated().is_some())
            .then_some(WAIT_IN_A_LIST),
        ..usual
    };
    settings = arguments.one_machine.apply_to(settings, workload);
    if is_pxe && arguments.one_machine.ip.is_none() {
        settings.set_address(Address::Dhcp);
    }
    settings
}

fn bootable(arguments: &Image, workload: &Workload, command: &str, list: &str) -> Result<Vec<u8>> {
    let settings = settings(arguments, workload);
    if !settings.dhcp {
        settings.ip_config(workload.server()).map_err(WrongUsage)?;
    }
    settings.ipv6_config().map_err(WrongUsage)?;
    if let Some(job) = workload.job() {
        settings.check_for(job).map_err(WrongUsage)?;
    }
    let prefix = image::prefix(&settings, workload)?;
    let help = if workload.app().is_some() { APP_HELP } else { HELP };
    let shown = prefix.trim_start_matches("-- ").trim_end_matches(" --");
    let help = format!("{help}\nBuilt in: {shown}\n");
    BuiltIn { help: &help, prefix: &prefix, command, list }.write_into(image::image_for(workload))
}

/// Whether there is neither a command nor a setting to build in.
fn is_plain(arguments: &Image, workload: &Workload) -> bool {
    arguments.idle.is_none()
        && arguments.one_machine.program.env.is_empty()
        && arguments.command.is_empty()
        && settings(arguments, workload) == Settings::default()
}

fn save_linux_guest(arguments: &Image) -> Result<()> {
    ensure!(
        is_plain(arguments, &Workload::new(Vec::new()))
            && arguments.one_machine.program.app.is_none(),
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
