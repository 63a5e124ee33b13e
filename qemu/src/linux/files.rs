//! An assembled guest, and the one file that holds it: a cpio archive in gzip, whose checksum finds
//! damage.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::bufread::GzDecoder;
use flate2::{Compression, GzBuilder};
use hermit_perftest_outputs::LINUX_GUEST_FORMAT;
use serde::{Deserialize, Serialize};

use super::Archive;

const VERSION: u32 = 1;
/// A distribution's guest takes 30 to 80 MiB.
const MAX_MIB: u64 = 1024;

/// Which Linux a guest is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The distribution, and how its files were found.
    pub source: String,
    /// The kernel's release.
    pub kernel: String,
    /// perftest's version.
    pub perftest: String,
}

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    version: u32,
    origin: T,
}

/// A distribution's part of the guest. Our own files join it at each boot, so it stays valid when
/// they change.
pub struct Files {
    /// Which Linux it is.
    pub origin: Origin,
    /// A bzImage.
    pub kernel: Vec<u8>,
    /// A cpio archive without an `init`. `/modules` has the kernel's modules, named in the order in
    /// which they load.
    pub initramfs: Vec<u8>,
    /// An archive that adds mlx5's modules and its verbs provider.
    pub connectx: Vec<u8>,
}

impl Origin {
    /// For a report.
    pub fn describe(&self) -> String {
        format!("{}: kernel {}, perftest {}", self.source, self.kernel, self.perftest)
    }
}

impl Files {
    /// The contents of its file.
    pub fn pack(&self, compression: Compression) -> Result<Vec<u8>> {
        let mut archive = Archive::default();
        let manifest = Manifest { version: VERSION, origin: &self.origin };
        archive.add("manifest.json", serde_json::to_vec(&manifest)?);
        archive.add("kernel", &*self.kernel);
        archive.add("initramfs", &*self.initramfs);
        archive.add("connectx", &*self.connectx);
        let mut file = GzBuilder::new().filename(LINUX_GUEST_FORMAT).write(Vec::new(), compression);
        file.write_all(&archive.pack()?)?;
        Ok(file.finish()?)
    }

    /// Reads its file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = GzDecoder::new(BufReader::new(File::open(path)?));
        ensure!(
            file.header().and_then(|header| header.filename())
                == Some(LINUX_GUEST_FORMAT.as_bytes()),
            "it was not written by `image --format linux-guest`"
        );
        let damaged = "it is damaged or cut short";
        let mut bytes = Vec::new();
        let len = file.take(MAX_MIB << 20).read_to_end(&mut bytes).context(damaged)?;
        ensure!((len as u64) < MAX_MIB << 20, "it unpacks to over {MAX_MIB} MiB");
        let mut archive = Archive::unpack(&bytes).context(damaged)?;
        let mut part = |name| archive.take(name).context(damaged);
        let Manifest { version, origin } = serde_json::from_slice(&part("manifest.json")?)?;
        ensure!(
            version == VERSION,
            "it has version {version} of the format; upgrade hermit-perftest"
        );
        Ok(Self {
            origin: serde_json::from_value(origin)?,
            kernel: part("kernel")?,
            initramfs: part("initramfs")?,
            connectx: part("connectx")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Files> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Files::read(file.path())
    }

    #[test]
    fn a_file_of_version_1_opens_and_any_damage_is_found() {
        let stored = include_bytes!("version-1.guest");
        let files = read(stored).unwrap();
        assert_eq!(files.origin.describe(), "Some Linux: kernel 6.1.0, perftest 4.5");
        assert_eq!([&files.kernel, &files.initramfs, &files.connectx], [b"one", b"two", b"six"]);

        let packed = files.pack(Compression::none()).unwrap();
        assert_eq!(read(&packed).unwrap().connectx, b"six");
        let problem = |bytes: &[u8]| read(bytes).err().unwrap().to_string();
        for len in [50, packed.len() / 2, packed.len() - 1] {
            assert_eq!(problem(&packed[..len]), "it is damaged or cut short");
            let mut changed = packed.clone();
            changed[len] ^= 1;
            assert_eq!(problem(&changed), "it is damaged or cut short");
        }
        assert!(problem(b"\x7fELF").contains("not written by"));
    }
}
