//! What a program's ELF file says of an address.

use std::borrow::Cow;

use addr2line::gimli::{self, EndianSlice};
use addr2line::{Context, demangle_auto};
use elf::ElfBytes;
use elf::abi::{PF_X, PT_LOAD, STT_FUNC};
use elf::endian::LittleEndian;

pub type Section<'a> = EndianSlice<'a, gimli::LittleEndian>;

pub struct Program<'a> {
    bytes: &'a [u8],
    elf: ElfBytes<'a, LittleEndian>,
    lines: Option<Context<Section<'a>>>,
}

impl<'a> Program<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut this = Self { bytes, elf: ElfBytes::minimal_parse(bytes).ok()?, lines: None };
        let dwarf = gimli::Dwarf::load(|id| Ok::<_, ()>(this.section(id.name()).1)).ok()?;
        this.lines = Context::from_dwarf(dwarf).ok();
        Some(this)
    }

    /// A section's address and its bytes. It is empty if it is missing or compressed.
    pub fn section(&self, name: &str) -> (u64, Section<'a>) {
        let found = self.elf.section_header_by_name(name).ok().flatten().and_then(|header| {
            let (bytes, None) = self.elf.section_data(&header).ok()? else { return None };
            Some((header.sh_addr, bytes))
        });
        let (address, bytes) = found.unwrap_or_default();
        (address, Section::new(bytes, gimli::LittleEndian))
    }

    /// The code that ends at an address, if that is in the code.
    pub fn code_before<const LEN: usize>(&self, address: u64) -> Option<[u8; LEN]> {
        let mut code =
            self.elf.segments()?.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_X != 0);
        let segment = code.find(|it| address.wrapping_sub(it.p_vaddr) <= it.p_filesz)?;
        let end = segment.p_offset.checked_add(address - segment.p_vaddr)?;
        self.bytes.get(..end as usize)?.last_chunk().copied()
    }

    /// The start and the name of the function around an address.
    pub fn function_at(&self, address: u64) -> Option<(u64, &'a str)> {
        let (symbols, names) = self.elf.symbol_table().ok()??;
        let mut functions = symbols.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC);
        let found =
            functions.find(|symbol| address.wrapping_sub(symbol.st_value) < symbol.st_size)?;
        Some((found.st_value, names.get(found.st_name as usize).ok()?))
    }

    pub fn entry(&self) -> u64 {
        self.elf.ehdr.e_entry
    }

    /// Where a Rust program's `CRATE::main` is. Its plain `main` is the compiler's, with no source.
    pub fn rust_main(&self) -> Option<u64> {
        let (symbols, names) = self.elf.symbol_table().ok()??;
        symbols.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC).find_map(|symbol| {
            let name = demangle_auto(names.get(symbol.st_name as usize).ok()?.into(), None);
            (name.split_once("::")?.1 == "main").then_some(symbol.st_value)
        })
    }

    /// The functions at an address, from the innermost inlined one, each with its file and line if known.
    pub fn frames_at(&self, address: u64) -> Vec<(String, Option<String>)> {
        let symbol = self.function_at(address).map(|(_, name)| demangle_auto(name.into(), None));
        let symbol = symbol.map_or(format!("{address:#x}"), Cow::into_owned);
        let mut found = Vec::new();
        let mut frames =
            self.lines.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let name = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
            let place = frame.location.and_then(|it| Some(format!("{}:{}", it.file?, it.line?)));
            found.push((name.unwrap_or(symbol.clone()), place));
        }
        // Of the outermost one the symbol has the whole path.
        let place = found.pop().and_then(|(_, place)| place);
        found.push((symbol, place));
        found
    }
}
