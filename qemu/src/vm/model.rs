//! The ConnectX model: a process of its own, which QEMU reaches over vfio-user.

use std::env;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hermit_perftest_switch::Protocol;
use ibv_hermit::Mac;

use super::launch::{share_memory, with_value};
use super::{Feature, Qemu, backport};
use crate::host::process::{Child, inherit, output_of};
use crate::link::{self, Link, Plug};
use crate::spec::Machine;
use crate::sync::locked;
use crate::terminal::progress;

/// The guest memory that the model's firmware borrows, plus room for the driver's queues.
pub(super) const MEMORY_MIB: u64 = 96;
const PROGRAM: &str = "connectx-model";
/// How long the model gets to send its last frames and exit after QEMU has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A QEMU that can take the model.
pub fn qemu() -> Result<&'static Qemu> {
    backport::with(&Feature::MODEL, "10.1")
}

/// Extra arguments for the model.
#[derive(Clone, Default)]
pub struct Options(pub Vec<OsString>);

impl Options {
    /// From `CONNECTX_MODEL_FAULT`, `CONNECTX_MODEL_NO_IB_VIRT` and `CONNECTX_MODEL_TRACE`. The
    /// last is a folder, in which each card writes the file that [`trace_file`] names.
    pub fn from_environment(mac: Mac) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mut words = Vec::new();
        if let Some(faults) = variable("CONNECTX_MODEL_FAULT") {
            words.extend(["--fault".into(), faults]);
        }
        if let Some(folder) = variable("CONNECTX_MODEL_TRACE") {
            words.extend(["--trace".into(), trace_file(folder.as_ref(), mac).into()]);
        }
        words.extend(variable("CONNECTX_MODEL_NO_IB_VIRT").map(|_| "--no-ib-virt".into()));
        Self(words)
    }
}

/// Where in `folder` the card with this address writes its trace.
pub fn trace_file(folder: &Path, mac: Mac) -> PathBuf {
    folder.join(format!("{mac}.jsonl").replace(':', "-"))
}

/// Where the package has the model, from the launcher's folder.
const PACKAGED: &str = "../libexec/hermit-perftest/connectx-model";

/// `CONNECTX_MODEL`, the packaged model, that of the checkout that this program was built from, or
/// one on the PATH.
fn program() -> Result<PathBuf> {
    static BUILT: Mutex<Option<PathBuf>> = Mutex::new(None);
    let mut built = locked(&BUILT);
    if let Some(path) = env::var_os("CONNECTX_MODEL").map(PathBuf::from).or(built.clone()) {
        return Ok(path);
    }
    let packaged = env::current_exe()?.with_file_name(PACKAGED);
    if packaged.exists() {
        return Ok(packaged);
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(PROGRAM);
    if !folder.exists() {
        return which::which(PROGRAM).ok().context(
            "there is no ConnectX model: `cargo install` the package connectx-model too, or use the .deb",
        );
    }
    let _progress = progress::step("Building the ConnectX model".into());
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics", "--bin", PROGRAM]);
    let messages =
        output_of(cargo.current_dir(folder)).context("cannot build the ConnectX model")?;
    *built = hermit_image_builder::built_program(&messages[..]);
    built.clone().context("cargo names no program")
}

fn give(command: &mut Command, option: &str, socket: impl Into<OwnedFd>) {
    let number = inherit(command, socket.into());
    command.args([option, &format!("fd:{number}")]);
}

/// A socket of which QEMU has one end, as the netdev `id`. Returns the other.
fn netdev(qemu: &mut Command, id: &str) -> Result<UnixStream> {
    let (ours, qemus) = UnixStream::pair()?;
    let number = inherit(qemu, qemus.into());
    qemu.args(["-netdev", &format!("stream,id={id},server=off,addr.type=fd,addr.str={number}")]);
    Ok(ours)
}

/// A running model. It ends when this is dropped.
pub struct Model(Child);

impl Model {
    /// Starts `machine`'s card on a link, and adds to a command of [`qemu`] the card and the guest's
    /// memory, which the two share. That command's `-m` must be `memory_mib`.
    pub fn start(
        machine: &Machine,
        memory_mib: u64,
        plug: Plug,
        options: &Options,
        qemu: &mut Command,
    ) -> Result<Self> {
        share_memory(qemu, memory_mib);
        Self::start_card(machine, plug, options, qemu)
    }

    /// Starts a model for a guest whose memory is already shared.
    pub(super) fn start_card(
        machine: &Machine,
        Plug { link, mac, capture }: Plug,
        options: &Options,
        qemu: &mut Command,
    ) -> Result<Self> {
        let variant = machine.card.model_variant().context("this card is not a model")?;
        let mut model = Command::new(program()?);
        model.args([
            "--variant",
            variant,
            "--model",
            machine.product.name(),
            "--mac",
            &mac.to_string(),
        ]);
        model.args(["--mtu", &machine.ethernet_mtu.to_string()]).args(&options.0);
        model.args(capture.iter().flat_map(|file| ["--pcap".as_ref(), file.as_os_str()]));

        let (listener, handle) =
            link::nameless_listener().context("cannot make the model's socket")?;
        give(&mut model, "--vfio", listener);
        let path = format!("/proc/self/fd/{}", inherit(qemu, handle));
        let device = serde_json::json!({
            "driver": "vfio-user-pci",
            "socket": { "type": "unix", "path": path },
            // A busy host may hold the model up for longer than the usual 5 s.
            "x-msg-timeout": 60_000,
        });
        qemu.args(["-device", &device.to_string()]);

        match link {
            Link::Socket(socket) => give(&mut model, "--link", socket),
            Link::Listener(socket) => give(&mut model, "--link", socket),
            Link::Switch(switch, _) => {
                give(&mut model, "--link", switch.connect(Protocol::Frames)?)
            }
            Link::VhostUser(_) => bail!("the ConnectX model takes only --link socket"),
            Link::Listen(path) => give(&mut model, "--link", link::listen(&path)?),
            Link::Tap(name) => {
                give(&mut model, "--link", netdev(qemu, "model")?);
                qemu.arg("-netdev")
                    .arg(with_value("tap,id=tap,script=no,downscript=no,ifname=", name));
                for end in ["model", "tap"] {
                    qemu.args(["-netdev", &format!("hubport,id=to-{end},hubid=0,netdev={end}")]);
                }
            }
        }
        model.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let program = model.get_program().to_owned();
        Child::spawn(model).map(Self).with_context(|| format!("cannot start {program:?}"))
    }

    /// The model's log, which has a line for each refusal. Only the first call returns it.
    pub fn take_log(&self) -> Option<ChildStderr> {
        self.0.take_stderr()
    }

    pub(super) fn process(&self) -> &Child {
        &self.0
    }

    /// Waits briefly for the model to exit, and then kills it.
    pub(super) fn finish(&self) -> Option<ExitStatus> {
        self.0.finish_within(EXIT_TIMEOUT)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.finish();
    }
}
