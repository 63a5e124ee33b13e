//! What a Hermit guest boots: our image or a user's program, as an ELF file or an ISO.

mod app;
mod assemble;
pub mod c_library;
mod command_line;
mod grub;
pub mod iso;
pub mod list;
pub mod pxe;

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::endian::LittleEndian;

use hermit_perftest_outputs::WrongUsage;

pub use self::app::AppSource;
pub use self::assemble::load_address;
pub use self::command_line::prefix;
use crate::spec::Workload;

/// Our programs for Hermit, with their symbols.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hermit-program"));

/// The same as an ELF file for `qemu-system-x86_64 -kernel`.
pub static IMAGE: LazyLock<Vec<u8>> =
    LazyLock::new(|| assemble::image_of(PROGRAM).expect("it is a program for Hermit"));

/// The image that runs `workload`.
pub fn image_for(workload: &Workload) -> &[u8] {
    workload.app().map_or_else(|| &*IMAGE, |app| &app.image)
}

/// The program in that image, with its symbols.
pub fn program_for(workload: &Workload) -> &[u8] {
    workload.app().map_or(PROGRAM, |app| &app.hermit_program)
}

/// The ELF section that the loader reserves for the built-in command.
/// `ibv-hermit/hermit/loader/src/built_in.rs` reads it.
const SECTION: &str = ".built_in";

/// The most that the loader takes for the prefix and one command together.
const MAX_LINE: usize = 8192;

/// What is built into an image that boots without the launcher.
pub struct BuiltIn<'a> {
    /// What its prompt says about the program. It must not be empty.
    pub help: &'a str,
    /// What goes before every command: any `env=NAME=VALUE`, `--`, and the program's settings.
    pub prefix: &'a str,
    /// The command that it runs first, quoted as for a shell. Without one it starts at its prompt.
    pub command: &'a str,
    /// Or else a list of commands, one in each line.
    pub list: &'a str,
}

impl BuiltIn<'_> {
    /// Returns a copy of `image` with these texts built in.
    pub fn write_into(&self, image: &[u8]) -> Result<Vec<u8>> {
        let section = ElfBytes::<LittleEndian>::minimal_parse(image)?
            .section_header_by_name(SECTION)?
            .context("the image's loader takes no built-in command")?;
        let Self { help, prefix, command, list } = self;
        let texts = format!("{help}\0{prefix}\0{command}\0{list}\0");
        let limit = MAX_LINE.saturating_sub(prefix.len());
        ensure!(
            list.lines().chain([*command]).all(|line| line.len() <= limit),
            WrongUsage(format!("the built-in command is over the limit of {limit} bytes"))
        );
        ensure!(
            texts.len() as u64 <= section.sh_size,
            WrongUsage(
                "the commands and the settings are too long for the image; shorten the list".into()
            )
        );
        let mut image = image.to_vec();
        image[section.sh_offset as usize..][..texts.len()].copy_from_slice(texts.as_bytes());
        Ok(image)
    }
}
