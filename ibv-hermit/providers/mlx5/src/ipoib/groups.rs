//! Joins multicast groups at the subnet administrator (InfiniBand volume 1, section 15.2.5.17).

use core::net::Ipv6Addr;
use core::time::Duration;

use ibv_hermit::platform::Clock;
use ibv_hermit::{Completion, Error, GRH_LEN, Gid, Mtu, Path, Result, Status};
use ibv_hermit_hal::Platform;

use crate::Bus;
use crate::hca::Hca;
use crate::own::OwnQp;
use crate::queues::Service;

const MAD_LEN: usize = 256;
/// Version 1, class SA in its version 2, and the method Set.
const SET: [u8; 4] = [1, 3, 2, 2];
const RESPONSE: [u8; 4] = [1, 3, 2, 0x81];
const TRANSACTION: core::ops::Range<usize> = 8..16;
const MEMBER_RECORD: u8 = 0x38;
const RECORD: usize = 56;
const RECORD_LEN: usize = 52;
const QP1_QKEY: u32 = 0x8001_0000;
/// The components of a record that a request sets: the two GIDs, the P_Key and the join state.
const TO_JOIN: u64 = 0x1_0083;
/// Also the Q_Key, MTU, traffic class, rate, service level, flow label and hop limit.
const TO_CREATE: u64 = TO_JOIN | 0x7374;
const FULL_MEMBER: u8 = 1;
/// The GUID at which the administrator takes packets with a GRH.
const ADMINISTRATOR_GUID: u64 = 2;
/// A link-local group of IPv4, and one of IPv6, in the default partition.
const IPV4_PREFIX: [u8; 6] = [0xff, 0x12, 0x40, 0x1b, 0xff, 0xff];
const IPV6_PREFIX: [u8; 6] = [0xff, 0x12, 0x60, 0x1b, 0xff, 0xff];

const TRIES: u32 = 8;
const TRY_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const RECEIVES: u32 = 16;

/// An MCMemberRecord.
#[derive(Clone, Copy)]
pub struct Group([u8; RECORD_LEN]);

impl Group {
    fn at<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("the field lies in the record")
    }

    pub fn gid(&self) -> Gid {
        Gid(self.at(0))
    }

    pub fn qkey(&self) -> u32 {
        u32::from_be_bytes(self.at(32))
    }

    pub fn mtu(&self) -> Result<Mtu> {
        Mtu::from_code(self.0[38] & 0x3f).ok_or(Error::Invalid("IPoIB's group has no valid MTU"))
    }

    pub fn path(&self) -> Path {
        let word = u32::from_be_bytes(self.at(44));
        Path {
            lid: u16::from_be_bytes(self.at(36)),
            traffic_class: self.0[39],
            service_level: (word >> 28) as u8,
            flow_label: word >> 8 & 0xf_ffff,
            hop_limit: word as u8,
            ..Path::new(self.gid(), 0)
        }
    }
}

impl<B: Bus> Hca<B> {
    /// Joins the partition's broadcast group, which the subnet manager has made.
    pub(super) fn join_broadcast(&self, port: Gid) -> Result<Group> {
        let mut record = [0; RECORD_LEN];
        record[..6].copy_from_slice(&IPV4_PREFIX);
        record[12..16].fill(0xff);
        record[16..32].copy_from_slice(&port.0);
        record[40..42].fill(0xff);
        self.join(Group(record), TO_JOIN)
    }

    /// Joins an IPv6 group. If it is new, it gets the settings of `broadcast`.
    pub(super) fn join_ipv6(&self, broadcast: &Group, group: Ipv6Addr) -> Result<Group> {
        let Group(mut record) = *broadcast;
        record[..16].copy_from_slice(&group.octets());
        record[..6].copy_from_slice(&IPV6_PREFIX);
        record[36..38].fill(0);
        self.join(Group(record), TO_CREATE)
    }

    fn join(&self, Group(mut record): Group, components: u64) -> Result<Group> {
        record[48] = FULL_MEMBER;
        let mut request = [0; MAD_LEN];
        request[..4].copy_from_slice(&SET);
        request[TRANSACTION].copy_from_slice(&self.platform.now().to_be_bytes());
        request[17] = MEMBER_RECORD;
        request[48..RECORD].copy_from_slice(&components.to_be_bytes());
        request[RECORD..][..RECORD_LEN].copy_from_slice(&record);
        let (lid, service_level) = self.subnet_manager()?;
        let mut gid = Gid::default();
        if self.needs_grh() {
            gid.0[..8].copy_from_slice(&record[16..24]);
            gid.0[8..].copy_from_slice(&ADMINISTRATOR_GUID.to_be_bytes());
        }
        let response = self.ask(&Path { lid, service_level, ..Path::new(gid, 0) }, &request)?;
        if response[4..6] != [0, 0] {
            return Err(Error::Invalid(
                "the subnet administrator refuses IPoIB's group; its default partition needs the flag ipoib, and an MTU and a rate that this port has",
            ));
        }
        Ok(Group(*response[RECORD..].first_chunk().expect("it is whole")))
    }

    /// Sends a request to the administrator until it responds.
    fn ask(&self, path: &Path, request: &[u8; MAD_LEN]) -> Result<[u8; MAD_LEN]> {
        let start =
            || OwnQp::new(self, Service::Qp1, [TRIES, RECEIVES], GRH_LEN + MAD_LEN, QP1_QKEY);
        let own = self.administration.try_call_once(start)?;
        let to = (self.infiniband_address(path)?, 1, QP1_QKEY);
        let outgoing = RECEIVES as usize;
        // SAFETY: the card at most reads this buffer, for a repeat of an earlier request.
        unsafe { own.buffer(outgoing).cast().write(*request) };
        let mut done = [Completion::default()];
        for _ in 0..TRIES {
            while self.poll(&own.send_cq, &mut done)? == 1 {}
            self.post_datagram(&own.qp, to, 0, own.sge(outgoing, 0..MAD_LEN))?;
            let deadline = self.platform.after(TRY_TIMEOUT);
            while self.platform.now() < deadline {
                if self.poll(&own.receive_cq, &mut done)? == 0 {
                    self.serve();
                    self.platform.halt(self.platform.after(POLL_INTERVAL));
                    continue;
                }
                let [Completion { id, status, length, .. }] = done;
                // SAFETY: the card is done with the buffer, which has this length.
                let mad = unsafe {
                    own.buffer(id as usize).cast::<u8>().add(GRH_LEN).cast::<[u8; MAD_LEN]>().read()
                };
                own.offer(self, id as usize)?;
                let is_whole = status == Status::Success && length as usize == GRH_LEN + MAD_LEN;
                if is_whole && mad[..4] == RESPONSE && mad[TRANSACTION] == request[TRANSACTION] {
                    return Ok(mad);
                }
            }
        }
        Err(Error::Invalid(
            "the subnet administrator does not answer; check that a subnet manager runs",
        ))
    }
}
