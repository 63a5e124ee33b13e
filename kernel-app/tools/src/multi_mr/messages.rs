//! What the two sides tell each other. Numbers are big-endian, and the peer's are untrusted.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use ibv_hermit::RemoteAddress;
use serde::Serialize;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Options;
use crate::connection::{Address, WireAddress};
use crate::control::Control;
use crate::failure::Result;

const PROTOCOL_VERSION: u16 = 1;
const MAX_PROBLEM_LEN: usize = 512;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Terms {
    count: U32,
    size: U32,
    verify: u8,
    address: WireAddress,
}

#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Key {
    address: U64,
    key: U32,
}

/// The problem's text follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct FindingsHead {
    remote_writes: U32,
    damaged_regions: U32,
    gave_up: u8,
    problem_len: U16,
}

/// Checks that both sides want the same, and returns the peer's queue pair.
pub fn agree(control: &Control<'_>, options: &Options, own: &Address) -> Result<Address> {
    control.greet(PROTOCOL_VERSION)?;
    let ours = Terms {
        count: options.count.into(),
        size: options.size.into(),
        verify: options.verify.into(),
        address: own.into(),
    };
    let theirs = control.swap("the exchange of settings", ours)?;
    let flags =
        |count, size, verify| format!("-c {count} -S {size}{}", if verify { " -v" } else { "" });
    control.check_flags(
        &flags(options.count, options.size, options.verify),
        &flags(theirs.count.get(), theirs.size.get(), theirs.verify != 0),
    )?;
    theirs.address.check(control.peer)
}

/// Returns the peer's regions, which must not overlap.
pub fn swap_keys(
    control: &Control<'_>,
    own: impl Iterator<Item = RemoteAddress>,
    size: u32,
) -> Result<Vec<RemoteAddress>> {
    let ours: Vec<_> =
        own.map(|place| Key { address: place.address.into(), key: place.key.into() }).collect();
    let mut theirs = ours.clone();
    control.exchange("the exchange of keys", ours.as_bytes(), theirs.as_mut_bytes())?;

    let mut starts: Vec<_> = theirs.iter().map(|key| key.address.get()).collect();
    starts.sort_unstable();
    if let Some([start, _]) = starts.array_windows().find(|[one, next]| next - one < size.into()) {
        return Err(
            format!("the regions of the peer {} overlap at {start:#x}", control.peer).into()
        );
    }
    Ok(theirs
        .iter()
        .map(|key| RemoteAddress { address: key.address.get(), key: key.key.get() })
        .collect())
}

/// What one side has seen in its own regions.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    pub remote_writes: u32,
    /// Always 0 without `-v`.
    pub damaged_regions: u32,
    /// Whether it ended before the last region.
    pub gave_up: bool,
    /// Why it gave up, or else the first damage.
    pub problem: Option<String>,
}

impl Findings {
    const STEP: &str = "the exchange of findings";

    pub fn send(&self, control: &Control<'_>) -> Result<()> {
        let problem = self.problem.as_deref().unwrap_or_default().as_bytes();
        let problem = &problem[..problem.len().min(MAX_PROBLEM_LEN)];
        let head = FindingsHead {
            remote_writes: self.remote_writes.into(),
            damaged_regions: self.damaged_regions.into(),
            gave_up: self.gave_up.into(),
            problem_len: (problem.len() as u16).into(),
        };
        control.write(Self::STEP, &[head.as_bytes(), problem].concat())
    }

    pub fn receive(control: &Control<'_>) -> Result<Self> {
        let mut head = FindingsHead::new_zeroed();
        control.read(Self::STEP, head.as_mut_bytes())?;
        let mut problem = vec![0; usize::from(head.problem_len.get()).min(MAX_PROBLEM_LEN)];
        control.read(Self::STEP, &mut problem)?;
        // Replaces unprintable bytes, because the text goes to a terminal.
        let printable = |&byte: &u8| if (b' '..=b'~').contains(&byte) { byte.into() } else { '?' };
        Ok(Self {
            remote_writes: head.remote_writes.get(),
            damaged_regions: head.damaged_regions.get(),
            gave_up: head.gave_up != 0,
            problem: (!problem.is_empty()).then(|| problem.iter().map(printable).collect()),
        })
    }
}
