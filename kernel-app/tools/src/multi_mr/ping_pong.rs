//! One RDMA write each way through every region.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::fallible::reserved;
use ibv_hermit::{
    Access, Buffer, Completion, CompletionKind, Context, Device, MemoryRegion, Operation, Payload,
    ProtectionDomain, ReceiveRequest, RemoteAddress, SendRequest, Status,
};

use super::Options;
use super::messages::Findings;
use crate::connection::{Connection, DEPTH, TIMEOUT};
use crate::control::Control;
use crate::failure::Result;
use crate::pattern;
use crate::report::{Port, Report};

/// Regions of less than a page share pages, but no cache lines.
pub const ALIGNMENT: usize = 64;
/// How often a wait looks at the TCP connection.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What one side writes to a region. No two words are the same in any region or direction.
fn pattern_of(region: usize, from_client: bool) -> impl Fn(usize) -> u8 {
    let seed = (region as u64 * 2 + u64::from(from_client) + 1) << 32;
    move |offset| {
        let word = (seed | (offset / 8) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (word ^ word >> 32).to_le_bytes()[offset % 8]
    }
}

struct Region<D: Device> {
    memory: MemoryRegion<D>,
    remote_writes: u32,
    damaged: bool,
}

pub struct PingPong<'a, D: Device> {
    options: &'a Options,
    pub connection: Connection<D>,
    regions: Vec<Region<D>>,
    /// What the writes carry.
    source: MemoryRegion<D>,
    write_is_outstanding: bool,
    pub findings: Findings,
    /// The peer's findings, if they arrived while this side was still running.
    pub early_findings: Option<Findings>,
}

impl<'a, D: Device> PingPong<'a, D> {
    pub fn new(options: &'a Options, port: &Port, report: &Report<'_, D>) -> Result<Self> {
        let pd: ProtectionDomain<D> = report.context().create_pd()?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let register =
            |access| pd.register(Buffer::aligned(options.size as usize, ALIGNMENT)?, access);
        let mut regions = reserved(options.count as usize)?;
        for _ in 0..options.count {
            regions.push(Region { memory: register(access)?, remote_writes: 0, damaged: false });
        }
        let this = Self {
            options,
            connection: Connection::new(report.context(), &pd, port, access)?,
            regions,
            source: register(Access::empty())?,
            write_is_outstanding: false,
            findings: Findings::default(),
            early_findings: None,
        };
        (0..DEPTH).try_for_each(|_| this.post_receive())?;
        Ok(this)
    }

    pub fn addresses(&self) -> impl Iterator<Item = RemoteAddress> {
        self.regions.iter().map(|region| region.memory.remote_address(0))
    }

    /// A write with immediate data consumes a receive, but needs no buffer.
    fn post_receive(&self) -> Result<()> {
        Ok(self
            .connection
            .qp
            .post_receive([ReceiveRequest { id: 0, payload: Payload::List(&[]) }])?)
    }

    pub fn run(
        &mut self,
        targets: &[RemoteAddress],
        control: &Control<'_>,
        report: &Report<'_, D>,
    ) -> Result<()> {
        let is_client = control.is_client;
        for (index, &target) in targets.iter().enumerate() {
            if is_client {
                self.write(index, target, is_client)?;
            }
            // The server's last write may be acknowledged after the client's next has arrived.
            self.wait(index, control, report, |this| {
                this.regions[index].remote_writes > 0 && !this.write_is_outstanding
            })?;
            self.verify(index, !is_client);
            if !is_client {
                self.write(index, target, is_client)?;
            }
        }
        self.wait(targets.len() - 1, control, report, |this| !this.write_is_outstanding)
    }

    /// Verifies every region again, in case a later write landed in an earlier region.
    pub fn verify_all(&mut self, is_client: bool, report: &Report<'_, D>) {
        for index in 0..self.regions.len() {
            self.verify(index, !is_client);
            report.context().progress();
        }
    }

    /// A line for each region that the peer has written.
    pub fn print_regions(&self, targets: &[RemoteAddress], report: &Report<'_, D>) {
        let written =
            targets.iter().enumerate().filter(|(index, _)| self.regions[*index].remote_writes > 0);
        written.for_each(|(index, &target)| self.print(index, target, report));
    }

    fn write(&mut self, index: usize, target: RemoteAddress, from_client: bool) -> Result<()> {
        if self.options.verify {
            pattern::fill(&self.source, self.source.size(), pattern_of(index, from_client));
        }
        let operation = Operation::WriteWithImmediate(target, index as u32);
        let payload = Payload::Buffer(self.source.sge(0, self.options.size));
        self.connection.qp.post_send([SendRequest::new(0, operation, payload).signalled(true)])?;
        self.write_is_outstanding = true;
        Ok(())
    }

    fn verify(&mut self, index: usize, from_client: bool) {
        let Region { memory, damaged, .. } = &mut self.regions[index];
        if self.options.verify
            && !*damaged
            && let Some(difference) =
                pattern::check(memory, memory.size(), pattern_of(index, from_client))
        {
            *damaged = true;
            self.findings.damaged_regions += 1;
            self.findings.problem.get_or_insert_with(|| format!("in region {index}, {difference}"));
        }
    }

    fn print(&self, index: usize, target: RemoteAddress, report: &Report<'_, D>) {
        let Region { memory, remote_writes, damaged } = &self.regions[index];
        let own = memory.remote_address(0);
        let verdict = match (self.options.verify, damaged) {
            (false, _) => "",
            (true, false) => ", verified",
            (true, true) => ", damaged",
        };
        report.line(&format!(
            "region {index}: address {:#x} rkey {:#x}, the peer's {:#x} rkey {:#x}, remote writes {remote_writes}{verdict}",
            own.address, own.key, target.address, target.key
        ));
    }

    fn wait(
        &mut self,
        index: usize,
        control: &Control<'_>,
        report: &Report<'_, D>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let clock = report.context().device();
        let step = || format!("the wait on region {index}");
        let deadline = clock.after(TIMEOUT);
        while !is_done(self) {
            if let Some(completion) =
                self.connection.next(clock.after(CHECK_INTERVAL).min(deadline))?
            {
                self.take(&completion, index, report.context()).map_err(|problem| {
                    format!("{problem} during {}{}", step(), report.packets())
                })?;
                if completion.kind != CompletionKind::Write {
                    self.post_receive()?;
                }
            } else if clock.now() >= deadline {
                let seconds = TIMEOUT.as_secs();
                let packets = report.packets();
                return Err(format!(
                    "{} timed out after {seconds} s{packets}; the peer has stopped, or the link drops RoCE packets",
                    step()
                )
                .into());
            } else if let Some(event) = report.context().async_event() {
                return Err(format!("{event}, during {}", step()).into());
            } else if self.early_findings.is_none() && control.has_news(step)? {
                let theirs = self.early_findings.insert(Findings::receive(control)?);
                if theirs.gave_up {
                    let why = theirs.problem.as_deref().unwrap_or("it gave no reason");
                    return Err(format!("the peer {} gave up: {why}", control.peer).into());
                }
            }
        }
        Ok(())
    }

    fn take(
        &mut self,
        completion: &Completion,
        turn: usize,
        context: &Context<D>,
    ) -> core::result::Result<(), String> {
        match completion.status {
            Status::Success if completion.kind == CompletionKind::Write => {
                self.write_is_outstanding = false;
                return Ok(());
            }
            Status::Success => {}
            Status::RetryExceeded => {
                return Err("no ACK came, so the peer is gone or the link drops UDP port 4791 or long frames".into());
            }
            status => {
                let event = context.async_event().map(|event| event.to_string());
                return Err(event.unwrap_or_else(|| format!("the connection failed ({status})")));
            }
        }
        let index =
            completion.immediate.filter(|_| completion.kind == CompletionKind::ReceiveWrite);
        let index = index.ok_or("a message arrived that is no write with immediate data")? as usize;
        let region = self.regions.get_mut(index);
        let region = region
            .ok_or_else(|| format!("a write arrived for region {index}, which does not exist,"))?;
        region.remote_writes += 1;
        self.findings.remote_writes += 1;
        if index != turn || region.remote_writes > 1 {
            return Err(format!("a write arrived for region {index} out of turn"));
        }
        Ok(())
    }
}
