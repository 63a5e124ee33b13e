//! The host's memory that firmware borrows.

use std::collections::BTreeSet;

use super::lifecycle::Stage;
use super::op_mod;
use crate::events::Event;
use crate::hca::Hca;
use crate::layout::segments::eqe;
use crate::layout::{manage_pages_in, manage_pages_out, query_pages_out};
use crate::refusal::Outcome;

const PAGE: u64 = 4096;
/// As in the real card's trace.
const BOOT_PAGES: u32 = 6;
const QPS_PER_REQUEST: usize = 256;

#[derive(Default)]
pub struct Pages {
    held: BTreeSet<u64>,
    /// How many page request events the driver has satisfied.
    requests_met: usize,
    /// The pages still outstanding in the current request.
    requested: u32,
    /// The driver has said that it cannot satisfy the current request.
    declined: bool,
    /// Firmware has asked to return pages, and is to refuse the driver's answer.
    will_refuse: bool,
}

impl Pages {
    pub fn held(&self) -> u32 {
        self.held.len() as u32
    }

    pub fn are_requested(&self) -> bool {
        self.requested > 0
    }

    pub fn forget_requests(&mut self) {
        self.requests_met = 0;
        self.requested = 0;
        self.declined = false;
    }
}

/// The marker that firmware writes to a page, to detect a driver that uses the page meanwhile.
fn mark(page: u64) -> [u8; 8] {
    (page ^ u64::from_be_bytes(*b"firmware")).to_be_bytes()
}

impl Hca {
    pub fn check_boot_pages(&self) -> Outcome {
        let owed = BOOT_PAGES.saturating_sub(self.pages.held());
        require!(owed == 0, NoResources, "firmware is owed {owed} boot pages");
        Ok(())
    }

    pub fn init_pages_owed(&self) -> u32 {
        (BOOT_PAGES + self.config.init_pages).saturating_sub(self.pages.held())
    }

    pub fn query_pages(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let owed = match op_mod(input) {
            1 => BOOT_PAGES.saturating_sub(self.pages.held()),
            2 => self.check_boot_pages().map(|()| self.init_pages_owed())?,
            3 => self.pages.requested,
            _ => return Err(refusal!(BadOpcode, "its op_mod is 1, 2 or 3")),
        };
        query_pages_out::num_pages.set(output, owed);
        Ok(())
    }

    pub fn manage_pages(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let count = manage_pages_in::input_num_entries.get(input) as usize;
        match op_mod(input) {
            0 => self.pages.declined = std::mem::take(&mut self.pages.requested) > 0,
            1 => self.take_pages(manage_pages_in::pas.of(input), count)?,
            _ if std::mem::take(&mut self.pages.will_refuse) => {
                return Err(refusal!(
                    BadResourceState,
                    "firmware keeps its pages, as a test asked"
                ));
            }
            _ => self.return_pages(count, output)?,
        }
        Ok(())
    }

    fn take_pages(&mut self, list: &[u8], count: usize) -> Outcome {
        require!(list.len() / 8 >= count, BadInputLength, "it ends before its {count} pages do");
        let mut pages = BTreeSet::new();
        for page in list.as_chunks().0[..count].iter().map(|entry| u64::from_be_bytes(*entry)) {
            require!(
                page != 0 && page.is_multiple_of(PAGE) && self.bus.reaches(page + (PAGE - 1)),
                BadParameter,
                "the page at {page:#x} is misaligned or not in memory"
            );
            require!(
                !self.pages.held.contains(&page) && pages.insert(page),
                BadParameter,
                "the page at {page:#x} was given twice"
            );
        }
        pages.iter().for_each(|&page| self.bus.write(page, &mark(page)));
        self.pages.held.extend(pages);
        if self.pages.are_requested() {
            self.pages.requested = self.pages.requested.saturating_sub(count as u32);
            self.pages.requests_met += usize::from(!self.pages.are_requested());
        }
        Ok(())
    }

    /// Returns pages to the driver. A running card keeps them all.
    fn return_pages(&mut self, wanted: usize, output: &mut [u8]) -> Outcome {
        let list = manage_pages_out::pas.of_mut(output).as_chunks_mut().0;
        require!(list.len() >= wanted, BadOutputLength, "it has no room for {wanted} pages");
        let count =
            if self.stage == Stage::Running { 0 } else { wanted.min(self.pages.held.len()) };
        for entry in &mut list[..count] {
            let page = self.pages.held.pop_last().unwrap_or_default();
            let mut found = [0; 8];
            self.bus.read(page, &mut found);
            if found != mark(page) {
                self.violation(format!("the page at {page:#x} changed while firmware held it"));
            }
            *entry = page.to_be_bytes();
        }
        manage_pages_out::output_num_entries.set(output, count as u32);
        Ok(())
    }

    pub fn offer_pages_in_vain(&mut self) {
        self.pages.will_refuse = true;
        self.raise(Event::PageRequest, &[(eqe::page_count, -4_i32 as u32)]);
    }

    /// Returns false if the command must wait until the driver has given more pages.
    pub fn reserve_pages_for_qp(&mut self) -> Outcome<bool> {
        let wanted = self.config.later_pages;
        if wanted == 0 || self.qps.len() < self.pages.requests_met * QPS_PER_REQUEST {
            return Ok(true);
        }
        let declined = std::mem::take(&mut self.pages.declined);
        require!(!declined, NoResources, "the driver would not give {wanted} more pages");
        require!(
            !self.subscribers(Event::PageRequest).is_empty(),
            NoResources,
            "firmware needs more pages, and no EQ takes page requests"
        );
        if !self.pages.are_requested() {
            self.pages.requested = wanted;
            self.raise(Event::PageRequest, &[(eqe::page_count, wanted)]);
        }
        Ok(false)
    }
}
