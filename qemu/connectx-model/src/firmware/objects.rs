//! Allocates object numbers, and tracks which objects depend on which.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::BAR_SIZE;
use crate::doorbells::{FIRST_UAR, UAR_SIZE};
use crate::hca::Hca;
use crate::layout::*;
use crate::refusal::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Uar,
    Pd,
    Xrcd,
    TransportDomain,
    Counter,
    Eq,
    Cq,
    Mkey,
    Qp,
    Dct,
    Sq,
    Rq,
    Rmp,
    XrcSrq,
    Tis,
    Tir,
    Rqt,
    FlowTable,
    FlowGroup,
    FlowEntry,
}

impl Kind {
    /// The range of numbers for this kind. Kinds that a driver might confuse do not overlap.
    pub fn numbers(self) -> Range<u32> {
        match self {
            Self::Uar => FIRST_UAR..(BAR_SIZE / UAR_SIZE) as u32,
            Self::Eq => 0x10..0x100,
            Self::Counter => 1..0x100,
            Self::TransportDomain => 0x100..0x1000,
            Self::Qp => 0x1000..0x4_0000,
            _ => {
                let first = (self as u32) << 18;
                first..first + (1 << 18)
            }
        }
    }
}

pub type Name = (Kind, u32);

#[derive(Default)]
struct Object {
    needs: Vec<Name>,
    users: usize,
}

#[derive(Default)]
pub struct Objects {
    live: BTreeMap<Name, Object>,
    /// The last number given out for each kind. Numbers are not reused soon, so stale ones are
    /// caught.
    last: BTreeMap<Kind, u32>,
}

impl Objects {
    pub fn find(&self, kind: Kind, number: u32) -> Outcome<u32> {
        require!(
            self.live.contains_key(&(kind, number)),
            BadResource,
            "there is no {kind:?} {number:#x}"
        );
        Ok(number)
    }

    fn find_all(&self, names: &[Name]) -> Outcome {
        names.iter().try_for_each(|&(kind, number)| self.find(kind, number).map(drop))
    }

    pub fn create(&mut self, kind: Kind, needs: &[Name]) -> Outcome<u32> {
        self.find_all(needs)?;
        let all = kind.numbers();
        let next = self.last.get(&kind).map_or(all.start, |last| last + 1);
        let mut candidates = (next..all.end).chain(all.start..next);
        let number = candidates.find(|&number| !self.live.contains_key(&(kind, number)));
        let number = number.ok_or_else(|| refusal!(LimitExceeded, "no {kind:?} is left"))?;
        self.last.insert(kind, number);
        self.live.insert((kind, number), Object::default());
        self.set_needs((kind, number), needs)?;
        Ok(number)
    }

    /// Replaces an object's dependencies.
    pub fn set_needs(&mut self, name: Name, needs: &[Name]) -> Outcome {
        self.find(name.0, name.1)?;
        self.find_all(needs)?;
        let former = std::mem::replace(&mut self.live.entry(name).or_default().needs, needs.into());
        needs.iter().for_each(|&need| self.live.entry(need).or_default().users += 1);
        for need in former {
            self.live
                .entry(need)
                .and_modify(|object| object.users = object.users.saturating_sub(1));
        }
        Ok(())
    }

    pub fn destroy(&mut self, kind: Kind, number: u32) -> Outcome<u32> {
        let name = (kind, self.find(kind, number)?);
        // When a process ends, Linux frees its UARs before the queues that use them.
        if self.live[&name].users > 0
            && kind != Kind::Uar
            && let Some(((user, its_number), _)) =
                self.live.iter().find(|(_, object)| object.needs.contains(&name))
        {
            return Err(refusal!(ResourceBusy, "{user:?} {its_number:#x} still uses it"));
        }
        self.set_needs(name, &[])?;
        self.live.remove(&name);
        Ok(number)
    }

    /// How many there are of each kind, in words.
    pub fn census(&self) -> Vec<String> {
        let names: Vec<_> = self.live.keys().collect();
        let kinds = names.chunk_by(|one, other| one.0 == other.0);
        kinds.map(|alike| format!("{} {:?}", alike.len(), alike[0].0)).collect()
    }
}

/// Objects that are nothing but a number.
macro_rules! plain {
    ($($kind:ident: $alloc:ident $given:path, $dealloc:ident $taken:path;)*) => {
        impl Hca {$(
            pub fn $alloc(&mut self, _: &[u8], output: &mut [u8]) -> Outcome {
                self.objects.create(Kind::$kind, &[]).map(|number| $given.set(output, number))
            }

            pub fn $dealloc(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
                self.objects.destroy(Kind::$kind, $taken.get(input)).map(drop)
            }
        )*}
    };
}

plain! {
    Pd: alloc_pd alloc_pd_out::pd, dealloc_pd dealloc_pd_in::pd;
    Xrcd: alloc_xrcd alloc_xrcd_out::xrcd, dealloc_xrcd dealloc_xrcd_in::xrcd;
    TransportDomain: alloc_td alloc_transport_domain_out::transport_domain,
        dealloc_td dealloc_transport_domain_in::transport_domain;
    Counter: alloc_counter alloc_q_counter_out::counter_set_id,
        dealloc_counter dealloc_q_counter_in::counter_set_id;
}
