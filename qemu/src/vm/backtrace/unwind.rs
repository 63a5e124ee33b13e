//! Walks a copy of a guest's stack, by the program's unwind tables. musl has none.

use addr2line::gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, RegisterRule, UnwindContext, UnwindSection, X86_64,
};

use super::symbols::{Program, Section};

/// How far a search for a return address looks, in bytes.
const LARGEST_FRAME: u64 = 4096;
const CALL: u8 = 0xe8;

#[derive(Clone, Copy)]
pub struct Frame {
    /// An address in the program's file, within the faulting or calling instruction.
    pub place: u64,
    rsp: u64,
    rbp: u64,
}

pub struct Stack<'a> {
    /// Where the program was loaded.
    base: u64,
    start: u64,
    bytes: &'a [u8],
    pub top: Frame,
}

impl<'a> Stack<'a> {
    /// `ibv-hermit/hermit/kernel/added/fault.rs` has the format.
    pub fn parse(report: &'a [u8]) -> Option<Self> {
        let (numbers, bytes) = report.split_first_chunk::<40>()?;
        let [base, rip, rsp, rbp, start] =
            std::array::from_fn(|index| u64::from_le_bytes(numbers.as_chunks().0[index]));
        Some(Self { base, start, bytes, top: Frame { place: rip.wrapping_sub(base), rsp, rbp } })
    }

    fn read(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn caller_of(&self, frame: Frame, program: &Program<'_>) -> Option<Frame> {
        let (address, bytes) = program.section(".eh_frame");
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut debug_frame = DebugFrame::from(program.section(".debug_frame").1);
        debug_frame.set_address_size(8);
        let by_table = self
            .unwind(frame, &EhFrame::from(bytes), &bases)
            .or_else(|| self.unwind(frame, &debug_frame, &bases));
        let is_sound = |caller: &Frame| {
            caller.rsp > frame.rsp && program.code_before::<0>(caller.place).is_some()
        };
        by_table.filter(is_sound).or_else(|| self.search(frame, program))
    }

    fn unwind<'b>(
        &self,
        frame: Frame,
        table: &impl UnwindSection<Section<'b>>,
        bases: &BaseAddresses,
    ) -> Option<Frame> {
        let mut context = UnwindContext::new();
        let row = table
            .unwind_info_for_address(
                bases,
                &mut context,
                frame.place,
                UnwindSection::cie_from_offset,
            )
            .ok()?;
        let rsp = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                frame.rsp.checked_add_signed(offset)?
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                frame.rbp.checked_add_signed(offset)?
            }
            _ => return None,
        };
        let saved = |register| match row.register(register) {
            RegisterRule::Offset(offset) => self.read(rsp.checked_add_signed(offset)?),
            _ => None,
        };
        let place = saved(X86_64::RA)?.wrapping_sub(self.base).wrapping_sub(1);
        Some(Frame { place, rsp, rbp: saved(X86_64::RBP).unwrap_or(frame.rbp) })
    }

    /// Takes the nearest return address of a call to the frame's function. Any call does if there is
    /// none, as after a jump or a call through a pointer.
    fn search(&self, frame: Frame, program: &Program<'_>) -> Option<Frame> {
        let own = program.function_at(frame.place).map(|(start, _)| start);
        let first = frame.rsp.max(self.start);
        let calls = (first..first.saturating_add(LARGEST_FRAME)).step_by(8).filter_map(|slot| {
            let after = self.read(slot)?.wrapping_sub(self.base);
            let target = match program.code_before::<6>(after)? {
                [_, CALL, distance @ ..] => {
                    after.checked_add_signed(i32::from_le_bytes(distance).into())
                }
                // Through a register, or through memory at an offset of 0, 8 or 32 bits.
                [.., 0xff, 0x10..=0x17 | 0xd0..=0xd7]
                | [.., 0xff, 0x50..=0x57, _]
                | [0xff, 0x15 | 0x90..=0x97, ..] => None,
                _ => return None,
            };
            Some((target, Frame { place: after - 1, rsp: slot + 8, ..frame }))
        });
        calls.min_by_key(|(target, _)| target.is_none() || *target != own).map(|(_, caller)| caller)
    }
}
