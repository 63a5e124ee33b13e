//! Finds programs, libraries and kernel modules by their bare names, since distributions and their
//! releases keep them in different places.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use walkdir::WalkDir;

use super::Archive;
use super::assemble::OPTIONAL_MODULES;

/// The guest's one folder of libraries.
pub const LIBRARIES: &str = "usr/lib";
pub const PROGRAMS: &str = "usr/bin";

/// Files by name. A later one replaces an earlier one of the same name.
#[derive(Default)]
pub struct Index(BTreeMap<String, PathBuf>);

/// Modules have either sign in their names.
fn key(name: &str) -> String {
    name.replace('-', "_")
}

impl Index {
    pub fn add_file(&mut self, path: PathBuf) {
        self.0.insert(key(&path.file_name().unwrap_or_default().to_string_lossy()), path);
    }

    /// Adds all files below `folder`.
    pub fn add_tree(&mut self, folder: &Path) -> Result<()> {
        let is_wanted =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || entry.file_name() != "share";
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_wanted) {
            let entry = entry?;
            // An absolute link leads out of a package, so a file of that name is better.
            let leaves = fs::read_link(entry.path()).is_ok_and(|target| target.is_absolute());
            let is_known = self.has(&entry.file_name().to_string_lossy());
            if !(entry.file_type().is_dir() || leaves && is_known) {
                self.add_file(entry.into_path());
            }
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(&key(name))
    }

    pub fn starting_with(&self, prefix: &str) -> Option<&Path> {
        let prefix = key(prefix);
        let (name, path) = self.0.range(prefix.clone()..).next()?;
        name.starts_with(&prefix).then_some(path)
    }

    /// Puts a program or a library into `folder`, and adds all that it needs to start.
    pub fn copy(&self, name: &str, folder: &str, archive: &mut Archive) -> Result<()> {
        let place = format!("{folder}/{name}");
        if archive.has(&place) {
            return Ok(());
        }
        let path = self.0.get(&key(name)).with_context(|| format!("there is no {name}"))?;
        let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        archive.add(place, &*bytes);
        if let Some(interpreter) = interpreter_of(&bytes) {
            return self.copy(interpreter, PROGRAMS, archive);
        }
        let contents = ElfBytes::<LittleEndian>::minimal_parse(&bytes)?.find_common_data()?;
        let (Some(dynamic), Some(names)) = (contents.dynamic, contents.dynsyms_strs) else {
            return Ok(());
        };
        for needed in dynamic.iter().filter(|entry| entry.d_tag == elf::abi::DT_NEEDED) {
            self.copy(names.get(needed.d_val() as usize)?, LIBRARIES, archive)?;
        }
        Ok(())
    }

    /// Puts a kernel module and those that it depends on into `folder`, numbered in the order in
    /// which they must be loaded. One that is not found is taken to be built in.
    pub fn copy_module(
        &self,
        module: &str,
        folder: &str,
        archive: &mut Archive,
        loaded: &mut Vec<String>,
    ) -> Result<()> {
        let module = key(module);
        let (Some(path), false) =
            (self.starting_with(&format!("{module}.ko")), loaded.contains(&module))
        else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        niffler::from_path(path)?.0.read_to_end(&mut bytes)?;
        let object = ElfBytes::<LittleEndian>::minimal_parse(&bytes)?;
        let section = object
            .section_header_by_name(".modinfo")?
            .context("a kernel module has no .modinfo")?;
        let information = String::from_utf8_lossy(object.section_data(&section)?.0).into_owned();
        let dependencies = information
            .split('\0')
            .filter_map(|entry| entry.strip_prefix("depends="))
            .flat_map(|list| list.split(','));
        for dependency in dependencies.filter(|name| !name.is_empty()) {
            self.copy_module(dependency, folder, archive, loaded)?;
        }
        archive.add(format!("{folder}/{:02}-{module}.ko", loaded.len()), bytes);
        loaded.push(module);
        Ok(())
    }

    /// Adds each of [`OPTIONAL_MODULES`] beside `folder`, with what it needs besides those `loaded`.
    pub fn copy_optional_modules(
        &self,
        folder: &str,
        archive: &mut Archive,
        loaded: &[String],
    ) -> Result<()> {
        OPTIONAL_MODULES.into_iter().try_for_each(|module| {
            let own = format!("{folder}-{module}");
            archive.add_folder(&own);
            self.copy_module(module, &own, archive, &mut loaded.to_vec())
        })
    }
}

/// The name of the program that runs this script. In RHEL's `coreutils-single` each tool is one.
pub fn interpreter_of(contents: &[u8]) -> Option<&str> {
    let path =
        contents.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    str::from_utf8(path).ok()?.rsplit('/').next()
}

/// An archive with these modules from below `tree`, in `folder` and in the order in which they load.
/// The optional ones come with Linux's RDMA stack.
pub fn modules_archive(tree: Option<&Path>, modules: &[&str], folder: &str) -> Result<Vec<u8>> {
    let mut index = Index::default();
    let mut archive = Archive::default();
    let mut loaded = Vec::new();
    tree.map(|tree| index.add_tree(tree)).transpose()?;
    archive.add_folder(folder);
    for module in modules {
        index.copy_module(module, folder, &mut archive, &mut loaded)?;
    }
    if modules.contains(&"rdma_rxe") {
        index.copy_optional_modules(folder, &mut archive, &loaded)?;
    }
    archive.pack()
}
