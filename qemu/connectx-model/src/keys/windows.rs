//! Memory windows: keys that a UMR request points at a part of one other key.

use ibv_hermit::{Access, RemoteAddress, Sge};

use super::{ANY_QP, Denial, Key, Keys, rights_in};
use crate::layout::mkc;
use crate::layout::segments::umr;

// The fields of the key's context that a request changes.
pub(super) const LEN: u64 = 1;
pub(super) const START: u64 = 1 << 6;
pub(super) const VARIANT: u64 = 1 << 13;
const QP: u64 = 1 << 14;
pub(super) const RIGHTS: u64 = 0xf << 18;
pub(super) const FREE: u64 = 1 << 29;

pub struct Window {
    takes_requests: bool,
    lets_peer_invalidate: bool,
    /// The one queue pair through which it is reached, unless any will do.
    qp: u32,
    region: Option<Sge>,
}

/// A UMR request.
pub struct Umr {
    pub key: u32,
    pub control: Vec<u8>,
    pub context: Vec<u8>,
    pub region: Option<Sge>,
}

impl Window {
    pub fn new(context: &[u8]) -> Self {
        let [takes_requests, lets_peer_invalidate] =
            [mkc::umr_en, mkc::en_rinval].map(|it| it.is_set(context));
        Self { takes_requests, lets_peer_invalidate, qp: ANY_QP, region: None }
    }

    /// Where an access at this offset goes, and the right that it needs there.
    pub fn target(&self, offset: u64, needed: Access) -> Result<(RemoteAddress, Access), Denial> {
        let Sge { address, key, .. } = self.region.ok_or("the window has no region")?;
        let local = if Access::REMOTE_READ.contains(needed) {
            Access::empty()
        } else {
            Access::LOCAL_WRITE
        };
        Ok((RemoteAddress { address, key }.offset(offset), local))
    }
}

impl Key {
    /// Takes from `context` the fields in `mask` that every kind of key has.
    pub(super) fn update(&mut self, mask: u64, context: &[u8]) {
        let has = |field| mask & field != 0;
        self.len = if has(LEN) { mkc::len.get64(context) } else { self.len };
        self.start = if has(START) { mkc::start_addr.get64(context) } else { self.start };
        self.variant = if has(VARIANT) { mkc::mkey_7_0.get(context) as u8 } else { self.variant };
        self.access = if has(RIGHTS) { rights_in(context) } else { self.access };
        self.free = if has(FREE) { mkc::free.is_set(context) } else { self.free };
    }
}

impl Keys {
    /// Refuses a window that another queue pair has bound.
    pub fn check_owner(&self, key: u32, qp: u32) -> Result<(), Denial> {
        match self.table().get(&(key >> 8)).and_then(|key| key.window.as_ref()) {
            Some(window) if ![ANY_QP, qp].contains(&window.qp) => {
                Err(format!("key {key:#x} is QP {:#x}'s", window.qp))
            }
            _ => Ok(()),
        }
    }

    pub fn invalidate_for_peer(&self, pd: u32, number: u32) -> Result<(), Denial> {
        let mut table = self.table();
        let key =
            table.get_mut(&(number >> 8)).filter(|key| (key.variant, key.pd) == (number as u8, pd));
        let key = key.filter(|key| key.window.as_ref().is_some_and(|it| it.lets_peer_invalidate));
        key.map(|key| key.free = true)
            .ok_or_else(|| format!("the peer may not invalidate key {number:#x}"))
    }

    pub fn run_umr(&self, pd: u32, qp: u32, request: &Umr) -> Result<(), Denial> {
        let Umr { key: number, control, context, region } = request;
        if umr::check_qpn.is_set(control) {
            self.check_owner(*number, qp)?;
        }
        let mut table = self.table();
        let key = table
            .get_mut(&(number >> 8))
            .filter(|key| (key.variant, key.pd) == (*number as u8, pd));
        let key = key.ok_or_else(|| format!("PD {pd:#x} has no key {number:#x}"))?;
        let window =
            key.window.as_mut().filter(|it| it.takes_requests).ok_or("the key is no window")?;
        let mask = umr::mkey_mask.get64(control);

        if mask & !(LEN | START | VARIANT | QP | RIGHTS | FREE) != 0 {
            return Err(format!("the mask {mask:#x} is not modelled"));
        } else if umr::check_free.get(control) == 1 && !key.free {
            return Err("the window is bound already".into());
        }
        window.region = region.or(window.region);
        window.qp = if mask & QP != 0 { mkc::qpn.get(context) } else { window.qp };
        key.update(mask, context);
        Ok(())
    }
}
