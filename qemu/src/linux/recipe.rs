//! What a Linux guest boots: a distribution's kernel, or the user's own.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermit_perftest_launch::IpConfig;
use hermit_perftest_outputs::WrongUsage;

use super::assemble::{CONNECTX_MODULE, MODULES, VFIO_MODULES};

use super::{
    Archive, Files, NATIVE_PATH, Origin, RUN_APP_PATH, Tuning, modules_archive, release_of,
};
use crate::host::{self, libraries};
use crate::vm::Launch;

/// The most bytes of `--linux-append`. The kernel's limit is 2048, which includes our own options.
const MOST_APPENDED: usize = 1500;
/// The kernel options without which the guest cannot even report what else it lacks.
const BASIC_OPTIONS: &str = "CONFIG_SERIAL_8250_CONSOLE, CONFIG_BLK_DEV_INITRD, CONFIG_DEVTMPFS, \
    CONFIG_PROC_FS, CONFIG_SYSFS, CONFIG_BINFMT_ELF, CONFIG_BINFMT_SCRIPT, CONFIG_PCI and CONFIG_INET";

/// An emulator translates a program's code again for each address at which it is loaded. That cost
/// is not Linux's, so under TCG every process gets the same addresses.
pub(crate) const EMULATED: &str = "norandmaps";

/// The user's own guest, kernel, modules and kernel options.
#[derive(Default)]
pub struct OwnLinux {
    /// A file of `image --format linux-guest`, in place of this host's guest.
    pub guest: Option<PathBuf>,
    /// A bzImage in place of the guest's kernel.
    pub kernel: Option<PathBuf>,
    /// A folder with that kernel's modules; by default `/lib/modules/RELEASE`, if there is one.
    pub modules: Option<PathBuf>,
    /// More kernel options, which override ours.
    pub append: Option<String>,
    /// Decides our kernel options.
    pub tuning: Tuning,
}

/// Everything that a guest boots except our own files, so it also boots on a host that has no
/// cache.
#[derive(Clone)]
pub struct Recipe {
    pub(crate) kernel: Vec<u8>,
    pub(crate) initramfs: Vec<u8>,
    /// The end of the kernel's command line.
    pub(crate) append: String,
    pub(crate) tuning: Tuning,
    /// Whether it drives a ConnectX card, and not soft-RoCE.
    pub(crate) is_connectx: bool,
    /// Which Linux it is.
    pub(crate) origin: Origin,
    /// What to add to the message if it does not boot.
    pub(crate) advice: String,
}

impl Recipe {
    /// Reads the guest's files. With `connectx` the guest drives a ConnectX, and otherwise
    /// soft-RoCE.
    pub fn new(own: &OwnLinux, connectx: bool) -> Result<Self> {
        let append = own.append.clone().unwrap_or_default();
        ensure!(
            append.len() <= MOST_APPENDED && !append.contains(char::is_control),
            WrongUsage(format!("--linux-append takes one line of up to {MOST_APPENDED} bytes"))
        );
        let Files { mut origin, kernel, mut initramfs, connectx: mlx5 } = match &own.guest {
            Some(path) => Files::read(path).map_err(|error| {
                WrongUsage(format!("--linux-guest: cannot use {path:?}: {error}"))
            })?,
            None => super::files()?,
        };
        if let Some(path) = &own.guest {
            origin.source += &format!(", saved in {}", path.display());
        }
        if connectx {
            initramfs.extend(mlx5);
        }
        // `init` runs our programs on these where the guest's C library is too old for them.
        let mut own_libc = Archive::default();
        for (name, contents) in libraries::own()? {
            own_libc.add(format!("own-libc/{name}"), contents);
        }
        initramfs.extend(own_libc.pack()?);
        let mut recipe = Self {
            kernel,
            initramfs,
            advice: if append.is_empty() { "" } else { "\nCheck --linux-append." }.into(),
            append,
            tuning: own.tuning,
            is_connectx: connectx,
            origin,
        };
        if let Some(kernel) = &own.kernel {
            recipe.origin.kernel = recipe.replace_kernel(kernel, own.modules.as_deref())?;
        }
        Ok(recipe)
    }

    /// Returns what a report says of the new kernel.
    fn replace_kernel(&mut self, path: &Path, modules: Option<&Path>) -> Result<String> {
        ensure!(path.is_file(), WrongUsage(format!("--linux-kernel: {path:?} is not a file")));
        let kernel = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        let name = release_of(&kernel).ok_or_else(|| {
            WrongUsage(format!(
                "--linux-kernel: {path:?} is no x86 bzImage, such as /boot/vmlinuz-* or arch/x86/boot/bzImage"
            ))
        })?;
        let installed = Path::new("/lib/modules").join(name);
        let modules = modules.or(Some(installed.as_path()).filter(|folder| folder.is_dir()));
        // The guest's modules fit no other release, even where they would load.
        let source = if modules.is_some() || release_of(&self.kernel) != Some(name) {
            let names = Vec::from_iter(
                MODULES.into_iter().chain(self.is_connectx.then_some(CONNECTX_MODULE)),
            );
            // `init` loads these folders in the place of the guest's own.
            for (names, folder) in
                [(&names[..], "own-modules"), (&VFIO_MODULES, "own-modules-vfio")]
            {
                self.initramfs.extend(modules_archive(modules, names, folder).with_context(
                    || format!("cannot read the modules in {:?}", modules.unwrap_or(path)),
                )?);
            }
            modules.map_or("no modules".into(), |folder| {
                format!("the modules in {}", folder.display())
            })
        } else {
            "the guest's modules".into()
        };
        let description = format!("{name} from {} with {source}", path.display());
        self.advice += &format!(
            "\nThe kernel {name} was given {source}; --linux-modules names its own. \
             If it named no missing option, check that it has {BASIC_OPTIONS}."
        );
        self.kernel = kernel;
        Ok(description)
    }

    /// The conditions of a report. The first has what a reader must know, in one line.
    pub(crate) fn describe(&self) -> [(&'static str, String); 2] {
        let driver = if self.is_connectx { "mlx5_ib" } else { "rdma_rxe" };
        let Origin { source, kernel, perftest } = &self.origin;
        let tuning = self.tuning.name();
        let main = format!("kernel {kernel}, perftest {perftest} on {driver}; tuning {tuning}");
        let options = Some(self.tuning.kernel_options()).filter(|it| !it.is_empty());
        let options = options.map(|it| format!("; {it}")).unwrap_or_default();
        [
            ("Linux", format!("{main} {}", self.append).trim_end().into()),
            ("Linux guest", format!("{source}{options}; under TCG, {EMULATED}")),
        ]
    }

    /// Completes a QEMU command. `program` goes to [`NATIVE_PATH`], and
    /// `variables` are more kernel options, or `NAME=VALUE` for `init`.
    pub(crate) fn load(
        &self,
        launch: &mut Launch,
        program: &[u8],
        ip: &IpConfig,
        mtu: u16,
        variables: &str,
    ) -> Result<()> {
        launch.file("-kernel", &self.kernel)?;
        let mut own_files = Archive::default();
        own_files.add_folder("output");
        own_files.add("init", include_bytes!("init"));
        own_files.add(&RUN_APP_PATH[1..], include_bytes!("run-app"));
        own_files.add(&NATIVE_PATH[1..], program);
        launch.file("-initrd", &[&*self.initramfs, &own_files.pack()?].concat())?;
        // Passes the TSC rate: on a busy host Linux calibrates as badly as Hermit, skewing results.
        let command_line = format!(
            "console=ttyS0 quiet loglevel=1 panic=-1 {} {} tsc_early_khz={} DEVICE={} ADDRESS={}/{} MTU={mtu} GATEWAY={} {variables} {}",
            self.tuning.kernel_options(),
            self.tuning.variables(&self.append),
            host::tsc_khz(),
            if self.is_connectx { "mlx5_0" } else { "rxe0" },
            ip.address,
            ip.prefix_len,
            ip.gateway.map(|gateway| gateway.to_string()).unwrap_or_default(),
            self.append,
        );
        launch.command.args(["-append", &command_line]);
        Ok(())
    }
}
