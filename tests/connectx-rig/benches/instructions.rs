//! Counts the instructions of a post and of the poll that completes it, by single-stepping.
//!
//! The driver's doorbells go to plain memory through the image's own `Registers`, so no instruction
//! of the rig is counted. Between two steps they are passed on to the model. With `--listing` it also
//! prints the address of each instruction of the first row, for `objdump`.

use std::arch::asm;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use connectx_model::Variant;
use connectx_rig::{Bar, Machine, World};
use hermit_perftest_sim::Side;
use ibv_hermit::platform::{Clock, IdlePolicy};
use ibv_hermit::*;
use ibv_hermit_hal::pci::Registers;
use ibv_hermit_mlx5::{Bus, Card, Mlx5, Mmio};

/// As many as the CQ has entries, so that the count has its share of the wraps.
const TURNS: u64 = 32;
const BLUEFLAME_HALVES: [usize; 4] = [0x800, 0x900, 0xa00, 0xb00];

/// Words go to the model, and all that is longer to memory.
#[derive(Clone)]
struct Split(&'static Bar, Registers);

// SAFETY: the benchmark has one thread.
unsafe impl Send for Split {}
// SAFETY: as above.
unsafe impl Sync for Split {}

// SAFETY: it passes all but the counted doorbells on to the model.
unsafe impl Mmio for Split {
    fn read(&self, offset: usize) -> [u8; 4] {
        self.0.read(offset)
    }

    #[inline(always)]
    unsafe fn write<const LEN: usize>(&self, offset: usize, bytes: [u8; LEN]) {
        // SAFETY: the caller's promise.
        unsafe {
            if LEN == 4 { self.0.write(offset, bytes) } else { Mmio::write(&self.1, offset, bytes) }
        }
    }
}

static BLUEFLAME: std::sync::OnceLock<(Split, Machine)> = std::sync::OnceLock::new();

struct SplitBus(Machine);

// SAFETY: it passes all but the counted doorbells on to the model.
unsafe impl Bus for SplitBus {
    type Platform = Machine;
    type Mmio = Split;

    fn platform(&self) -> &Machine {
        &self.0
    }

    fn read_config(&self, offset: u16) -> u32 {
        self.0.read_config(offset)
    }

    fn map(&self, offset: u64, len: usize) -> Option<Split> {
        let memory = std::mem::ManuallyDrop::new(Buffer::new(len).ok()?);
        // SAFETY: the memory is never freed.
        Some(Split(Box::leak(self.0.map(offset, len)?.into()), unsafe {
            Registers::new(memory.start(), len)
        }))
    }

    fn map_write_combining(&self, offset: u64, len: usize) -> Option<Split> {
        self.map(offset, len).inspect(|window| _ = BLUEFLAME.set((window.clone(), self.0.clone())))
    }

    fn enable_interrupt(&self) -> bool {
        true
    }

    fn stop_dma(&self) {}
}

/// Has the model carry out what a doorbell in memory announces. Returns whether there was one.
fn pass_doorbell_on() -> bool {
    let (Split(model, memory), machine) = BLUEFLAME.get().expect("a queue pair exists");
    let rung = BLUEFLAME_HALVES.into_iter().find(|&offset| memory.read::<u64>(offset) != 0);
    rung.inspect(|&offset| {
        // SAFETY: the driver has made this very write.
        unsafe {
            model.write(offset, memory.read::<u64>(offset).to_ne_bytes());
            memory.write(offset, 0_u64);
        }
        (0..4).for_each(|_| _ = machine.now());
    })
    .is_some()
}

static STEPS: AtomicU64 = AtomicU64::new(0);
static ADDRESSES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// The stepped code neither allocates nor touches the model, so this handler may do both.
extern "C" fn count_step(_signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    STEPS.fetch_add(1, Relaxed);
    // SAFETY: the kernel passes the registers of the stepped code.
    let address = unsafe { (*context).uc_mcontext.gregs[libc::REG_RIP as usize] };
    ADDRESSES.lock().unwrap().push(address as usize);
    pass_doorbell_on();
}

/// With the call and the return.
#[inline(never)]
fn steps_of(work: &mut dyn FnMut()) -> u64 {
    let before = STEPS.load(Relaxed);
    // SAFETY: the trap flag only raises the signal that `count_step` takes.
    unsafe { asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq") };
    black_box(work)();
    // SAFETY: as above.
    unsafe { asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq") };
    STEPS.load(Relaxed) - before
}

fn main() -> Result<()> {
    // SAFETY: the handler has the signature that the flag asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count_step as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
    }
    let machine = Machine::new(&World::new(Variant::Ethernet, |_, _| {}), Side::Server);
    let mut options = machine.plug_in();
    // Its doorbells would stay in memory, since nothing is stepped yet.
    options.tests_write_combining = false;
    let card = Card::start(SplitBus(machine.clone()), options)?;
    let queue = card.ethernet_queue()?;
    let context = Context::new(Mlx5::new(card, queue, machine.ip(), IdlePolicy::Spin)?);
    let pd = context.create_pd()?;
    let cq = context.create_cq(16)?;
    let region = pd.register(Buffer::new(4096)?, Access::all())?;
    let mut config = QpConfig::new(Transport::Rc, &cq, 1);
    config.max_inline = 64;
    let qp = pd.create_qp(&config)?;
    let path = Path::new(machine.ip().address.into(), 1);
    let mtu = Mtu::ALL[2];
    let itself =
        Peer { path, mtu, qp_number: qp.number(), psn: 0, max_incoming_reads: 1, min_rnr_timer: 1 };
    qp.modify(Transition::Init { port: 1, access: Access::all(), qkey: 0 })?;
    qp.modify(Transition::ReadyToReceive(Some(itself)))?;
    qp.modify(Transition::ReadyToSend {
        psn: 0,
        retries: Retries::default(),
        max_outstanding_reads: 1,
    })?;

    let (sge, target) = black_box((region.sge(0, 8), region.remote_address(64)));
    let bytes = black_box([1; 8]);
    println!("Instructions for a post and a poll, in a loop with one request in flight");
    // Each turn must find its completion, or the count would be too low.
    macro_rules! count {
        ($name:literal, $post:expr) => {
            let steps_of_turns = |turns: u64| {
                steps_of(&mut || {
                    let mut found = [Completion::default()];
                    for _ in 0..black_box(turns) {
                        let is_done = $post.is_ok() && matches!(cq.poll(&mut found), Ok(1));
                        assert!(is_done && found[0].status == Status::Success);
                    }
                })
            };
            let steps = steps_of_turns(2 * TURNS) - steps_of_turns(TURNS);
            println!("{:<40}{:>6.1}", $name, steps as f64 / TURNS as f64);
        };
    }
    let request = |operation, payload| SendRequest::new(1, operation, payload).signalled(true);
    let write = request(Operation::Write(target), Payload::Buffer(sge));
    let inline_write = request(Operation::Write(target), Payload::Inline(&bytes));
    let read = request(Operation::Read(target), Payload::Buffer(sge));
    let prepared = qp.prepare_send(write)?;
    count!("write of 8 bytes, prepared", prepared.post());
    if std::env::args().any(|word| word == "--listing") {
        let own = main as *const () as usize;
        let addresses = ADDRESSES.lock().unwrap();
        let last_turns = &addresses[addresses.len() - 400..];
        last_turns
            .iter()
            .for_each(|address| println!("main{:+}", address.wrapping_sub(own) as isize));
    }
    let prepared = qp.prepare_send(inline_write)?;
    count!("inline write of 8 bytes, prepared", prepared.post());
    let prepared = qp.prepare_send(read)?;
    count!("read of 8 bytes, prepared", prepared.post());
    count!(
        "write of 8 bytes",
        qp.post_send([request(Operation::Write(target), Payload::Buffer(sge))])
    );
    count!(
        "inline write of 8 bytes",
        qp.post_send([request(Operation::Write(target), Payload::Inline(&bytes))])
    );
    Ok(())
}
