//! One engine with no driver. The test is its peer, its link and its clock.

use hermit_perftest_sim::rig::{QKEY, Terms, forge, path_to};
use hermit_perftest_sim::{SECOND, Side};
use ibv_hermit::platform::NEVER;
use ibv_hermit::provider::QpSpec;
use ibv_hermit::*;
use ibv_hermit_hal::ethernet::FrameSink;
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::{Header, Opcode, Packet, Psn, Syndrome};
use ibv_hermit_roce::{Config, Engine, Verdict};

/// The opcodes of RC, and what each other service adds to them.
pub mod op {
    pub const SEND_FIRST: u8 = 0;
    pub const SEND_MIDDLE: u8 = 1;
    pub const SEND_LAST: u8 = 2;
    pub const SEND_ONLY: u8 = 4;
    pub const WRITE_FIRST: u8 = 6;
    pub const WRITE_MIDDLE: u8 = 7;
    pub const WRITE_LAST: u8 = 8;
    pub const WRITE_ONLY: u8 = 10;
    pub const WRITE_ONLY_IMMEDIATE: u8 = 11;
    pub const READ: u8 = 12;
    pub const READ_FIRST: u8 = 13;
    pub const READ_MIDDLE: u8 = 14;
    pub const READ_LAST: u8 = 15;
    pub const READ_ONLY: u8 = 16;
    pub const ACKNOWLEDGE: u8 = 17;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 18;
    pub const COMPARE_SWAP: u8 = 19;
    pub const FETCH_ADD: u8 = 20;

    pub const UC: u8 = 0x20;
    pub const UD: u8 = 0x60;
    pub const XRC: u8 = 0xa0;
}

/// The engine's first completion queue, which every queue pair uses.
pub const CQ: u32 = 0;
pub const MEMORY: usize = 1 << 20;
/// Some memory of the peer's.
pub const FAR: RemoteAddress = RemoteAddress { address: 0x7000, key: 0x77 };
const IOVA: u64 = 0x1000_0000;

struct Link {
    buffer: Vec<u8>,
    frames: Vec<Vec<u8>>,
}

impl FrameSink for Link {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.buffer)
    }

    fn commit(&mut self, len: usize) {
        self.frames.push(self.buffer[..len].to_vec());
    }
}

/// It has the server's addresses. The default [`Terms`] start at PSN 100, with an MTU of 1024.
pub struct Solo {
    pub engine: Engine,
    pub pd: u32,
    /// The queue pair that the methods act on: at first the newest.
    pub qp: u32,
    /// They give every right to all of the memory.
    pub keys: MemoryKeys,
    now: u64,
    memory: Buffer,
}

pub fn config(ethernet_mtu: u16) -> Config {
    Config { local: Side::Server.endpoint(), ethernet_mtu, hz: SECOND, crc: Crc::Table }
}

/// The remote end for the queue pair `qp`.
pub fn peer_of(qp: u32, terms: Terms) -> Peer {
    Peer {
        path: path_to(Side::Client),
        mtu: terms.mtu,
        qp_number: qp + 0x100,
        psn: terms.psn,
        max_incoming_reads: terms.outstanding_reads,
        min_rnr_timer: 12,
    }
}

pub fn parse(frame: &[u8]) -> Packet<'_> {
    Packet::parse(frame, Crc::Table).unwrap()
}

impl Solo {
    pub fn without_qp() -> Self {
        let mut engine = Engine::new(config(1500)).unwrap();
        let pd = engine.create_domain().unwrap();
        assert_eq!(engine.completions().create(1024, None), Ok(CQ));
        let keys = MemoryKeys { local: 0, remote: 0 };
        let memory = Buffer::new(MEMORY).unwrap();
        let mut solo = Self { engine, pd, qp: 0, keys, now: SECOND, memory };
        solo.keys = solo.register(Access::all());
        solo
    }

    pub fn new(transport: Transport) -> Self {
        Self::with(transport, Terms::default())
    }

    pub fn with(transport: Transport, terms: Terms) -> Self {
        let mut solo = Self::without_qp();
        solo.add(solo.spec(transport), terms);
        solo
    }

    /// More keys to the same memory.
    pub fn register(&mut self, access: Access) -> MemoryKeys {
        // SAFETY: the buffer is dropped after the engine, and is never borrowed.
        unsafe { self.engine.register(self.pd, self.memory.memory(), IOVA, access) }.unwrap()
    }

    /// An XRC receiver's domain has the number of the PD.
    pub fn spec(&self, transport: Transport) -> QpSpec<'static, u32, u32> {
        QpSpec {
            pd: self.pd,
            transport,
            send_cq: &CQ,
            receive_cq: &CQ,
            send: QueueSize { depth: 128, max_sge: 2 },
            receive: QueueSize { depth: 8, max_sge: 2 },
            max_inline: 16,
            srq: None,
            xrc_domain: (transport == Transport::XrcReceive).then_some(self.pd),
            features: Features::empty(),
        }
    }

    /// Creates a queue pair and takes it to RTS.
    pub fn add(&mut self, spec: QpSpec<'_, u32, u32>, terms: Terms) -> u32 {
        self.qp = self.engine.create_qp(&spec).unwrap();
        self.start(spec.transport, terms);
        self.qp
    }

    pub fn start(&mut self, transport: Transport, terms: Terms) {
        let Terms { psn, retries, outstanding_reads: max_outstanding_reads, access, .. } = terms;
        let connected = !matches!(transport, Transport::Ud | Transport::RawPacket);
        let peer = connected.then(|| peer_of(self.qp, terms));
        self.modify(Transition::Init { port: 1, access, qkey: QKEY }).unwrap();
        self.modify(Transition::ReadyToReceive(peer)).unwrap();
        self.modify(Transition::ReadyToSend { psn, retries, max_outstanding_reads }).unwrap();
    }

    pub fn modify(&mut self, transition: Transition) -> Result<()> {
        self.engine.modify_qp(self.qp, &transition, Side::Client.endpoint().mac)
    }

    pub fn state(&self) -> QpState {
        self.engine.qp_state(self.qp)
    }

    pub fn create_ah(&mut self, path: &Path) -> u32 {
        self.engine.create_ah(self.pd, path, Side::Client.endpoint().mac).unwrap()
    }

    pub fn sge(&self, offset: u64, length: u32) -> Sge {
        Sge { address: IOVA + offset, length, key: self.keys.local }
    }

    pub fn place(&self, offset: u64) -> RemoteAddress {
        RemoteAddress { address: IOVA + offset, key: self.keys.remote }
    }

    pub fn bytes(&self, offset: u64, len: u64) -> Vec<u8> {
        let byte = |offset| self.engine.load_byte(self.pd, self.place(offset)).unwrap();
        (offset..offset + len).map(byte).collect()
    }

    pub fn store(&self, offset: u64, bytes: &[u8]) {
        for (offset, &byte) in (offset..).zip(bytes) {
            self.engine.store_byte(self.pd, self.place(offset), byte).unwrap();
        }
    }

    /// A signalled request for `len` bytes at the start of the memory.
    pub fn request(&self, id: u64, operation: Operation, len: u32) -> SendRequest<'static> {
        SendRequest::new(id, operation, self.sge(0, len).into()).signalled(true)
    }

    pub fn post<'a>(&mut self, requests: impl IntoIterator<Item = SendRequest<'a>>) {
        self.engine.post_send(self.qp, requests).unwrap();
    }

    pub fn post_receive(&mut self, id: u64, len: u32) {
        let request = ReceiveRequest { id, payload: self.sge(0, len).into() };
        self.engine.post_receive(self.qp, [request]).unwrap();
    }

    /// The header of a packet for the queue pair, aimed at `length` bytes at the memory's start.
    pub fn header(&self, opcode: u8, psn: u32, length: u32) -> Header {
        let base = Header::new(Opcode(opcode), self.qp, Psn::new(psn.into()));
        Header { target: self.place(0), length, qkey: QKEY, ..base }
    }

    /// Has a packet arrive from the peer, with `len` bytes of 0xff.
    pub fn hear(&mut self, header: Header, len: usize) -> Verdict {
        self.hear_frame(&forge(Side::Server, &header, &vec![0xff; len]))
    }

    pub fn hear_frame(&mut self, frame: &[u8]) -> Verdict {
        self.engine.receive(frame, self.now)
    }

    pub fn hear_answer(&mut self, syndrome: Syndrome, psn: u32) {
        self.hear(Header { syndrome, ..self.header(op::ACKNOWLEDGE, psn, 0) }, 0);
    }

    /// Lets the engine send up to `budget` frames.
    pub fn frames(&mut self, budget: u32) -> Vec<Vec<u8>> {
        let mut link = Link { buffer: vec![0xee; 1518], frames: Vec::new() };
        self.engine.transmit(&mut link, self.now, budget);
        link.frames
    }

    /// Lets the engine send all that it has, and returns what `view` sees in each header.
    pub fn sent<T>(&mut self, view: impl Fn(Header) -> T) -> Vec<T> {
        self.frames(1000).iter().map(|frame| view(parse(frame).header)).collect()
    }

    pub fn sent_psns(&mut self) -> Vec<u32> {
        self.sent(|header| header.psn.value())
    }

    /// Lets this many nanoseconds pass.
    pub fn wait(&mut self, time: u64) {
        self.now += time;
        self.engine.handle_timeouts(self.now);
    }

    /// The nanoseconds until the next timer ends.
    pub fn timer(&mut self) -> Option<u64> {
        self.wait(0);
        Some(self.engine.next_timeout()).filter(|end| *end != NEVER).map(|end| end - self.now)
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        let mut all = [Completion::default(); 64];
        let count = self.engine.completions().poll(CQ, &mut all).unwrap();
        all[..count].to_vec()
    }

    pub fn statuses(&mut self) -> Vec<(u64, Status)> {
        self.completions().iter().map(|done| (done.id, done.status)).collect()
    }
}
