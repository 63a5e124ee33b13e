//! Keys that are created free, and that UMR requests fill with pages. Linux registers a dma-buf no other way.

use ibv_hermit::Sge;

use super::windows::{FREE, LEN, RIGHTS, START, Umr, VARIANT};
use super::{Denial, Keys, page_list, total_length};
use crate::layout::mkc;
use crate::layout::segments::umr;

// The fields of the key's context that such a request changes, besides those of a window.
const PAGE_SIZE: u64 = 1 << 1;
const PD: u64 = 1 << 7;
/// Local reads and relaxed ordering, which change nothing here.
const WITHOUT_EFFECT: u64 = 1 << 17 | 1 << 25 | 1 << 47;
const OCTWORD: usize = 16;

pub struct Translations {
    /// The card's copy of the page list, which requests write piece by piece.
    entries: Vec<u8>,
    room: usize,
    log_page_size: u32,
    len: u64,
}

impl Translations {
    pub fn new(context: &[u8]) -> Self {
        let room = mkc::translations_octword_size.get(context) as usize * OCTWORD;
        Self { entries: Vec::new(), room, log_page_size: mkc::log_page_size.get(context), len: 0 }
    }
}

impl Keys {
    /// Runs a request of a UMR queue pair in `pd`. `list` leads to the new entries.
    pub fn register(&self, pd: u32, request: &Umr, list: &[Sge]) -> Result<(), Denial> {
        let Umr { key: number, control, context, .. } = request;
        let mask = umr::mkey_mask.get64(control);
        let has = |field| mask & field != 0;
        let given = umr::klm_octowords.get(control) as usize * OCTWORD;
        if has(!(LEN | PAGE_SIZE | START | PD | VARIANT | RIGHTS | FREE | WITHOUT_EFFECT)) {
            return Err(format!("the mask {mask:#x} is not modelled"));
        } else if given as u64 != total_length(list) {
            return Err(format!("its data is not the {given} bytes of entries that it announces"));
        }
        let mut entries = vec![0; given];
        self.gather(pd, list, 0, &mut entries)?;

        let mut table = self.table();
        let key =
            table.get_mut(&(number >> 8)).ok_or_else(|| format!("there is no key {number:#x}"))?;
        let own = key.translations.as_mut().ok_or("the key was not created for UMR")?;
        let offset = if umr::has_offset.is_set(control) {
            umr::translation_offset.get(control) as usize * OCTWORD
        } else {
            0
        };
        match (umr::check_free.get(control), key.free) {
            (1, false) => return Err("the key is not free".into()),
            (2, true) => return Err("the key is free".into()),
            _ if offset + given > own.room => {
                return Err("the entries do not fit in the key".into());
            }
            _ => {}
        }
        own.entries.resize(own.entries.len().max(offset + given), 0);
        own.entries[offset..][..given].copy_from_slice(&entries);
        own.len = if has(LEN) { mkc::len.get64(context) } else { own.len };
        own.log_page_size =
            if has(PAGE_SIZE) { mkc::log_page_size.get(context) } else { own.log_page_size };
        key.pd = if has(PD) { mkc::pd.get(context) } else { key.pd };
        key.update(mask, context);

        // A key covers nothing until all of its pages are present.
        let own = key.translations.as_ref().expect("it had them above");
        let present = own.entries.chunks(8).take_while(|entry| entry[7] & 3 != 0).count();
        key.pages =
            page_list(&own.entries[..present * 8], own.log_page_size, key.start, own.len).ok();
        key.len = if key.pages.is_some() { own.len } else { 0 };
        Ok(())
    }
}
