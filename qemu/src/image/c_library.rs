//! The folder that `cc` builds with: Debian's musl and headers, our C files, and the runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use hermit_image_builder::{CLibrary, cache_dir};
use hermit_perftest_outputs::WrongUsage;
use walkdir::WalkDir;

use super::app::{builder_for, own_checkout};
use crate::host::process::output_of;
use crate::host::sysfs::names_in;
use crate::host::{apt, cache};
use crate::terminal::progress;

/// Names a folder of `image --format c-library`, for a host without apt.
const VARIABLE: &str = "HERMIT_PERFTEST_C_LIBRARY";
/// Where the package has one, from the launcher's folder.
const PACKAGED: &str = "../lib/hermit-perftest/c";
const PACKAGES: [&str; 6] = [
    "musl-dev",
    "linux-libc-dev",
    "libibverbs-dev",
    "librdmacm-dev",
    "libibumad-dev",
    "libpci-dev",
];
/// Each folder of their headers, and its place in ours.
const HEADERS: [(&str, &str); 7] = [
    ("x86_64-linux-musl", ""),
    ("linux", "linux"),
    ("asm-generic", "asm-generic"),
    ("x86_64-linux-gnu/asm", "asm"),
    ("infiniband", "infiniband"),
    ("rdma", "rdma"),
    ("x86_64-linux-gnu/pci", "pci"),
];
/// What these have is in libc.a or in the runtime, so each is an empty archive.
const LIBRARIES: [&str; 10] =
    ["dl", "ibumad", "ibverbs", "m", "pci", "pthread", "rdmacm", "resolv", "rt", "util"];
const RUNTIME: &str = "lib/runtime.o";

/// What makes gcc build for Hermit. With the last, a large frame cannot jump over a stack's guard page.
fn flags(folder: &Path) -> Vec<String> {
    let folder = folder.display();
    let places = [format!("--sysroot={folder}"), format!("-specs={folder}/gcc.specs")];
    places
        .into_iter()
        .chain(["-g", "-fPIE", "-fstack-clash-protection"].map(String::from))
        .collect()
}

fn gcc(folder: &Path) -> Command {
    let mut gcc = Command::new("gcc");
    gcc.args(flags(folder));
    gcc
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(target)?;
        // With the headers of the vendors' own verbs, `configure` would take them for present.
        } else if !entry.file_name().as_encoded_bytes().ends_with(b"dv.h") {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// The members of an archive that define a lacking function, or need such a member. `listing` is that
/// of `nm -AP`, and `lacking` the text of `lacking.txt`.
fn unusable_members<'a>(listing: &'a str, lacking: &str) -> BTreeSet<&'a str> {
    let patterns = Vec::from_iter(
        lacking.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace),
    );
    let is_lacking = |symbol: &str| {
        patterns
            .iter()
            .any(|it| it.strip_suffix('*').map_or(*it == symbol, |start| symbol.starts_with(start)))
    };
    let (mut definers, mut needs, mut unusable) =
        (BTreeMap::<_, Vec<_>>::new(), Vec::new(), BTreeSet::new());
    for line in listing.lines() {
        let Some((member, rest)) =
            line.split_once('[').and_then(|(_, rest)| rest.split_once("]: "))
        else {
            continue;
        };
        match rest.split(' ').collect::<Vec<_>>()[..] {
            // The runtime has its own.
            ["__clone", ..] => {}
            [symbol, "U", ..] => needs.push((member, symbol)),
            [symbol, "T" | "W" | "V" | "D" | "B" | "R", ..] => {
                definers.entry(symbol).or_default().push(member);
                unusable.extend(is_lacking(symbol).then_some(member));
            }
            _ => {}
        }
    }
    loop {
        let is_lost = |symbol| {
            definers.get(symbol).is_some_and(|all| all.iter().all(|it| unusable.contains(it)))
        };
        let more = Vec::from_iter(
            needs
                .iter()
                .filter(|(member, symbol)| !unusable.contains(member) && is_lost(symbol))
                .map(|it| it.0),
        );
        if more.is_empty() {
            return unusable;
        }
        unusable.extend(more);
    }
}

fn checkout() -> Result<&'static Path> {
    own_checkout().with_context(|| format!("there is no C library; install the .deb, or set {VARIABLE} to a folder of `image --format c-library`"))
}

/// Fills `folder` with all but the runtime. A program that is started on Linux has `launcher` boot it.
fn assemble(folder: &Path, launcher: &Path) -> Result<()> {
    let ours = checkout()?.join("ibv-hermit/libc");
    let debian = apt::unpacked("c", &["trixie"], &PACKAGES)
        .with_context(|| format!("the C library comes from Debian; on another host set {VARIABLE} to a folder of `image --format c-library`"))?;
    let (include, lib) = (folder.join("include"), folder.join("lib"));
    for (from, to) in HEADERS {
        copy_tree(&debian.join("usr/include").join(from), &include.join(to))?;
    }
    fs::rename(include.join("features.h"), include.join("musl-features.h"))?;
    copy_tree(&ours.join("include"), &include)?;
    copy_tree(&ours.join("../sys/include"), &include)?;
    fs::copy(ours.join("gcc.specs"), folder.join("gcc.specs"))?;
    fs::create_dir(folder.join("licenses"))?;
    for package in PACKAGES {
        fs::copy(
            debian.join("usr/share/doc").join(package).join("copyright"),
            folder.join("licenses").join(package),
        )?;
    }

    fs::create_dir(&lib)?;
    LIBRARIES
        .iter()
        .try_for_each(|name| fs::write(lib.join(format!("lib{name}.a")), "!<arch>\n"))?;
    fs::copy(debian.join("usr/lib/x86_64-linux-musl/libc.a"), lib.join("libc.a"))?;
    let run = |command: &mut Command| output_of(command.current_dir(&lib));
    let listing = String::from_utf8(run(Command::new("nm").args(["-AP", "libc.a"]))?)?;
    let unusable = unusable_members(&listing, &fs::read_to_string(ours.join("lacking.txt"))?);
    // Some names stand for two members.
    run(Command::new("ar").args(["d", "libc.a"]).args(&unusable).args(&unusable))?;
    fs::write(lib.join("launcher"), launcher.as_os_str().as_encoded_bytes())?;
    let sources = names_in(ours.join("c"));
    run(gcc(folder)
        .args(["-c", "-O2", "-Wall", "-Werror"])
        .args(sources.iter().map(|name| ours.join("c").join(name))))?;
    let objects = Vec::from_iter(
        sources.iter().filter_map(|name| Some(format!("{}.o", name.strip_suffix(".c")?))),
    );
    run(Command::new("ar").args(["r", "libc.a"]).args(&objects))?;
    objects
        .iter()
        .map(String::as_str)
        .chain(["launcher"])
        .try_for_each(|name| Ok(fs::remove_file(lib.join(name))?))
}

fn add_runtime(folder: &Path) -> Result<()> {
    let builder = builder_for(checkout()?)?;
    // Another `cc` may have built it while this one waited for the builder.
    if !folder.join(RUNTIME).exists() {
        let _progress = progress::step("Building the runtime of C programs (once)".into());
        let unfinished = folder.join("unfinished.o");
        builder.c_runtime(&unfinished)?;
        fs::rename(unfinished, folder.join(RUNTIME))?;
    }
    Ok(())
}

/// The user's folder or the package's. Otherwise one in the cache, which lasts as long as this build
/// of the launcher, and may lack its runtime.
fn folder() -> Result<PathBuf> {
    if let Some(named) = env::var_os(VARIABLE).map(PathBuf::from) {
        ensure!(
            named.join(RUNTIME).exists(),
            "{VARIABLE} names no folder of `image --format c-library`"
        );
        return Ok(named.canonicalize()?);
    }
    let launcher = env::current_exe()?;
    if let Ok(packaged) = launcher.with_file_name(PACKAGED).canonicalize() {
        return Ok(packaged);
    }
    let family =
        format!("library-{:08x}-", crc32fast::hash(launcher.as_os_str().as_encoded_bytes()));
    let build = crc32fast::hash(format!("{:?}", launcher.metadata()?.modified()?).as_bytes());
    cache::cached(&format!("{family}{build:08x}"), |_, folder| {
        let cache = cache_dir()?;
        names_in(&cache)
            .iter()
            .filter(|name| name.starts_with(&family))
            .for_each(|stale| _ = fs::remove_dir_all(cache.join(stale)));
        assemble(folder, &launcher)
    })
}

/// gcc, set up to compile and link for Hermit.
pub fn compiler() -> Result<Command> {
    let folder = folder()?;
    if !folder.join(RUNTIME).exists() {
        add_runtime(&folder)?;
    }
    Ok(gcc(&folder))
}

/// For a crate with C in it, which brings its own runtime.
pub(super) fn for_crate() -> Result<CLibrary> {
    let folder = folder()?;
    Ok(CLibrary { flags: flags(&folder), archive: folder.join("lib/libc.a") })
}

/// Writes a whole library, for any host that has the launcher on its PATH.
pub fn export(folder: &Path) -> Result<()> {
    ensure!(
        names_in(folder).is_empty() && !folder.is_file(),
        WrongUsage(format!("{folder:?} is not empty; name a new folder"))
    );
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {folder:?}"))?;
    let folder = folder.canonicalize()?;
    assemble(&folder, "hermit-perftest".as_ref()).and_then(|()| add_runtime(&folder))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_member_goes_with_the_last_definition_of_what_it_needs() {
        let listing = "libc.a[fork.lo]: fork T 0 1\nlibc.a[fork.lo]: hook T 0 1\n\
            libc.a[daemon.lo]: fork U\nlibc.a[daemon.lo]: daemon T 0 1\nlibc.a[user.lo]: daemon U\n\
            libc.a[dummy.lo]: hook W 0 1\nlibc.a[exit.lo]: hook U\nlibc.a[weak.lo]: fork w\n\
            libc.a[a.lo]: epoll_wait T 0 1\nlibc.a[b.lo]: forks T 0 1\n";
        let found = super::unusable_members(listing, "# forks\nfork epoll_*");
        assert_eq!(Vec::from_iter(found), ["a.lo", "daemon.lo", "fork.lo", "user.lo"]);
    }
}
