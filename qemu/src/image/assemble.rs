//! Joins the loader and a program into one ELF file. This takes no compiler and no linker.

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{PT_LOAD, PT_NOTE};
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;

static LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

const NOTE_OWNER: &[u8] = b"HERMIT\0";
const PAGE: usize = 4096;
const LARGE_PAGE: u64 = 2 << 20;
// The offsets of fields in an ELF header and in a program header.
const E_SHOFF: usize = 40;
const P_OFFSET: usize = 8;
const P_FILESZ: usize = 32;
const P_MEMSZ: usize = 40;

/// Each program header, with its offset in the file.
fn segments(file: &[u8]) -> Result<Vec<(usize, ProgramHeader)>> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(file)
        .ok()
        .context("it is no program; link one with `hermit-perftest cc`")?;
    let offsets = (elf.ehdr.e_phoff as usize..).step_by(usize::from(elf.ehdr.e_phentsize).max(1));
    Ok(offsets.zip(elf.segments().into_iter().flatten()).collect())
}

fn contents<'a>(file: &'a [u8], segment: &ProgramHeader) -> Result<&'a [u8]> {
    let rest = file.get(segment.p_offset as usize..);
    rest.and_then(|rest| rest.get(..segment.p_filesz as usize)).context("it is cut short")
}

fn set(file: &mut [u8], offset: usize, value: usize) {
    file[offset..][..8].copy_from_slice(&value.to_le_bytes());
}

/// The program without its symbols and its debug information, which stay on the host.
fn stripped(program: &[u8]) -> Result<Vec<u8>> {
    let (mut end, mut has_note, mut foreign_notes) = (0, false, Vec::new());
    for (place, segment) in segments(program)? {
        let bytes = contents(program, &segment)?;
        end = end.max(segment.p_offset as usize + bytes.len()).max(place + P_MEMSZ + 16);
        match (segment.p_type, bytes) {
            (PT_NOTE, notes) if notes.windows(NOTE_OWNER.len()).any(|it| it == NOTE_OWNER) => {
                has_note = true
            }
            (PT_NOTE, _) => foreign_notes.push(place),
            _ => {}
        }
    }
    ensure!(has_note, "it is not a program for Hermit; build it with `hermit-perftest cc`");
    let mut file = program[..end].to_vec();
    // The loader reads only the first segment of notes, and the section headers for the dynamic symbols.
    foreign_notes.into_iter().for_each(|place| file[place..][..4].fill(0));
    let header = ElfBytes::<LittleEndian>::minimal_parse(program)?.ehdr;
    let sections = &program[header.e_shoff as usize..]
        [..usize::from(header.e_shnum) * usize::from(header.e_shentsize)];
    file.resize(end.next_multiple_of(8), 0);
    set(&mut file, E_SHOFF, end.next_multiple_of(8));
    file.extend(sections);
    Ok(file)
}

/// The loader, with the program and its length in its last segment.
pub fn image_of(program: &[u8]) -> Result<Vec<u8>> {
    let program = stripped(program)?;
    let last = segments(LOADER)?.into_iter().rfind(|(_, segment)| segment.p_type == PT_LOAD);
    let (place, _) = last.context("the loader has no segment")?;
    let start = LOADER.len().next_multiple_of(PAGE);
    let mut image = LOADER.to_vec();
    image.resize(start, 0);
    image.extend(program.len().to_le_bytes().into_iter().chain(program));
    let len = image.len() - start;
    for (field, value) in [(P_OFFSET, start), (P_FILESZ, len), (P_MEMSZ, len)] {
        set(&mut image, place + field, value);
    }
    Ok(image)
}

/// The address at which an ELF file ends in memory.
pub fn end_in_memory(file: &[u8]) -> Result<u64> {
    let ends = segments(file)?
        .into_iter()
        .map(|(_, segment)| segment.p_vaddr.saturating_add(segment.p_memsz));
    Ok(ends.max().unwrap_or(0))
}

/// Where the loader puts the program in a guest of QEMU: in the first large page after the image.
pub fn load_address(image: &[u8]) -> Result<u64> {
    Ok(end_in_memory(image)?.next_multiple_of(LARGE_PAGE))
}
