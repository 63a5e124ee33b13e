//! Memory keys, and every access through one.

mod registration;
pub mod windows;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ibv_hermit::{Access, RemoteAddress, Sge};

use crate::firmware::objects::Kind;
use crate::hca::Hca;
use crate::host::write_in_order;
use crate::layout::{
    create_mkey_in, create_mkey_out, destroy_mkey_in, mkc, query_special_contexts_out,
};
use crate::refusal::Outcome;
use crate::rings::PageList;
use crate::{Memory, Unmapped};

const PHYSICAL: u32 = 0;
const PAGE_LIST: u32 = 1;
const KEY_LIST: u32 = 2;
const ANY_QP: u32 = 0xff_ffff;
/// The local key of a null region, which reads as zeros and drops what is written.
const DUMP_FILL_KEY: u32 = 0x700;

struct Key {
    variant: u8,
    pd: u32,
    free: bool,
    access: Access,
    start: u64,
    len: u64,
    /// The region's pages, or `None` if its addresses are bus addresses.
    pages: Option<PageList>,
    /// For a memory window, which leads to another key.
    window: Option<windows::Window>,
    /// For a key that UMR requests fill.
    translations: Option<registration::Translations>,
}

/// Why an access was not allowed.
pub type Denial = String;

/// The table of keys. The transport of each connection has a handle to it.
#[derive(Clone)]
pub struct Keys {
    table: Arc<Mutex<HashMap<u32, Key>>>,
    memory: Arc<dyn Memory>,
    has_dump_fill: bool,
}

impl Keys {
    pub fn new(memory: Arc<dyn Memory>, has_dump_fill: bool) -> Self {
        Self { table: Arc::default(), memory, has_dump_fill }
    }

    fn is_null(&self, key: u32, needed: Access) -> bool {
        self.has_dump_fill && key == DUMP_FILL_KEY && Access::LOCAL_WRITE.contains(needed)
    }

    fn table(&self) -> MutexGuard<'_, HashMap<u32, Key>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks an access, then lets `visit` use the key and the offset into its region.
    fn with_key(
        &self,
        (pd, place, len, needed): (u32, RemoteAddress, u64, Access),
        visit: impl FnOnce(&Key, u64) -> Result<(), Unmapped>,
    ) -> Result<(), Denial> {
        if len == 0 || self.is_null(place.key, needed) {
            return Ok(());
        }
        let table = self.table();
        let (mut key, mut offset) = find(&table, pd, place, len, needed)?;
        if let Some(window) = &key.window {
            let (target, local) = window.target(offset, needed)?;
            (key, offset) = find(&table, pd, target, len, local)?;
        }
        visit(key, offset).map_err(|_| {
            format!("key {:#x} leads outside memory at {:#x}", place.key, place.address)
        })
    }

    fn each_page(
        &self,
        access: (u32, RemoteAddress, u64, Access),
        mut visit: impl FnMut(u64, Range<usize>) -> Result<(), Unmapped>,
    ) -> Result<(), Denial> {
        let (_, _, len, _) = access;
        self.with_key(access, |key, offset| {
            let Some(pages) = &key.pages else { return visit(key.start + offset, 0..len as usize) };
            let mut done = 0;
            while done < len {
                let (address, room) = pages.locate(offset + done);
                let end = len.min(done + room);
                visit(address, done as usize..end as usize)?;
                done = end;
            }
            Ok(())
        })
    }

    pub fn check(&self, pd: u32, at: RemoteAddress, len: u64, need: Access) -> Result<(), Denial> {
        self.with_key((pd, at, len, need), |_, _| Ok(()))
    }

    pub fn read(
        &self,
        pd: u32,
        place: RemoteAddress,
        out: &mut [u8],
        needed: Access,
    ) -> Result<(), Denial> {
        if self.is_null(place.key, needed) {
            out.fill(0);
        }
        self.each_page((pd, place, out.len() as u64, needed), |address, part| {
            self.memory.read(address, &mut out[part])
        })
    }

    pub fn write(
        &self,
        pd: u32,
        place: RemoteAddress,
        bytes: &[u8],
        needed: Access,
    ) -> Result<(), Denial> {
        self.each_page((pd, place, bytes.len() as u64, needed), |address, part| {
            write_in_order(&*self.memory, address, &bytes[part])
        })
    }

    /// Copies out the part of a list that starts `offset` bytes into it.
    pub fn gather(&self, pd: u32, list: &[Sge], offset: u64, out: &mut [u8]) -> Result<(), Denial> {
        shares(list, offset, out.len())
            .try_for_each(|(place, part)| self.read(pd, place, &mut out[part], Access::empty()))
    }

    pub fn scatter(&self, pd: u32, list: &[Sge], offset: u64, bytes: &[u8]) -> Result<(), Denial> {
        shares(list, offset, bytes.len())
            .try_for_each(|(place, part)| self.write(pd, place, &bytes[part], Access::LOCAL_WRITE))
    }
}

/// The key that allows an access, and the offset into its region.
fn find(
    table: &HashMap<u32, Key>,
    pd: u32,
    place: RemoteAddress,
    len: u64,
    needed: Access,
) -> Result<(&Key, u64), Denial> {
    let RemoteAddress { address, key: number } = place;
    let found = table.get(&(number >> 8)).filter(|key| key.variant == number as u8);
    let key = found.ok_or_else(|| format!("there is no key {number:#x}"))?;
    let offset = address.wrapping_sub(key.start);
    let fault = if key.free {
        "is free".into()
    } else if key.pd != pd {
        format!("is of PD {:#x}, not {pd:#x}", key.pd)
    } else if !key.access.contains(needed) {
        format!("lacks {needed:?}")
    } else if offset > key.len || len > key.len - offset {
        format!("does not cover {len} bytes at {address:#x}")
    } else {
        return Ok((key, offset));
    };
    Err(format!("key {number:#x} {fault}"))
}

fn rights_in(context: &[u8]) -> Access {
    let rights = [
        (mkc::lw, Access::LOCAL_WRITE),
        (mkc::rw, Access::REMOTE_WRITE),
        (mkc::rr, Access::REMOTE_READ),
        (mkc::a, Access::REMOTE_ATOMIC),
    ];
    rights.into_iter().filter(|(field, _)| field.is_set(context)).map(|(_, right)| right).collect()
}

pub fn total_length(list: &[Sge]) -> u64 {
    list.iter().map(|sge| u64::from(sge.length)).sum()
}

/// Splits `len` bytes at `offset` of a scatter/gather list into each SGE's address and its range of
/// those bytes.
fn shares(
    list: &[Sge],
    offset: u64,
    len: usize,
) -> impl Iterator<Item = (RemoteAddress, Range<usize>)> {
    list.iter().scan(0, move |next: &mut u64, sge| {
        let start = std::mem::replace(next, *next + u64::from(sge.length));
        let within = |position: u64| position.saturating_sub(offset).min(len as u64) as usize;
        let place = RemoteAddress { address: sge.address, key: sge.key };
        Some((place.offset(offset.saturating_sub(start)), within(start)..within(*next)))
    })
}

impl Hca {
    pub fn create_mkey(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let context = create_mkey_in::memory_key_mkey_entry.of(input);
        let start = mkc::start_addr.get64(context);
        let len = mkc::len.get64(context);
        let free = mkc::free.is_set(context);
        let everything = mkc::length64.is_set(context);
        require!(mkc::qpn.get(context) == ANY_QP, BadParameter, "mkc.qpn must be 0xffffff");
        require!(free || mkc::lr.is_set(context), BadParameter, "mkc.lr must be set");
        let is_relaxed = mkc::relaxed_ordering_write.is_set(context)
            || mkc::relaxed_ordering_read.is_set(context);
        require!(
            !is_relaxed || self.config.is_cx6dx(),
            BadParameter,
            "the card has no relaxed ordering"
        );
        require!(start.checked_add(len).is_some(), BadParameter, "the region wraps around");
        let pages = match mkc::access_mode_1_0.get(context) {
            PHYSICAL => None,
            PAGE_LIST | KEY_LIST if free => None,
            PAGE_LIST => {
                require!(!everything, BadParameter, "mkc.length64 is only for physical addresses");
                Some(translations(input, start, len)?)
            }
            mode => return Err(refusal!(BadParameter, "access mode {mode} is not modelled")),
        };
        let (start, len) = if everything { (0, u64::MAX) } else { (start, len) };
        let key = Key {
            variant: mkc::mkey_7_0.get(context) as u8,
            pd: mkc::pd.get(context),
            access: rights_in(context),
            window: (mkc::access_mode_1_0.get(context) == KEY_LIST)
                .then(|| windows::Window::new(context)),
            translations: (free
                && mkc::umr_en.is_set(context)
                && mkc::access_mode_1_0.get(context) == PAGE_LIST)
                .then(|| registration::Translations::new(context)),
            free,
            start,
            len,
            pages,
        };
        let index = self.objects.create(Kind::Mkey, &[(Kind::Pd, key.pd)])?;
        self.keys.table().insert(index, key);
        create_mkey_out::mkey_index.set(output, index);
        Ok(())
    }

    pub fn query_special_keys(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
        require!(self.keys.has_dump_fill, BadOpcode, "the card has no special keys");
        query_special_contexts_out::dump_fill_mkey.set(output, DUMP_FILL_KEY);
        Ok(())
    }

    pub fn destroy_mkey(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let index = self.objects.destroy(Kind::Mkey, destroy_mkey_in::mkey_index.get(input))?;
        self.keys.table().remove(&index);
        Ok(())
    }
}

fn translations(input: &[u8], start: u64, len: u64) -> Outcome<PageList> {
    let context = create_mkey_in::memory_key_mkey_entry.of(input);
    let log_size = mkc::log_page_size.get(context);
    let list = create_mkey_in::klm_pas_mtt.of(input);
    let room = mkc::translations_octword_size.get(context) as usize;
    let given = create_mkey_in::translations_octword_actual_size.get(input) as usize;
    require!(log_size >= 12, BadParameter, "mkc.log_page_size is {log_size}, less than 12");
    require!(given <= room, BadParameter, "{given} octwords of pages do not fit in {room}");
    require!(
        given * 16 <= list.len(),
        BadInputLength,
        "the command ends before its {given} octwords of pages do"
    );
    page_list(&list[..given * 16], log_size, start, len)
}

fn page_list(entries: &[u8], log_size: u32, start: u64, len: u64) -> Outcome<PageList> {
    // The two lowest bits of an entry are its rights.
    let mut list = entries.to_vec();
    list.iter_mut().skip(7).step_by(8).for_each(|byte| *byte &= !3);
    PageList::new(&list, log_size, start % (1 << log_size), len)
}
