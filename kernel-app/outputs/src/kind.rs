//! The kinds of file that the commands write, and how to recognise an old one.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use hermit_perftest_tools::mr_reg_pattern;
use serde::Deserialize;

/// What marks an ISO as ours.
pub const ISO_VOLUME_ID: &str = "HERMIT_PERFTEST";

/// The name in the gzip header of a saved Linux guest.
pub const LINUX_GUEST_FORMAT: &str = "hermit-perftest-linux-guest";
/// How the text files in a folder for network boot start.
pub const NETWORK_BOOT_START: &str =
    "# `hermit-perftest image` has written this file, and may replace it.\n";
/// How the JSON of `fabric` starts.
pub const FABRIC_START: &str = "{\"format\":\"hermit-perftest-fabric\"";
/// How our JUnit files start.
pub const JUNIT_START: &str =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"hermit-perftest\">";

/// Enough to hold an ISO's primary volume descriptor.
const HEAD_LEN: u64 = 0x8800;
const ISO_VOLUME_ID_OFFSET: usize = 0x8028;
const GZIP_NAME_OFFSET: usize = 10;
/// The magic numbers of pcap files with microsecond and with nanosecond timestamps.
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
const COMPARISON_FORMAT: &str = "hermit-perftest-comparison";
const HTML_START: &[u8] = b"<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">";
const SVG_START: &[u8] = b"<svg class=\"hermit-perftest\"";
const CSV_STARTS: [&[u8]; 2] = [b"test,size,quantity,", b"system,client,server,is_retest,"];

/// What an output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The JSON of `--out_json`: from our benchmarks, our tools or stock perftest.
    Result,
    /// The JSON of `compare --json` and `report --json`.
    Comparison,
    /// The JSON of `fabric`.
    Fabric,
    /// The page of `--html`.
    Html,
    /// A figure of `--svg`.
    Svg,
    /// The table of `--csv`.
    Csv,
    /// The file of `smoke --junit`.
    Junit,
    /// A Linux guest that `image` has saved.
    LinuxGuest,
    /// A packet capture.
    Pcap,
    /// A bootable image or a Linux executable.
    Elf,
    /// A bootable ISO.
    Iso,
    /// A script or a list of commands in a folder for network boot.
    NetworkBoot,
    /// The file of `--shared-file`, which `mr_reg` fills with its pattern.
    SharedMemory,
}

impl Kind {
    /// Whether the file at `path` is of this kind.
    pub(super) fn matches(self, path: &Path) -> io::Result<bool> {
        let mut file = File::open(path)?;
        let mut head = Vec::new();
        (&mut file).take(HEAD_LEN).read_to_end(&mut head)?;
        let whole = BufReader::new(head.as_slice().chain(file));
        let has_at = |offset, text: &str| {
            head.get(offset..).is_some_and(|rest: &[u8]| rest.starts_with(text.as_bytes()))
        };
        Ok(match self {
            Self::Result => {
                is_stock_json(&head)
                    || has_format(
                        whole,
                        &[hermit_perftest_bench::results::FORMAT, hermit_perftest_tools::FORMAT],
                    )
            }
            Self::Comparison => has_format(whole, &[COMPARISON_FORMAT]),
            Self::Html => head.starts_with(HTML_START),
            Self::Svg => head.starts_with(SVG_START),
            Self::Csv => CSV_STARTS.iter().any(|start| head.starts_with(start)),
            Self::Fabric => {
                has_at(0, FABRIC_START) || has_format(whole, &["hermit-perftest-fabric"])
            }
            Self::Pcap => PCAP_MAGICS.iter().any(|magic| head.starts_with(&magic.to_le_bytes())),
            Self::Elf => head.starts_with(b"\x7fELF"),
            Self::Iso => has_at(ISO_VOLUME_ID_OFFSET, ISO_VOLUME_ID),
            Self::Junit => has_at(0, JUNIT_START),
            Self::NetworkBoot => has_at(0, NETWORK_BOOT_START),
            Self::LinuxGuest => has_at(GZIP_NAME_OFFSET, LINUX_GUEST_FORMAT),
            Self::SharedMemory => holds_only_the_pattern(whole)?,
        })
    }
}

/// Whether this is a single JSON document whose field `format` is one of these.
fn has_format(contents: impl BufRead, formats: &[&str]) -> bool {
    #[derive(Deserialize)]
    struct Document {
        format: String,
    }
    serde_json::from_reader(contents).is_ok_and(|it: Document| formats.contains(&&*it.format))
}

/// A run that was interrupted leaves the pattern's complement, and the rest of the file is zeros.
fn holds_only_the_pattern(contents: impl BufRead) -> io::Result<bool> {
    for (offset, byte) in contents.bytes().enumerate() {
        if ![0, mr_reg_pattern(offset), !mr_reg_pattern(offset)].contains(&byte?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Recognises stock perftest's JSON by its start, because some versions omit the quotes and cannot
/// be parsed.
fn is_stock_json(head: &[u8]) -> bool {
    let significant = head.iter().filter(|&&byte| !byte.is_ascii_whitespace() && byte != b'"');
    let start = b"{test_info:";
    significant.take(start.len()).eq(start)
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Result => "a result of --out_json",
            Self::Comparison => "a comparison of --json",
            Self::Fabric => "a result of `fabric`",
            Self::Html => "a page of --html",
            Self::Svg => "a figure of --svg",
            Self::Csv => "a table of --csv",
            Self::Junit => "a report of --junit",
            Self::LinuxGuest => "a Linux guest of `image`",
            Self::Pcap => "a packet capture",
            Self::Elf => "an ELF file",
            Self::Iso => "an ISO of `image`",
            Self::NetworkBoot => "a file of `image --format pxe`",
            Self::SharedMemory => "the memory of an earlier mr_reg",
        })
    }
}
