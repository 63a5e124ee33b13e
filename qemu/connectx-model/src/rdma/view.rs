//! Memory as the transport of one connection sees it.
//!
//! The peer's requests name the driver's keys. Each local buffer is given to the transport as one
//! range, with a number of ours for a key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ibv_hermit::{Access, RemoteAddress, Sge};
use ibv_hermit_roce::{Denied, ForeignMemory};

use super::masked::MaskedAtomic;
use crate::keys::{Denial, Keys};

/// A key through which one model sends the other what RoCE has no header for, just before the
/// request that needs it. No memory key has this index.
pub const SIDE_CHANNEL: RemoteAddress = RemoteAddress { address: 0, key: 0xffff_ff4d };

/// A message on the side channel.
pub enum Prelude {
    DcKey(u64),
    /// A masked atomic, which the following fetch-and-add to the side channel carries out.
    Masked(MaskedAtomic),
}

impl Prelude {
    pub const MAX_LEN: u32 = 64;

    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::DcKey(key) => key.to_be_bytes().into(),
            Self::Masked(atomic) => atomic.to_bytes(),
        }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        match bytes.try_into() {
            Ok(key) => Some(Self::DcKey(u64::from_be_bytes(key))),
            Err(_) => MaskedAtomic::parse(bytes).map(Self::Masked),
        }
    }
}

pub enum Buffer {
    List {
        pd: u32,
        list: Vec<Sge>,
    },
    Inline(Vec<u8>),
    /// A message that goes into its CQE.
    ForCqe(Vec<u8>),
    /// The transport stores 8 bytes in the host's order, whatever the driver is to get.
    AtomicResult {
        pd: u32,
        place: Sge,
        big_endian: bool,
    },
}

/// What a peer may do through a QP.
#[derive(Clone, Copy, Default)]
pub struct Rights {
    pub access: Access,
    pub masked_atomics: bool,
    /// Its number, to which a window may be tied.
    pub qp: u32,
}

pub struct State {
    keys: Keys,
    pub rights: Rights,
    pub buffers: HashMap<u32, Buffer>,
    /// The DC key that the initiator has yet to present.
    pub awaited_key: Option<u64>,
    masked: Option<MaskedAtomic>,
    /// Why the last access failed.
    pub denial: Option<Denial>,
}

#[derive(Clone)]
pub struct View(Arc<Mutex<State>>);

impl View {
    pub fn new(keys: Keys, rights: Rights) -> Self {
        let (buffers, awaited_key, masked, denial) = Default::default();
        Self(Arc::new(Mutex::new(State { keys, rights, buffers, awaited_key, masked, denial })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn attempt(&self, access: impl FnOnce(&mut State) -> Result<(), Denial>) -> Result<(), Denied> {
        let mut state = self.state();
        access(&mut state).map_err(|denial| {
            state.denial = Some(denial);
            Denied
        })
    }
}

fn is_remote(needed: Access) -> bool {
    !Access::LOCAL_WRITE.contains(needed)
}

impl State {
    fn allow(&self, needed: Access) -> Result<&Keys, Denial> {
        match self.rights.access.contains(needed) {
            true => Ok(&self.keys),
            false => Err(format!("the QP lacks {needed:?}")),
        }
    }

    fn allow_at(&self, place: RemoteAddress, needed: Access) -> Result<&Keys, Denial> {
        self.keys.check_owner(place.key, self.rights.qp).and(self.allow(needed))
    }

    fn buffer(&self, place: RemoteAddress) -> Result<&Buffer, Denial> {
        self.buffers.get(&place.key).ok_or_else(|| "the request has ended".into())
    }

    fn check_list(&self, pd: u32, list: &[Sge], needed: Access) -> Result<(), Denial> {
        list.iter().try_for_each(|&Sge { address, length, key }| {
            self.keys.check(pd, RemoteAddress { address, key }, length.into(), needed)
        })
    }

    fn take_prelude(&mut self, bytes: &[u8]) -> Result<(), Denial> {
        match Prelude::parse(bytes) {
            Some(Prelude::DcKey(key)) if self.awaited_key == Some(key) => self.awaited_key = None,
            Some(Prelude::DcKey(key)) => return Err(format!("the DC key is not {key:#x}")),
            Some(Prelude::Masked(atomic)) => self.masked = Some(atomic),
            None => return Err(format!("there is no key {:#x}", SIDE_CHANNEL.key)),
        }
        Ok(())
    }

    fn run_masked(&mut self, pd: u32) -> Result<u64, Denial> {
        let atomic = self.masked.take().ok_or("no masked atomic was announced")?;
        if !self.rights.masked_atomics {
            return Err("the QP's atomic_mode allows no masked atomics".into());
        }
        atomic.run(self.allow(Access::REMOTE_ATOMIC)?, pd)
    }
}

impl ForeignMemory for View {
    fn invalidate(&self, pd: u32, key: u32) -> Result<(), Denied> {
        self.attempt(|state| state.keys.invalidate_for_peer(pd, key))
    }

    fn check(&self, pd: u32, place: RemoteAddress, len: u32, needed: Access) -> Result<(), Denied> {
        self.attempt(|state| match is_remote(needed) {
            true if (place, needed) == (SIDE_CHANNEL, Access::REMOTE_WRITE) => Ok(()),
            true => state.allow_at(place, needed)?.check(pd, place, len.into(), needed),
            false => match state.buffer(place)? {
                Buffer::List { pd, list } => state.check_list(*pd, list, needed),
                Buffer::AtomicResult { pd, place, .. } => state.check_list(*pd, &[*place], needed),
                Buffer::Inline(_) | Buffer::ForCqe(_) => Ok(()),
            },
        })
    }

    fn read(
        &self,
        pd: u32,
        at: RemoteAddress,
        out: &mut [u8],
        needed: Access,
    ) -> Result<(), Denied> {
        self.attempt(|state| match is_remote(needed) {
            true if (at, needed) == (SIDE_CHANNEL, Access::REMOTE_ATOMIC) => {
                state.run_masked(pd).map(|earlier| out.copy_from_slice(&earlier.to_ne_bytes()))
            }
            true => state.allow_at(at, needed)?.read(pd, at, out, needed),
            false => match state.buffer(at)? {
                Buffer::List { pd, list } => state.keys.gather(*pd, list, at.address, out),
                Buffer::Inline(bytes) => {
                    out.copy_from_slice(&bytes[at.address as usize..][..out.len()]);
                    Ok(())
                }
                Buffer::AtomicResult { .. } | Buffer::ForCqe(_) => Err("it has no payload".into()),
            },
        })
    }

    fn write(
        &self,
        pd: u32,
        at: RemoteAddress,
        bytes: &[u8],
        needed: Access,
    ) -> Result<(), Denied> {
        self.attempt(|state| match is_remote(needed) {
            true if (at, needed) == (SIDE_CHANNEL, Access::REMOTE_ATOMIC) => Ok(()),
            true if at == SIDE_CHANNEL => state.take_prelude(bytes),
            true => state.allow_at(at, needed)?.write(pd, at, bytes, needed),
            false => match state.buffer(at)? {
                Buffer::List { pd, list } => state.keys.scatter(*pd, list, at.address, bytes),
                &Buffer::AtomicResult { pd, place, big_endian } => {
                    let mut value = bytes[..place.length as usize].to_vec();
                    if big_endian {
                        value.reverse();
                    }
                    state.keys.scatter(pd, &[place], 0, &value)
                }
                Buffer::Inline(_) => Err("inline data cannot be written".into()),
                Buffer::ForCqe(_) => {
                    state.buffers.insert(at.key, Buffer::ForCqe(bytes.into()));
                    Ok(())
                }
            },
        })
    }
}
