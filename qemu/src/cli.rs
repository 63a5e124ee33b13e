//! The command line.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use hermit_perftest_launch::{Cidr, parse_idle};
use ibv_hermit::platform::IdlePolicy;

use crate::accelerator::Accelerator;
use crate::link::Net;
use crate::machine::{Card, parse_memory};
use crate::pair::Os;

/// An RDMA benchmark that boots as a Hermit unikernel. With no command it runs `compare`.
///
/// PROGRAM and its FLAGS are perftest's, typed as on Linux: `ib_write_lat -s 8 -n 5000`.
/// `run PROGRAM --help` lists them.
#[derive(Parser)]
#[command(name = "hermit-perftest", version)]
pub struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Boot one Hermit guest, relay its output and exit with its status
    Run(Run),
    /// Boot a server and a client on one link, and print the client's output
    Pair(Pair),
    /// Run the same tests on a Hermit pair and a Linux pair, side by side
    Compare(Compare),
    /// Say what this host has and lacks for each command
    Doctor,
}

/// What every command that boots guests takes.
#[derive(Args)]
pub(crate) struct Guests {
    /// Memory of each guest, in MiB or with M or G [default: enough for the test]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<u64>,
    /// Virtual CPUs of each guest
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=16))]
    pub cpus: u8,
    /// How QEMU runs the guests [default: kvm if a trial boot works]
    #[arg(long)]
    pub accel: Option<Accelerator>,
    /// What a waiting Hermit guest does [default: spin if the host has cores to spare]
    #[arg(long, value_name = "spin|halt", value_parser = parse_idle)]
    pub idle: Option<IdlePolicy>,
    /// The router to peers outside the guest's own network
    #[arg(long, value_name = "IP")]
    pub gateway: Option<Ipv4Addr>,
    /// The guests' RDMA device
    #[arg(long, default_value = "soft")]
    pub device: Card,
    /// The link's MTU; 4200 or more allows a path MTU of 4096
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = value_parser!(u16).range(576..=9600))]
    pub eth_mtu: u16,
}

#[derive(Args)]
pub(crate) struct Run {
    /// The guest's link: connect:PATH or listen:PATH (a Unix socket), or tap:NAME
    #[arg(long)]
    pub net: Option<Net>,
    /// The guest's address [default: 192.0.2.1/24 for a server, 192.0.2.2/24 for a client]
    #[arg(long, value_name = "CIDR")]
    pub ip: Option<Cidr>,
    /// Build and boot the crate in this folder; the words that follow are its arguments
    #[arg(long, value_name = "DIR")]
    pub app: Option<PathBuf>,
    /// The file that `mr_reg -m device|shared`, or an app, finds as a PCI device's memory
    #[arg(long, value_name = "FILE")]
    pub shared_file: Option<PathBuf>,

    #[command(flatten)]
    pub guests: Guests,
    /// The program, its flags, and for a client the server's address
    #[arg(value_name = "PROGRAM", required_unless_present = "app", trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Pair {
    /// What the server runs
    #[arg(long, value_name = "OS", default_value = "hermit")]
    pub server: Os,
    /// What the client runs
    #[arg(long, value_name = "OS", default_value = "hermit")]
    pub client: Os,
    /// Record the link in this file
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Build and boot the crate in this folder; the words that follow are its arguments
    #[arg(long, value_name = "DIR")]
    pub app: Option<PathBuf>,

    #[command(flatten)]
    pub guests: Guests,
    /// The program and its flags, for both ends
    #[arg(value_name = "PROGRAM", required_unless_present = "app", trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Parser)]
pub(crate) struct Compare {
    /// Runs of each test; the table has their median
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=1000))]
    pub runs: u16,
    /// Also write every run and the conditions to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also write the report as one web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub guests: Guests,
    /// The program and its flags [default: write latency, bandwidth and message rate]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    pub command: Vec<String>,
}
