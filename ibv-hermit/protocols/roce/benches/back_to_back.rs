//! Two engines joined in memory, on one core, to measure what the transport costs with no link and
//! no emulator.
//!
//! A figure covers both ends: the post, every frame built and checked, the ACK and the poll.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use ibv_hermit::provider::QpSpec;
use ibv_hermit::{
    Access, Buffer, Completion, Features, Mac, Mtu, Operation, Path, Payload, Peer, QueueSize,
    RemoteAddress, Retries, SendRequest, Sge, Status, Transition, Transport,
};
use ibv_hermit_hal::ethernet::{FrameSink, max_frame_len};
use ibv_hermit_roce::crc::Crc;
use ibv_hermit_roce::wire::Endpoint;
use ibv_hermit_roce::{Config, Engine};

const ETHERNET_MTU: u16 = 4200;
/// As many frames as the software device sends for one doorbell.
const RING_LEN: usize = 16;
const DEPTH: u32 = 128;
const MAX_MESSAGE: usize = 65536;
/// Many short rounds, so that most are not preempted.
const ROUNDS: usize = 501;
const ROUND: Duration = Duration::from_millis(1);

struct Ring {
    frames: Vec<Vec<u8>>,
    lengths: Vec<usize>,
}

impl FrameSink for Ring {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        self.frames.get_mut(self.lengths.len()).map(Vec::as_mut_slice)
    }

    fn commit(&mut self, len: usize) {
        self.lengths.push(len);
    }
}

struct End {
    engine: Engine,
    cq: u32,
    qps: Vec<u32>,
    memory: Sge,
    _buffer: Buffer,
}

fn endpoint(host: u8) -> Endpoint {
    Endpoint { mac: Mac([2, 0, 0, 0, 0, host]), ip: [192, 0, 2, host].into() }
}

impl End {
    /// Both ends number their queue pairs alike.
    fn new(own: Endpoint, other: Endpoint, qps: usize, crc: Crc) -> ibv_hermit::Result<Self> {
        let mut engine =
            Engine::new(Config { local: own, ethernet_mtu: ETHERNET_MTU, hz: 1 << 30, crc })?;
        let pd = engine.create_domain()?;
        let cq = engine.completions().create(DEPTH, None)?;
        let buffer = Buffer::new(MAX_MESSAGE)?;
        // SAFETY: the buffer outlives the engine, and is never borrowed.
        let key = unsafe {
            engine.register(
                pd,
                buffer.memory(),
                buffer.start().addr().get() as u64,
                Access::all(),
            )?
        }
        .local;
        let memory = Sge { address: buffer.start().addr().get() as u64, length: 0, key };
        let send = QueueSize::new(DEPTH);
        let receive = QueueSize::new(1);
        let transport = Transport::Rc;
        let spec = QpSpec {
            pd,
            transport,
            send_cq: &cq,
            receive_cq: &cq,
            send,
            receive,
            max_inline: 0,
            srq: None,
            xrc_domain: None,
            features: Features::empty(),
        };
        let connected = |_| {
            let qp = engine.create_qp(&spec)?;
            let path = Path::new(other.ip.into(), Config::GID_INDEX);
            let mtu = Mtu::ALL[4];
            let peer =
                Peer { path, mtu, qp_number: qp, psn: 0, max_incoming_reads: 1, min_rnr_timer: 12 };
            let steps = [
                Transition::Init { port: 1, access: Access::all(), qkey: 0 },
                Transition::ReadyToReceive(Some(peer)),
                Transition::ReadyToSend {
                    psn: 0,
                    retries: Retries::default(),
                    max_outstanding_reads: 1,
                },
            ];
            steps.iter().try_for_each(|step| engine.modify_qp(qp, step, other.mac)).map(|()| qp)
        };
        let qps = (0..qps).map(connected).collect::<Result<_, _>>()?;
        Ok(Self { engine, cq, qps, memory, _buffer: buffer })
    }

    fn send_to(&mut self, other: &mut Self, ring: &mut Ring) {
        self.engine.transmit(ring, 0, RING_LEN as u32);
        for (frame, len) in ring.frames.iter().zip(ring.lengths.drain(..)) {
            other.engine.receive(black_box(&frame[..len]), 0);
        }
    }
}

/// The time in nanoseconds for a write of `length` bytes, in each round. Each QP in turn posts `burst`
/// writes and signals the last. The rounds start once all threads are at `start`.
fn time_rounds(length: u32, burst: u32, qps: usize, crc: Crc, start: &Barrier) -> [f64; ROUNDS] {
    let [mut client, mut server] = [[1, 2], [2, 1]]
        .map(|[own, other]| End::new(endpoint(own), endpoint(other), qps, crc).unwrap());
    let mut ring = Ring {
        frames: vec![vec![0; max_frame_len(ETHERNET_MTU)]; RING_LEN],
        lengths: Vec::with_capacity(RING_LEN),
    };
    let target = RemoteAddress { address: server.memory.address, key: server.memory.key };
    let write = SendRequest::new(
        0,
        Operation::Write(target),
        Payload::Buffer(Sge { length, ..client.memory }),
    );
    let writes = [write, write.signalled(true)];
    let mut turns = (0..qps).cycle();
    let mut one_burst = || {
        let qp = client.qps[turns.next().unwrap()];
        for number in 1..=burst {
            client
                .engine
                .post_send(qp, [*black_box(&writes[usize::from(number == burst)])])
                .unwrap();
        }
        let mut completion = [Completion::default()];
        loop {
            client.send_to(&mut server, &mut ring);
            server.send_to(&mut client, &mut ring);
            if client.engine.completions().poll(client.cq, &mut completion).unwrap() == 1 {
                return assert_eq!(completion[0].status, Status::Success);
            }
        }
    };
    let between_readings = 256 / burst.max(length / 256);
    // The time between rounds counts too, so a thread that waits for a core gets no credit for it.
    start.wait();
    let mut start = Instant::now();
    [(); ROUNDS].map(|()| {
        let mut writes = 0;
        while start.elapsed() < ROUND {
            (0..between_readings).for_each(|_| one_burst());
            writes += between_readings * burst;
        }
        let time = start.elapsed();
        start += time;
        time.as_nanos() as f64 / f64::from(writes)
    })
}

/// The median and the best time for a write, when each of `threads` has two engines of its own.
fn time_writes(length: u32, burst: u32, qps: usize, crc: Crc, threads: usize) -> [f64; 2] {
    let start = Barrier::new(threads);
    let of_threads: Vec<_> = thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| time_rounds(length, burst, qps, crc, &start));
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let rate = |round: usize| of_threads.iter().map(|times| 1.0 / times[round]).sum::<f64>();
    let mut rounds: [f64; ROUNDS] = std::array::from_fn(|round| 1.0 / rate(round));
    rounds.sort_by(f64::total_cmp);
    [rounds[ROUNDS / 2], rounds[0]]
}

fn main() {
    let start = Instant::now();
    let crc = Crc::fastest(|| start.elapsed().as_nanos() as u64);
    println!(
        "RC writes at a path MTU of 4096, ICRC by {}; the median of {ROUNDS} rounds, and the best",
        crc.name()
    );
    let show = |what: &str, unit: &str, [median, best]: [f64; 2]| {
        println!("{what:<44}{median:>8.1}{best:>8.1}  {unit}")
    };
    let gigabits = |ns| 8.0 * MAX_MESSAGE as f64 / ns;
    show("64 KiB", "Gb/s", time_writes(MAX_MESSAGE as u32, 4, 1, crc, 1).map(gigabits));
    show("2 B, each with its completion", "ns", time_writes(2, 1, 1, crc, 1));
    for qps in [1, 1024] {
        let rates = time_writes(2, 100, qps, crc, 1).map(|ns| 1e3 / ns);
        show(&format!("2 B, one in 100 signalled, on {qps} QPs"), "M/s", rates);
    }
    show(
        "Two threads, 64 KiB",
        "Gb/s",
        time_writes(MAX_MESSAGE as u32, 4, 1, crc, 2).map(gigabits),
    );
    let rates = time_writes(2, 100, 1, crc, 2).map(|ns| 1e3 / ns);
    show("Two threads, 2 B, one in 100 signalled", "M/s", rates);
}
