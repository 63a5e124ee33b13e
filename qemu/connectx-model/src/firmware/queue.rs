//! The command queue and its mailboxes.

use super::commands::{COMMANDS, Command};
use super::op_mod;
use crate::events::Event;
use crate::hca::Hca;
use crate::layout::segments::{command_entry as entry, command_header, eqe, mailbox, reply_header};
use crate::refusal::{Outcome, Refusal};
use crate::{Fault, Fields, Nanoseconds, Record};

const SLOTS: u32 = 32;
const PCI_TRANSPORT: u32 = 7;
/// How many bytes of the input and of the output fit in the queue entry itself.
const INLINE: usize = 16;
const BLOCK_DATA: usize = 512;
const MAX_LENGTH: usize = 16 << 20;

/// Why an entry did not reach firmware.
#[derive(Clone, Copy)]
enum Delivery {
    Signature = 0x1,
    Token = 0x2,
    BlockNumber = 0x3,
    OutputPointer = 0x4,
    InputPointer = 0x5,
    InputLength = 0x7,
    OutputLength = 0x8,
    Reserved = 0x9,
    Type = 0x10,
}

type Undelivered = (Delivery, String);

#[derive(Default, PartialEq, Eq)]
enum Readiness {
    #[default]
    NoQueue,
    /// The driver has yet to see the bit `initializing` set, and then clear.
    Starting,
    Started,
    Ready,
}

#[derive(Default)]
pub struct CommandQueue {
    pub address: u64,
    readiness: Readiness,
    /// The slots whose commands wait for pages.
    waiting: u32,
    /// The slots whose commands will never end.
    stuck: u32,
    /// The slots of slow firmware, each with the time at which its command runs.
    delayed: Vec<(Nanoseconds, u32)>,
    /// When the driver first looked whether firmware has started.
    first_look: Option<Nanoseconds>,
}

impl CommandQueue {
    pub fn poll_initializing(&mut self) -> bool {
        match self.readiness {
            Readiness::Starting => self.readiness = Readiness::Started,
            Readiness::Started => self.readiness = Readiness::Ready,
            Readiness::NoQueue | Readiness::Ready => {}
        }
        self.readiness == Readiness::Started
    }
}

/// A command as it was delivered.
struct Call {
    input: Vec<u8>,
    output: Vec<u8>,
    output_blocks: Vec<u64>,
}

impl Hca {
    pub fn place_command_queue(&mut self, low: u32) {
        // The low byte is read-only, and the bits above it choose an interface that is not ours.
        if low & 0xf00 != 0 {
            return self.violation(format!("the command queue's address ends in {low:#x}"));
        }
        let address = self.commands.address & !0xffff_ffff | u64::from(low & !0xfff);
        self.commands = CommandQueue {
            address,
            readiness: Readiness::Starting,
            first_look: self.commands.first_look,
            ..Default::default()
        };
    }

    pub fn ring_commands(&mut self, slots: u32) {
        let queue = &mut self.commands;
        if queue.readiness != Readiness::Ready {
            return self.violation(
                "a command was rung before the queue had an address and `initializing` had cleared"
                    .into(),
            );
        } else if slots & (queue.waiting | queue.stuck) != 0 {
            return self.violation(format!("a command slot of {slots:#x} is still busy"));
        }
        match self.command_time() {
            0 => self.run_rung(slots),
            time => {
                self.commands.delayed.push((self.now + time, slots));
                self.run_delayed();
            }
        }
    }

    fn command_time(&self) -> Nanoseconds {
        let of_fault =
            |fault: &Fault| if let Fault::SlowFirmware(time) = *fault { Some(time) } else { None };
        self.config.faults.iter().find_map(of_fault).unwrap_or(0)
    }

    pub fn is_still_starting(&mut self) -> bool {
        let since = *self.commands.first_look.get_or_insert(self.now);
        self.config.has(&Fault::Initializing) || self.now < since + 100 * self.command_time()
    }

    /// Runs the commands of slow firmware whose time has come.
    pub fn run_delayed(&mut self) {
        while let Some(&(due, slots)) = self.commands.delayed.first() {
            if due > self.now {
                return self.deadline = self.deadline.min(due);
            }
            self.commands.delayed.remove(0);
            self.run_rung(slots);
        }
    }

    fn run_rung(&mut self, slots: u32) {
        self.run_slots(slots);
        if !self.pages.are_requested() {
            let waiting = std::mem::take(&mut self.commands.waiting);
            self.run_slots(waiting);
        }
    }

    fn run_slots(&mut self, slots: u32) {
        (0..SLOTS).filter(|slot| slots >> slot & 1 != 0).for_each(|slot| self.run_slot(slot));
    }

    fn run_slot(&mut self, slot: u32) {
        let mut bytes = entry::LAYOUT.zeroed();
        let address = self.commands.address + u64::from(slot) * bytes.len() as u64;
        self.bus.read(address, &mut bytes);
        if !entry::owner.is_set(&bytes) {
            return self.violation(format!("command slot {slot} was rung without its owner bit"));
        }
        // Collected first, so that an EQ gets no event for the command that creates it.
        let listeners = self.subscribers(Event::Command);
        match self.deliver(&bytes) {
            Ok(mut call) => {
                if !self.execute(slot, &mut call) {
                    return;
                }
                let (first, rest) = call.output.split_at(INLINE.min(call.output.len()));
                entry::output.put(&mut bytes, first);
                for (&block, part) in call.output_blocks.iter().zip(rest.chunks(BLOCK_DATA)) {
                    self.bus.write(block, part);
                }
            }
            Err((status, why)) => {
                let status = status as u8;
                self.violation(format!("command slot {slot}, delivery status {status:#x}: {why}"));
                entry::status.set(&mut bytes, status);
            }
        }
        entry::owner.set(&mut bytes, false);
        self.bus.write(address, &bytes);
        for eq in listeners {
            self.post_event(eq, Event::Command, &[(eqe::command_slots, 1 << slot)]);
        }
    }

    fn deliver(&self, bytes: &[u8]) -> Result<Call, Undelivered> {
        let lengths = [entry::input_length, entry::output_length].map(|f| f.get(bytes) as usize);
        let [input_length, output_length] = lengths;
        if entry::transport.get(bytes) != PCI_TRANSPORT {
            return Err((Delivery::Type, "the entry's type is not 7".into()));
        } else if !is_signed(bytes) {
            return Err((Delivery::Signature, "the entry's bytes do not XOR to 0xff".into()));
        } else if let Some(stray) = entry::LAYOUT.stray_bit(bytes, 0) {
            return Err((Delivery::Reserved, format!("{stray} is reserved")));
        }
        for (len, status) in
            lengths.into_iter().zip([Delivery::InputLength, Delivery::OutputLength])
        {
            if !(8..=MAX_LENGTH).contains(&len) {
                return Err((status, format!("a length of {len} is impossible")));
            }
        }
        let token = entry::token.get(bytes);
        let first_in = entry::input_pointer.get64(bytes);
        let first_out = entry::output_pointer.get64(bytes);
        let inputs = self.chain(first_in, input_length, token, Delivery::InputPointer)?;
        let outputs = self.chain(first_out, output_length, token, Delivery::OutputPointer)?;

        let mut input = entry::input.of(bytes)[..INLINE].to_vec();
        inputs.iter().for_each(|(_, block)| input.extend(&block[..BLOCK_DATA]));
        input.truncate(input_length);
        let output_blocks = outputs.into_iter().map(|(address, _)| address).collect();
        Ok(Call { input, output: vec![0; output_length], output_blocks })
    }

    /// The addresses and the contents of the mailboxes for a message of `len` bytes.
    fn chain(
        &self,
        mut address: u64,
        len: usize,
        token: u32,
        bad_pointer: Delivery,
    ) -> Result<Vec<(u64, Vec<u8>)>, Undelivered> {
        let mut blocks = Vec::new();
        for number in 0..len.saturating_sub(INLINE).div_ceil(BLOCK_DATA) as u32 {
            let mut block = mailbox::LAYOUT.zeroed();
            let fail =
                |status, why| Err((status, format!("mailbox {number} at {address:#x} {why}")));
            if address == 0 || !address.is_multiple_of(1024) {
                return fail(bad_pointer, "is not aligned to 1 KiB");
            } else if self.bus.memory.read(address, &mut block).is_err() {
                return fail(bad_pointer, "is not in memory");
            } else if mailbox::block_number.get(&block) != number {
                return fail(Delivery::BlockNumber, "has another number");
            } else if mailbox::token.get(&block) != token {
                return fail(Delivery::Token, "has another token than its entry");
            }
            let next = mailbox::next.get64(&block);
            blocks.push((std::mem::replace(&mut address, next), block));
        }
        Ok(blocks)
    }

    /// Returns false if the command has not ended.
    fn execute(&mut self, slot: u32, call: &mut Call) -> bool {
        let opcode = command_header::opcode.get(&call.input);
        let Some(command) = COMMANDS.iter().find(|command| command.opcode == opcode) else {
            let refusal = refusal!(BadOpcode, "the model has no such command");
            self.refuse(&format!("command {opcode:#x}"), refusal, &mut call.output);
            return true;
        };
        if self.strikes(&Fault::Stuck(command.name.into())) {
            self.commands.stuck |= 1 << slot;
            return false;
        }
        let outcome = match self.admit(command, call) {
            Ok(false) => {
                self.commands.waiting |= 1 << slot;
                return false;
            }
            Ok(true) => (command.run)(self, &call.input, &mut call.output),
            Err(refusal) => Err(refusal),
        };
        match outcome {
            Ok(()) => self.trace(|| describe(command, &call.input)),
            Err(refusal) => self.refuse(command.name, refusal, &mut call.output),
        }
        true
    }

    /// The checks that all commands share. Returns false if this one must wait for pages.
    fn admit(&mut self, command: &Command, call: &Call) -> Outcome<bool> {
        require!(!self.strikes(&Fault::Fail(command.name.into())), InternalError, "a test asked");
        self.check_stage(command)?;
        let input = command.input.len();
        let output = command.output.len();
        require!(call.input.len() >= input, BadInputLength, "its input has {input} bytes or more");
        require!(call.output.len() >= output, BadOutputLength, "its output has {output} bytes");
        let header = command_header::LAYOUT;
        let stray = header.stray_bit(&call.input, 0);
        if let Some(stray) = stray.or_else(|| command.input.stray_bit(&call.input, header.bits)) {
            return Err(refusal!(BadParameter, "{stray} is reserved, or not modelled"));
        }
        let modifier = op_mod(&call.input);
        require!(modifier <= command.last_op_mod, BadOpcode, "it has no op_mod {modifier}");
        if command.name == "CREATE_QP" { self.reserve_pages_for_qp() } else { Ok(true) }
    }

    fn refuse(&mut self, command: &str, refusal: Refusal, output: &mut [u8]) {
        let Refusal { status, syndrome, reason } = refusal;
        output.fill(0);
        reply_header::status.set(output, status as u8);
        reply_header::syndrome.set(output, syndrome);
        let command = command.into();
        let status = status as u8;
        self.outbox.records.push(Record::Refusal { command, status, syndrome, reason });
    }
}

fn is_signed(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |sum, byte| sum ^ byte) == 0xff
}

fn describe(command: &Command, input: &[u8]) -> Record {
    let mut fields = Fields::new();
    command_header::LAYOUT.describe(input, "", &mut fields);
    fields.remove("opcode");
    command.input.describe(input, "", &mut fields);
    Record::Command { name: command.name.into(), fields }
}
