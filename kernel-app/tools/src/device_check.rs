//! The first contact with a device: what it says of itself, and a loopback of each verb.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use hermit_perftest_common::port::{await_link, gid_table};
use ibv_hermit::{
    Access, Buffer, Completion, CompletionQueue, Context, Device, GRH_LEN, LinkLayer, MemoryRegion,
    Operation, Path, Payload, PortAttributes, ProtectionDomain, QpConfig, QueuePair,
    ReceiveRequest, SendRequest, Transition, Transport,
};

use crate::connection::{Connection, DEPTH};
use crate::failure::Result;
use crate::flags::Common;
use crate::report::Port;

/// Enough for most links to train.
const LINK_TIMEOUT: Duration = Duration::from_secs(15);
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(10);
/// Several packets at any MTU. The region has a source and a target of this length.
const LEN: usize = 10_000;
/// It fits a WQE and a CQE.
const SHORT: usize = 24;
const QKEY: u32 = 0x1111_1111;

fn describe_link<D: Device>(context: &Context<D>, port: &PortAttributes) -> String {
    let rate = context.link_rate(1).ok().flatten().filter(|_| port.active);
    let rate = rate.map(|rate| format!(" at {} Gb/s", rate.gigabits())).unwrap_or_default();
    let state = if port.active { "up" } else { "down" };
    let PortAttributes { mac, ethernet_mtu, lid, .. } = port;
    let address = match port.link_layer {
        LinkLayer::Ethernet => format!("Ethernet, MAC {mac}, MTU {ethernet_mtu}"),
        LinkLayer::InfiniBand => format!("InfiniBand, LID {lid}"),
    };
    format!("{state}{rate}, {address}, path MTU {}", port.active_mtu.bytes())
}

/// The link and the GIDs, each with a label. It waits a while for a link that is down.
pub fn describe_device<D: Device>(
    context: &Context<D>,
) -> ibv_hermit::Result<Vec<(String, String)>> {
    let link = ("link".into(), describe_link(context, &await_link(context, 1, LINK_TIMEOUT)?));
    let gids = gid_table(context, 1).map(|(index, gid)| (format!("GID {index}"), gid.to_string()));
    Ok([link].into_iter().chain(gids).collect())
}

/// An RC QP that is connected to itself.
struct Loopback<D: Device> {
    pd: ProtectionDomain<D>,
    region: MemoryRegion<D>,
    connection: Connection<D>,
    path: Path,
}

impl<D: Device> Loopback<D> {
    fn new(context: &Context<D>) -> Result<Self> {
        let port = Port::choose(context, &Common::default(), true)?;
        let pd = context.create_pd()?;
        let region = pd.register(Buffer::new(2 * LEN)?, Access::all())?;
        let connection = Connection::new(context, &pd, &port, Access::all())?;
        connection.connect(&connection.address)?;
        let (index, gid) = port.gid()?;
        let path = Path { lid: port.attributes.lid, ..Path::new(gid, index) };
        Ok(Self { pd, region, connection, path })
    }

    fn next(&self, cq: &CompletionQueue<D>) -> Result<Completion> {
        Ok(cq.wait(self.pd.context().after(COMPLETION_TIMEOUT))?)
    }

    /// Has `request` move `len` new bytes from the region's start to its second half, behind `header`
    /// bytes, and checks them.
    fn transfer(
        &self,
        qp: &QueuePair<D>,
        request: SendRequest<'_>,
        header: usize,
    ) -> Result<String> {
        let len = request.payload.length() as usize;
        let mut random = fastrand::Rng::with_seed(self.pd.context().now());
        let sent = Vec::from_iter((0..len).map(|_| random.u8(..)));
        self.region.write(0, &sent);
        let is_received = !matches!(request.operation, Operation::Write(_) | Operation::Read(_));
        if is_received {
            qp.post_receive([ReceiveRequest {
                id: 0,
                payload: self.region.sge(LEN, LEN as u32).into(),
            }])?;
        }
        let is_inline = matches!(request.payload, Payload::Inline(_));
        let payload = if is_inline { Payload::Inline(&sent) } else { request.payload };
        qp.post_send([SendRequest { payload, ..request }.signalled(true)])?;
        (0..=u8::from(is_received)).try_for_each(|_| self.next(&self.connection.cq).map(drop))?;
        let found = self.region.to_vec();
        match sent.iter().zip(&found[LEN + header..]).position(|(sent, found)| sent != found) {
            Some(offset) => Err(format!("the data is wrong from byte {offset} on").into()),
            None => Ok(format!("{len} bytes")),
        }
    }

    fn on_rc(&self, operation: Operation, start: usize, len: usize) -> Result<String> {
        let request = SendRequest::new(0, operation, self.region.sge(start, len as u32).into());
        self.transfer(&self.connection.qp, request, 0)
    }

    /// `operation` must turn the word 40 into 42.
    fn atomic(&self, operation: Operation) -> Result<String> {
        if !self.pd.context().details()?.has_atomics {
            return Ok("left out, since the device has no atomics".into());
        }
        self.region.write(0, &0_u64.to_ne_bytes());
        self.region.write(LEN, &40_u64.to_ne_bytes());
        let request = SendRequest::new(0, operation, self.region.sge(0, 8).into());
        self.connection.qp.post_send([request.signalled(true)])?;
        self.next(&self.connection.cq)?;
        match [0, LEN].map(|offset| self.region.word(offset)) {
            [40, 42] => Ok("8 bytes".into()),
            [old, new] => {
                Err(format!("it returned {old:#x} and left {new:#x}, not 0x28 and 0x2a").into())
            }
        }
    }

    fn inline_datagram(&self) -> Result<String> {
        let mut config = QpConfig::new(Transport::Ud, &self.connection.cq, DEPTH);
        config.max_inline = SHORT as u32;
        let qp = self.pd.create_qp(&config)?;
        qp.modify(Transition::Init { port: 1, access: Access::empty(), qkey: QKEY })?;
        qp.start_datagrams()?;
        let address = self.pd.create_ah(&self.path)?;
        let request = SendRequest::new(0, Operation::Send, Payload::Inline(&[0; SHORT]));
        self.transfer(&qp, request.to(address.destination(qp.number(), QKEY)), GRH_LEN)
    }
}

/// Takes the device through a loopback of each verb, until one fails. `report` gets each step's name and
/// what came of it. Returns whether all have passed.
pub fn check_device<D: Device>(
    context: &Context<D>,
    report: &mut dyn FnMut(&str, core::result::Result<&str, &str>),
) -> bool {
    let mut step = |name: &str, outcome: Result<String>| {
        // A failure of the whole device is the cause of any other.
        let outcome =
            outcome.map_err(|failure| context.failure().map_or(failure, Into::into).explain(0));
        report(name, outcome.as_deref().map_err(String::as_str));
        outcome.ok()
    };
    let mut all = || {
        let link = await_link(context, 1, LINK_TIMEOUT).map(|port| describe_link(context, &port));
        step("link", link.map_err(Into::into))?;
        let it = Loopback::new(context).map_err(|failure| step("queue pair", Err(failure))).ok()?;
        step(
            "queue pair",
            Ok(format!("RC, {:#x}, connected to itself", it.connection.qp.number())),
        )?;
        let [source, target] = [0, LEN].map(|offset| it.region.remote_address(offset));
        step("write", it.on_rc(Operation::Write(target), 0, LEN))?;
        step("write with immediate", it.on_rc(Operation::WriteWithImmediate(target, 1), 0, LEN))?;
        step("read", it.on_rc(Operation::Read(source), LEN, LEN))?;
        step("send", it.on_rc(Operation::Send, 0, LEN))?;
        step("short send", it.on_rc(Operation::Send, 0, SHORT))?;
        step("fetch-and-add", it.atomic(Operation::FetchAdd(target, 2)))?;
        step(
            "compare-and-swap",
            it.atomic(Operation::CompareSwap { target, expected: 40, new: 42 }),
        )?;
        step("inline datagram", it.inline_datagram())
    };
    all().is_some()
}
