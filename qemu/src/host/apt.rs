//! Downloads and unpacks packages with apt. Nothing is installed, so it needs no root.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::cache::cached;
use super::process::output_of;
use crate::terminal::{progress, streams};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// Names a Debian mirror, for a host whose own sources have none.
const MIRROR_VARIABLE: &str = "HERMIT_PERFTEST_DEBIAN_MIRROR";

/// Fails unless this host has apt.
pub fn check_tools() -> Result<()> {
    for tool in ["apt-get", "apt-cache", "dpkg-deb"] {
        ensure!(which::which(tool).is_ok(), "this host has no {tool}");
    }
    Ok(())
}

/// A folder of the cache with these packages of Debian and all that they depend on, which are
/// downloaded on first use. They come from the last of `suites` where it has them.
pub fn unpacked(name: &str, suites: &[&str], packages: &[&str]) -> Result<PathBuf> {
    let preferred = suites.last().context("there is no suite")?;
    cached(&format!("{name}-{preferred}"), |work, tree| {
        check_tools()?;
        let _progress =
            progress::step(format!("Downloading {} of {preferred} (once)", packages.join(", ")));
        let apt = Apt::of_suites(work, suites)?;
        apt.download(&[&["--target-release", preferred], packages].concat())?;
        apt.extract(tree).map(drop)
    })
}

/// apt with the host's settings and keys but a state of its own, in which nothing is installed.
pub struct Apt {
    folder: PathBuf,
    /// apt's directory options, each with its path in `folder`.
    places: Vec<(&'static str, &'static str)>,
}

impl Apt {
    /// Sets up apt with the host's sources.
    fn new(work: &Path) -> Result<Self> {
        let folder = work.join("apt");
        fs::create_dir_all(folder.join("lists/partial"))?;
        fs::create_dir_all(folder.join("archives/partial"))?;
        fs::write(folder.join("status"), "")?;
        let places = vec![
            ("Dir::State=", ""),
            ("Dir::State::status=", "status"),
            ("Dir::Cache=", ""),
            ("Dir::Cache::archives=", "archives"),
        ];
        Ok(Self { folder, places })
    }

    /// Sets up apt with only these suites of a Debian mirror, and reads their lists.
    pub(crate) fn of_suites(work: &Path, suites: &[&str]) -> Result<Self> {
        Self::of_lists(work, "deb", "Packages", suites)
    }

    /// The same for a suite's source packages.
    pub fn of_sources(work: &Path, suite: &str) -> Result<Self> {
        Self::of_lists(work, "deb-src", "Sources", &[suite])
    }

    fn of_lists(work: &Path, kind: &str, list: &str, suites: &[&str]) -> Result<Self> {
        let mut apt = Self::new(work)?;
        let format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
        let targets =
            apt.run("apt-get", &["indextargets", "--no-release-info", "--format", format])?;
        let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let codename = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
        let setting = std::env::var(MIRROR_VARIABLE).ok();
        let mirrors = match &setting {
            Some(mirror) => vec![mirror.as_str()],
            None => debian_mirrors(&targets, codename.unwrap_or_default()),
        };
        ensure!(
            Path::new(KEYRING).exists(),
            "{KEYRING} is missing; install debian-archive-keyring"
        );

        fs::create_dir(apt.folder.join("none"))?;
        apt.places.extend([
            ("Dir::Etc::SourceList=", "sources.list"),
            ("Dir::Etc::SourceParts=", "none"),
        ]);
        // Another publisher's archive may be named after the release too. It fails the signature.
        let mut outcome = Err(anyhow!("apt's sources name no Debian mirror"));
        for mirror in mirrors {
            let source = |suite| {
                format!("{kind} [signed-by={KEYRING} target={list}] {mirror} {suite} main\n")
            };
            fs::write(
                apt.folder.join("sources.list"),
                suites.iter().map(source).collect::<String>(),
            )?;
            outcome = apt.run("apt-get", &["update", "--error-on=any"]);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map(|_| apt).with_context(|| {
            format!("cannot read Debian's {suites:?}; {MIRROR_VARIABLE} can name a mirror")
        })
    }

    /// Runs one of apt's programs, and returns what it printed.
    pub fn run(&self, tool: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(tool);
        for (setting, place) in &self.places {
            let mut option = OsString::from(setting);
            option.push(self.folder.join(place));
            command.arg("-o").arg(option);
        }
        command
            .args(["-o", "Debug::NoLocking=1"])
            .args(arguments)
            .current_dir(self.folder.join("archives"));
        Ok(String::from_utf8_lossy(&output_of(&mut command)?).into())
    }

    /// Downloads packages with all that they depend on.
    pub fn download(&self, arguments: &[&str]) -> Result<()> {
        let install = ["install", "--download-only", "--yes", "--no-install-recommends"];
        self.run("apt-get", &[&install, arguments].concat()).map(drop)
    }

    /// The packages that `package` depends on, with only the first of any alternatives.
    pub fn dependencies(&self, package: &str) -> Vec<String> {
        let listed =
            self.run("apt-cache", &["depends", "-o", "APT::Cache::ShowOnlyFirstOr=1", package]);
        let name = |line: &str| Some(line.split_once("Depends: ")?.1.into());
        listed.unwrap_or_default().lines().filter_map(name).collect()
    }

    /// Unpacks all that was downloaded into `tree`, and returns each name and version.
    pub fn extract(&self, tree: &Path) -> Result<Vec<(String, String)>> {
        let mut unpacked = Vec::new();
        for entry in fs::read_dir(self.folder.join("archives"))? {
            let package = entry?.path();
            let name = package.file_name().unwrap_or_default().to_string_lossy();
            if let [name, version, _] = name.split('_').collect::<Vec<_>>()[..] {
                output_of(Command::new("dpkg-deb").arg("--extract").args([&package, tree]))?;
                unpacked.push((name.into(), version.into()));
            }
        }
        Ok(unpacked)
    }
}

/// The archives among apt's `targets` that have the main part of the host's release.
fn debian_mirrors<'a>(targets: &'a str, codename: &str) -> Vec<&'a str> {
    let releases = [codename, "stable", "oldstable", "testing", "unstable", "sid"];
    let mut mirrors = Vec::new();
    for line in targets.lines() {
        if let [uri, release, "main"] = line.split(' ').collect::<Vec<_>>()[..]
            && releases.contains(&release)
            && !mirrors.contains(&uri)
        {
            mirrors.push(uri);
        }
    }
    mirrors
}

/// apt with the host's sources and their lists read.
pub fn updated(work: &Path) -> Result<Apt> {
    check_tools()?;
    let apt = Apt::new(work)?;
    let _progress = progress::step("Reading apt's package lists (once)".into());
    // One dead source among the host's need not be one that has our packages.
    if let Err(error) = apt.run("apt-get", &["update", "-o", "Acquire::Languages=none"]) {
        streams::eprint(format_args!("note: {error:#}"));
    }
    Ok(apt)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_archives_with_the_hosts_release_are_taken_for_its_mirror() {
        let targets = "http://a.example/security/ bookworm-security main\n\
            http://b.example/debian/ bookworm main\nhttp://b.example/debian/ bookworm main\n\
            http://b.example/debian/ bookworm-updates main\nhttp://c.example/ bookworm stable\n\
            http://d.example/ stable main\n";
        let mirrors = super::debian_mirrors(targets, "bookworm");
        assert_eq!(mirrors, ["http://b.example/debian/", "http://d.example/"]);
    }
}
