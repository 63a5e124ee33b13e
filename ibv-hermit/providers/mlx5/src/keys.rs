//! Memory keys, each with its list of pages.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ptr::NonNull;

use ibv_hermit::provider::memory;
use ibv_hermit::{Access, Error, Result, Sge, WindowType};
use ibv_hermit_hal::Platform;
use ibv_hermit_hal::dma::PageList;
use spin::mutex::SpinMutex;

use crate::Bus;
use crate::firmware::{Command, Kind};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, mkc};
use crate::layout::messages::{create_mkey_in, query_special_contexts_out};
use crate::layout::{Bits, address_list, op};

/// 2 MiB, the largest page that Linux gives a card as a rule.
const MAX_LOG_PAGE: u32 = 21;
const BY_PAGE_LIST: u8 = 1;
const BY_KEY_LIST: u8 = 2;
pub const ANY_QP: u32 = 0xff_ffff;
/// The room in a window for the key of its region. It must be a multiple of 4.
pub const WINDOW_OCTWORDS: u16 = 4;

/// A region as the driver itself reaches it.
pub struct Region {
    key: u32,
    pd: u32,
    iova: u64,
    is_writable: bool,
    takes_windows: bool,
    /// `None` once it is deregistered. The lock is held during each access.
    memory: SpinMutex<Option<NonNull<[u8]>>>,
}

// SAFETY: registered memory belongs to no thread, and `memory`'s functions allow races.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Checks the first `len` bytes of a range as the card would, and gives `act` their address.
    #[inline]
    fn access(
        &self,
        platform: &impl Platform,
        (pd, range): (u32, &Sge),
        len: usize,
        act: impl FnOnce(*mut u8),
    ) -> Option<()> {
        let guard = platform.lock(&self.memory);
        let memory = guard.filter(|_| (self.key, self.pd) == (range.key, pd))?;
        let offset = usize::try_from(range.address.checked_sub(self.iova)?).ok()?;
        (offset.checked_add(len)? <= memory.len())
            .then(|| act(memory.cast::<u8>().as_ptr().wrapping_add(offset)))
    }

    /// Copies bytes to the start of a range. Returns false if this region does not allow it.
    #[inline]
    pub fn write(&self, platform: &impl Platform, place: (u32, &Sge), bytes: &[u8]) -> bool {
        // SAFETY: `access` has checked the range, and keeps it registered.
        let copy = |start| unsafe { memory::copy(bytes.as_ptr(), start, bytes.len()) };
        self.is_writable && self.access(platform, place, bytes.len(), copy).is_some()
    }
}

/// The memory regions by key. The driver reads through them if the card needs the start of each
/// Ethernet frame inline, and writes a message that has come in a CQE.
#[derive(Default)]
pub struct Regions {
    by_key: BTreeMap<u32, Arc<Region>>,
    /// The newest key's low byte. It varies, so a stale key is unlikely to match a new region that
    /// reuses its index.
    variant: u8,
}

impl<B: Bus> Hca<B> {
    pub fn region(&self, key: u32) -> Option<Arc<Region>> {
        self.lock(&self.regions).by_key.get(&key).cloned()
    }

    /// Copies the first bytes of a range.
    pub fn read_region(&self, pd: u32, range: &Sge, out: &mut [u8]) -> Result<()> {
        let len = out.len();
        // SAFETY: `access` has checked the range, and keeps it registered.
        let copy = |start: *mut u8| unsafe { memory::copy(start, out.as_mut_ptr(), len) };
        let region = self.region(range.key);
        let done = region.and_then(|region| region.access(&self.platform, (pd, range), len, copy));
        done.ok_or(Error::Invalid("the frame lies outside its memory region"))
    }

    pub fn null_key(&self) -> Result<u32> {
        self.require(cmd_hca_cap::dump_fill_mkey, "null regions")?;
        let query = || self.firmware().execute(Command::new(op::QUERY_SPECIAL_CONTEXTS));
        let key = || query().map(|keys| keys.get(query_special_contexts_out::dump_fill_mkey));
        self.null_key.try_call_once(key).copied()
    }

    /// Registers memory and returns its key, which serves as both lkey and rkey.
    ///
    /// # Safety
    /// The memory stays valid until it is deregistered.
    pub unsafe fn register(
        &self,
        pd: u32,
        memory: NonNull<[u8]>,
        iova: u64,
        access: Access,
    ) -> Result<u32> {
        let longest = 1 << self.capabilities.get(cmd_hca_cap::log_max_mrw_sz).min(63);
        Error::check_limit("region length", memory.len() as u64, longest)?;
        let pages = PageList::of(&self.platform, memory, iova, MAX_LOG_PAGE)?;
        let mut list = address_list(&pages.addresses);
        let octwords = list.len().div_ceil(16) as u32;
        list.resize(16 * octwords as usize, 0);
        let variant = self.next_variant();
        let is_allowed = self.express.is_some_and(|express| express.allows_relaxed_ordering());
        let [relaxes_writes, relaxes_reads] = self
            .capabilities
            .relaxed_ordering(is_allowed)
            .map(|is_offered| is_offered && access.contains(Access::RELAXED_ORDERING));
        let context = Bits::new(mkc::BITS)
            .set(mkc::relaxed_ordering_write, relaxes_writes)
            .set(mkc::relaxed_ordering_read, relaxes_reads)
            .set(mkc::access_mode_1_0, BY_PAGE_LIST)
            .set(mkc::lr, true)
            .set(mkc::lw, access.contains(Access::LOCAL_WRITE))
            .set(mkc::rr, access.contains(Access::REMOTE_READ))
            .set(mkc::rw, access.contains(Access::REMOTE_WRITE))
            .set(mkc::a, access.contains(Access::REMOTE_ATOMIC))
            .set(mkc::qpn, ANY_QP)
            .set(mkc::mkey_7_0, variant)
            .set(mkc::pd, pd)
            .set(mkc::start_addr, iova)
            .set(mkc::len, memory.len() as u64)
            .set(mkc::translations_octword_size, octwords)
            .set(mkc::log_page_size, pages.log_size);
        let command = Command::new(op::CREATE_MKEY)
            .put(create_mkey_in::memory_key_mkey_entry, context)
            .set(create_mkey_in::translations_octword_actual_size, octwords)
            .put(create_mkey_in::klm_pas_mtt, list);
        let key = self.firmware().create(&Kind::KEY, command)? << 8 | u32::from(variant);
        let is_writable = access.contains(Access::LOCAL_WRITE);
        let takes_windows = access.contains(Access::WINDOW_BIND);
        let region =
            Region { key, pd, iova, is_writable, takes_windows, memory: Some(memory).into() };
        self.lock(&self.regions).by_key.insert(key, region.into());
        Ok(key)
    }

    fn next_variant(&self) -> u8 {
        let mut regions = self.lock(&self.regions);
        // Never 0, so that no key equals the one that ends a scatter list.
        regions.variant = regions.variant % u8::MAX + 1;
        regions.variant
    }

    /// Creates a free key that a UMR request can point at a region, and returns it.
    pub fn create_window(&self, pd: u32, kind: WindowType) -> Result<u32> {
        let variant = self.next_variant();
        let context = Bits::new(mkc::BITS)
            .set(mkc::free, true)
            .set(mkc::umr_en, true)
            .set(mkc::lr, true)
            .set(mkc::access_mode_1_0, BY_KEY_LIST)
            .set(mkc::en_rinval, kind == WindowType::Two)
            .set(mkc::qpn, ANY_QP)
            .set(mkc::mkey_7_0, variant)
            .set(mkc::pd, pd)
            .set(mkc::translations_octword_size, WINDOW_OCTWORDS);
        let command =
            Command::new(op::CREATE_MKEY).put(create_mkey_in::memory_key_mkey_entry, context);
        Ok(self.firmware().create(&Kind::KEY, command)? << 8 | u32::from(variant))
    }

    /// Whether the region with this key may have a window with these rights. The card does not know.
    pub fn allows_window(&self, key: u32, rights: Access) -> bool {
        let peer_writes = rights.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        self.region(key)
            .is_some_and(|region| region.takes_windows && (region.is_writable || !peer_writes))
    }

    pub fn deregister(&self, key: u32) {
        let region = self.lock(&self.regions).by_key.remove(&key);
        region.inspect(|region| *self.lock(&region.memory) = None);
        self.firmware().destroy(&Kind::KEY, key >> 8);
    }
}
