//! One RC queue pair, connected by hand.

use alloc::format;
use core::net::IpAddr;
use core::time::Duration;

use ibv_hermit::platform::Cycles;
use ibv_hermit::{
    Access, Completion, CompletionQueue, Context, Device, Gid, Mtu, Path, Peer, ProtectionDomain,
    QpConfig, QueuePair, Retries, Transition, Transport,
};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::failure::Result;
use crate::report::Port;

/// How long a wait for one RDMA operation lasts.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Work requests in each queue.
pub const DEPTH: u32 = 8;
/// Half a second, since an emulated peer can be slow.
const ACK_TIMEOUT: u8 = 17;

/// What the other end must know of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub gid: Gid,
    pub lid: u16,
    pub mtu: Mtu,
    pub qp_number: u32,
    pub psn: u32,
}

/// An [`Address`] in a message. The peer's is untrusted.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WireAddress {
    mtu: u8,
    lid: U16,
    qp_number: U32,
    psn: U32,
    gid: [u8; 16],
}

impl From<&Address> for WireAddress {
    fn from(&Address { gid, lid, mtu, qp_number, psn }: &Address) -> Self {
        Self {
            mtu: mtu.code(),
            lid: lid.into(),
            qp_number: qp_number.into(),
            psn: psn.into(),
            gid: gid.0,
        }
    }
}

impl WireAddress {
    pub fn check(&self, peer: IpAddr) -> Result<Address> {
        let (qp_number, psn) = (self.qp_number.get(), self.psn.get());
        let mtu = Mtu::from_code(self.mtu).filter(|_| qp_number.max(psn) < 1 << 24);
        let mtu =
            mtu.ok_or_else(|| format!("the peer {peer} sent an impossible MTU, QP number or PSN"))?;
        Ok(Address { gid: Gid(self.gid), lid: self.lid.get(), mtu, qp_number, psn })
    }
}

pub struct Connection<D: Device> {
    context: Context<D>,
    pub cq: CompletionQueue<D>,
    pub qp: QueuePair<D>,
    pub address: Address,
    /// The path to a peer, with the GID and LID still to be filled in.
    path: Path,
}

impl<D: Device> Connection<D> {
    /// A queue pair in INIT, through which the peer has `access`.
    pub fn new(
        context: &Context<D>,
        pd: &ProtectionDomain<D>,
        port: &Port,
        access: Access,
    ) -> Result<Self> {
        let this = Self::create(context, pd, &context.create_cq(2 * DEPTH)?, port)?;
        this.init(access).map(|()| this)
    }

    /// A queue pair in RESET.
    pub fn create(
        context: &Context<D>,
        pd: &ProtectionDomain<D>,
        cq: &CompletionQueue<D>,
        port: &Port,
    ) -> Result<Self> {
        let (gid_index, gid) = port.gid()?;
        let qp = pd.create_qp(&QpConfig::new(Transport::Rc, cq, DEPTH))?;
        let address = Address {
            gid,
            lid: port.attributes.lid,
            mtu: port.attributes.active_mtu,
            qp_number: qp.number(),
            psn: fastrand::Rng::with_seed(context.now()).u32(..1 << 24),
        };
        let path = Path { port: port.number, ..Path::new(gid, gid_index) };
        Ok(Self { context: context.clone(), cq: cq.clone(), qp, address, path })
    }

    /// Takes the queue pair to INIT, and gives the peer `access`.
    pub fn init(&self, access: Access) -> Result<()> {
        Ok(self.qp.modify(Transition::Init { port: self.path.port, access, qkey: 0 })?)
    }

    /// Takes the queue pair to RTS, and returns the path MTU.
    pub fn connect(&self, peer: &Address) -> Result<Mtu> {
        let mtu = peer.mtu.min(self.address.mtu);
        self.qp.modify(Transition::ReadyToReceive(Some(Peer {
            path: Path { gid: peer.gid, lid: peer.lid, ..self.path },
            mtu,
            qp_number: peer.qp_number,
            psn: peer.psn,
            max_incoming_reads: 1,
            min_rnr_timer: Peer::DEFAULT_RNR_TIMER,
        })))?;
        self.qp.modify(Transition::ReadyToSend {
            psn: self.address.psn,
            retries: Retries { timeout: ACK_TIMEOUT, ..Retries::default() },
            max_outstanding_reads: 1,
        })?;
        Ok(mtu)
    }

    /// The next completion, or `None` at the deadline.
    pub fn next(&self, deadline: Cycles) -> Result<Option<Completion>> {
        let mut completion = [Completion::default()];
        while self.cq.poll(&mut completion)? == 0 {
            if self.context.now() >= deadline {
                return Ok(None);
            }
            self.context.idle(deadline);
        }
        Ok(Some(completion[0]))
    }
}
