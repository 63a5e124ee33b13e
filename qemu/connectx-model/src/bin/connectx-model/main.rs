//! Serves one card to QEMU over vfio-user. The launcher starts it; see `docs/reference/connectx-model.md`.

mod device;
mod link;
mod memory;
mod surroundings;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use connectx_model::{Card, Config, FAULT_NAMES, Fault, Product, Variant};
use ibv_hermit::Mac;

use crate::link::Cable;
use crate::memory::GuestMemory;
use crate::surroundings::{Shared, Surroundings};

/// A model of a ConnectX card, for QEMU's vfio-user-pci device. It ends when QEMU does.
///
/// A SOCKET is a path at which it listens, or fd:N for a socket that it has inherited. On a link,
/// each frame follows its length in 32 bits, as on QEMU's stream netdev.
#[derive(Parser)]
#[command(name = "connectx-model", version)]
struct Options {
    /// Where QEMU connects
    #[arg(long, value_name = "SOCKET")]
    vfio: String,
    /// The kind of PCI function
    #[arg(long, default_value = "ethernet")]
    variant: Variant,
    /// The card
    #[arg(long, default_value = "cx4")]
    model: Product,
    /// The card's address
    #[arg(long)]
    mac: Mac,
    /// The link's MTU
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u16).range(576..=9600))]
    mtu: u16,
    /// Where the other end of the link connects; an inherited socket may be connected already
    #[arg(long, value_name = "SOCKET")]
    link: String,
    /// Record the link in this file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write every command and work request to this file, as lines of JSON
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Let an InfiniBand port answer only MAD_IFC, as one without ib_virt does
    #[arg(long)]
    no_ib_virt: bool,
    /// Let Linux register memory by UMR requests, which its dma-bufs need
    #[arg(long)]
    umr: bool,
    #[arg(long, value_delimiter = ',', help = FAULT_NAMES)]
    fault: Vec<Fault>,
}

fn open(socket: &str) -> Result<OwnedFd> {
    let Some(number) = socket.strip_prefix("fd:") else {
        return Ok(UnixListener::bind(socket)
            .with_context(|| format!("cannot listen at {socket:?}"))?
            .into());
    };
    let number: RawFd =
        number.parse().ok().filter(|&number| number > 2).context("fd:N needs N > 2")?;
    std::fs::metadata(format!("/proc/self/fd/{number}"))
        .with_context(|| format!("{socket} is not open"))?;
    // SAFETY: it is open, and was inherited for this use alone.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

fn serve(options: Options) -> Result<()> {
    ensure!(
        (options.model, options.variant) != (Product::Cx6dx, Variant::Infiniband),
        "a ConnectX-6 Dx has no InfiniBand port"
    );
    let vfio = open(&options.vfio)?;
    let link = open(&options.link)?;

    let mut config = Config::new(options.variant, options.mac);
    config.product = options.model;
    config.mtu = options.mtu;
    config.ib_virt = !options.no_ib_virt;
    config.umr = options.umr;
    config.trace = options.trace.is_some();
    config.faults = options.fault;

    let link = Cable::new(link, options.pcap.as_deref())?;
    let memory = Arc::new(GuestMemory::default());
    let surroundings = Surroundings::new(link.clone(), options.trace.as_deref())?;
    let card = Shared::start(Card::new(config, memory.clone(), surroundings));
    let receiving = card.clone();
    let sending = card.clone();
    link.start(
        move |frame| _ = receiving.with(|card| card.receive(frame)),
        move || sending.with(Card::advance),
    );

    let served = device::serve(vfio, card, memory);
    link.drain();
    served
}

fn main() -> ExitCode {
    // A thread that has panicked would leave the guest waiting for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    match serve(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
