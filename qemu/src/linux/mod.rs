//! The Linux guest: Debian's kernel with rdma_rxe, and Debian's unmodified perftest.
//!
//! It boots slowly, so it stays up and takes one command after another over its serial line.

mod initramfs;
mod packages;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hermit_image_builder::cache_dir;
use hermit_perftest_launch::IpConfig;

pub use self::packages::check_tools;
use crate::machine::{Machine, Plug};
use crate::pair::Role;
use crate::vm::{Event, Sink, Vm};
use crate::workload::Workload;
use crate::{host, progress};

/// A boot takes 4 to 13 s under emulation, and several times that on a busy host.
pub const BOOT_PATIENCE: Duration = Duration::from_secs(180);

/// What spares Linux work that a unikernel does not do, and keeps it on the quickest clock.
pub const TUNING: &str = "mitigations=off tsc=reliable";

/// The image's programs, built for Linux.
pub static OWN_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/linux-program"));
/// Where the guest has them, or a user's program.
pub const NATIVE_PATH: &str = "/hermit-perftest-native";

const LEAST_MEMORY_MIB: u64 = 192;
const USUAL_MEMORY_MIB: u64 = 512;
/// Where `init` looks for the result file.
const RESULT_FILE: &str = "/tmp/result";

/// The folder of an assembled guest.
pub struct Files(PathBuf);

impl Files {
    /// Where it is or will be. A change of recipe changes the name.
    fn locate() -> Result<Self> {
        let mut recipe = DefaultHasher::new();
        (packages::WANTED, initramfs::PROGRAMS, initramfs::MODULES, initramfs::LAYOUT_VERSION)
            .hash(&mut recipe);
        Ok(Self(cache_dir()?.join(format!("linux-{:016x}", recipe.finish()))))
    }

    /// The assembled guest, if there is one.
    pub fn cached() -> Option<Self> {
        Self::locate().ok().filter(|files| files.0.exists())
    }

    /// The versions of the kernel and of perftest.
    pub fn versions(&self) -> String {
        fs::read_to_string(self.0.join("versions")).unwrap_or_default()
    }
}

/// The guest's files, which are assembled on first use.
pub fn files() -> Result<Files> {
    if let Some(files) = Files::cached() {
        return Ok(files);
    }
    check_tools()?;
    let (cache, files) = (cache_dir()?, Files::locate()?);
    fs::create_dir_all(&cache).with_context(|| {
        format!("cannot create {cache:?}; set XDG_CACHE_HOME to a writable folder")
    })?;
    let lock = File::create(cache.join("linux.lock"))?;
    lock.lock()?;
    if !files.0.exists() {
        let work = cache.join("linux-unfinished");
        _ = fs::remove_dir_all(&work);
        let (tree, guest) = (work.join("tree"), work.join("guest"));
        let versions = packages::unpack(&work, &tree)?;
        let _progress = progress::step("Assembling the Linux guest".into());
        fs::create_dir(&guest)?;
        initramfs::assemble(&tree, &guest)?;
        fs::write(guest.join("versions"), versions)?;
        fs::rename(guest, &files.0)?;
        fs::remove_dir_all(work)?;
    }
    Ok(files)
}

/// A running Linux guest.
pub struct LinuxGuest(Vm);

impl LinuxGuest {
    /// Starts the boot, which ends with [`Event::Ready`]. `heap_mib` is what the largest test takes
    /// on Hermit.
    pub fn boot(
        files: &Files,
        machine: &Machine,
        plug: Plug,
        ip: &IpConfig,
        heap_mib: u64,
        sink: Sink,
    ) -> Result<Self> {
        Self::boot_with(OWN_PROGRAM, files, machine, plug, ip, heap_mib, sink)
    }

    /// As [`boot`](Self::boot), with `program` at [`NATIVE_PATH`].
    pub fn boot_with(
        program: &[u8],
        files: &Files,
        machine: &Machine,
        plug: Plug,
        ip: &IpConfig,
        heap_mib: u64,
        sink: Sink,
    ) -> Result<Self> {
        // Stock perftest always has two buffers for each QP, and rxe's queues are larger than ours.
        let memory =
            machine.memory_for("Linux", LEAST_MEMORY_MIB, USUAL_MEMORY_MIB + 3 * heap_mib)?;
        let mut launch = machine.launch(memory, Some(plug));
        let base = fs::read(files.0.join("initramfs"))
            .with_context(|| format!("the Linux guest is damaged; delete {:?}", files.0))?;
        launch.file("-initrd", &initramfs::with_own_files(base, program)?)?;
        // Linux's own calibration is as unsure on a busy host as Hermit's, and scales its results.
        let command_line = format!(
            "console=ttyS0 quiet loglevel=1 panic=-1 {TUNING} tsc_early_khz={} ADDRESS={}/{} MTU={} GATEWAY={}",
            host::tsc_khz(),
            ip.address,
            ip.prefix_len,
            machine.ethernet_mtu,
            ip.gateway.map(|gateway| gateway.to_string()).unwrap_or_default(),
        );
        launch.command.arg("-kernel").arg(files.0.join("kernel")).args(["-append", &command_line]);
        // perftest writes straight to the terminal, or it would hold its lines back.
        Vm::start(launch, Event::Output, sink).map(Self)
    }

    /// Starts a shell script, which ends with [`Event::Finished`]. Only a server is watched for
    /// [`Event::Listening`], since the watching would disturb a measurement.
    pub fn start_script(&mut self, script: &str, role: Role) -> Result<()> {
        let order = if role == Role::Server { "serve" } else { "run" };
        self.0.type_line(&format!("{order} {}", BASE64_STANDARD.encode(script)))
    }

    /// Starts stock perftest.
    pub fn start(&mut self, workload: &Workload, role: Role) -> Result<()> {
        let mut words = workload.words.clone();
        if workload.json_file().is_some() {
            let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
            words.splice(
                end_of_flags..end_of_flags,
                ["--out_json".into(), format!("--out_json_file={RESULT_FILE}")],
            );
        }
        self.start_script(&format!("exec {}", shell_words::join(words)), role)
    }

    /// Starts our program, or the user's.
    pub fn start_native(
        &mut self,
        workload: &Workload,
        role: Role,
        conditions: &[(String, String)],
    ) -> Result<()> {
        if workload.app().is_some() {
            return self.start_script(&format!("exec {NATIVE_PATH} {workload}"), role);
        }
        let conditions = conditions
            .iter()
            .flat_map(|(name, value)| ["--condition".into(), format!("{name}={value}")]);
        let conditions = shell_words::join(conditions);
        // It says by itself when it listens, so it is not watched as a server is.
        self.start_script(
            &format!("exec {NATIVE_PATH} --records {conditions} {workload}"),
            Role::Client,
        )
    }

    /// Kills what was started last.
    pub fn interrupt(&mut self) -> Result<()> {
        self.0.type_line("stop")
    }
}

impl From<LinuxGuest> for Vm {
    fn from(guest: LinuxGuest) -> Self {
        guest.0
    }
}
