//! Turns a path or an address vector into the addresses of a packet.
//!
//! InfiniBand packets cannot travel on an Ethernet link. Between two models they travel as RoCEv2,
//! with addresses derived from the LIDs; multicast packets go over IPv6, between the GIDs.

use std::net::{IpAddr, Ipv4Addr};

use ibv_hermit::{GRH_LEN, Gid, Mac, Path};
use ibv_hermit_roce::Config;
use ibv_hermit_roce::wire::{Packet, Station};

use crate::Nanoseconds;
use crate::ethernet::frame::{TAG, VLAN};
use crate::firmware::capabilities::{FIRST_UDP_PORT, STATIC_RATES};
use crate::firmware::counters::Direction;
use crate::firmware::infiniband::gid;
use crate::firmware::port::RoceAddress;
use crate::hca::Hca;
use crate::layout::segments::av;
use crate::layout::{ads, cmd_hca_cap};

const INFINIBAND_PREFIX: [u8; 4] = [0x02, b'I', b'B', 0];
const FIRST_MULTICAST_LID: u16 = 0xc000;
/// The flag for a GRH. It travels in the IP header's type of service, beside the service level.
const HAS_GRH: u8 = 0x80;

pub fn is_infiniband_frame(frame: &[u8]) -> bool {
    frame.starts_with(&INFINIBAND_PREFIX)
}

fn station_of(lid: u16) -> Station {
    let [a, b, c, d] = INFINIBAND_PREFIX;
    let [high, low] = lid.to_be_bytes();
    Station { mac: Mac([a, b, c, d, high, low]), ip: Ipv4Addr::new(169, 254, high, low).into() }
}

/// What a path and an address vector have in common.
pub struct Destination {
    source_index: u32,
    gid: Gid,
    mac: Mac,
    lid: u16,
    udp_port: u32,
    has_grh: bool,
    service_level: u8,
    priority: u8,
    hop_limit: u8,
    traffic_class: u8,
    static_rate: u32,
}

impl Destination {
    pub fn of_path(path: &[u8]) -> Self {
        Self {
            source_index: ads::src_addr_index.get(path),
            gid: Gid(ads::rgid_rip.array(path)),
            mac: Mac(ads::rmac_47_32.array(path)),
            lid: ads::rlid.get(path) as u16,
            udp_port: ads::udp_sport.get(path),
            has_grh: ads::grh.is_set(path),
            service_level: ads::sl.get(path) as u8,
            priority: ads::eth_prio.get(path) as u8,
            hop_limit: ads::hop_limit.get(path) as u8,
            traffic_class: (ads::dscp.get(path) << 2 | ads::ecn.get(path)) as u8,
            static_rate: ads::stat_rate.get(path),
        }
    }

    pub fn of_vector(vector: &[u8]) -> Self {
        Self {
            source_index: av::src_addr_index.get(vector),
            gid: Gid(av::rgid.array(vector)),
            mac: Mac(av::rmac.array(vector)),
            lid: av::rlid.get(vector) as u16,
            udp_port: av::rlid.get(vector),
            has_grh: av::grh.is_set(vector),
            service_level: av::sl.get(vector) as u8,
            priority: av::sl.get(vector) as u8 >> 1,
            hop_limit: av::hop_limit.get(vector) as u8,
            traffic_class: av::tclass.get(vector) as u8,
            static_rate: av::stat_rate.get(vector),
        }
    }
}

/// All that the transport needs to reach a port.
#[derive(Clone, Copy)]
pub struct Way {
    pub local: Station,
    pub remote: Station,
    pub path: Path,
    /// The static rate in Mbit/s, or 0.
    pub mbps: u32,
    /// For a VLAN tag.
    priority: u8,
}

impl Way {
    pub fn new(local: Station, remote: Station) -> Self {
        let index = if local.ip.is_ipv4() { Config::GID_INDEX } else { Config::IPV6_GID_INDEX };
        let path = Path::new(remote.ip.into(), index);
        Self { local, remote, path, mbps: 0, priority: 0 }
    }
}

/// Keeps a QP to the static rate of its paths.
#[derive(Default)]
pub struct Pacer {
    /// In picoseconds, since a frame takes few nanoseconds.
    next_departure: u128,
}

impl Pacer {
    /// How late a turn may come without slowing the QP down.
    const SLACK: Nanoseconds = 2000;

    pub fn due(&self) -> Nanoseconds {
        (self.next_departure / 1000) as Nanoseconds
    }

    pub fn count(&mut self, frame: &[u8], way: &Way, now: Nanoseconds) {
        if let Some(duration) = (frame.len() as u128 * 8_000_000).checked_div(way.mbps.into()) {
            let earliest = u128::from(now.saturating_sub(Self::SLACK)) * 1000;
            self.next_departure = self.next_departure.max(earliest) + duration;
        }
    }
}

/// The CQE fields that say where an InfiniBand packet came from.
pub struct Origin {
    pub lid: u16,
    pub service_level: u8,
    pub grh: Option<[u8; GRH_LEN]>,
}

impl Hca {
    pub fn way_to(&self, to: &Destination) -> Result<Way, String> {
        let rate = to.static_rate;
        if self.capabilities.general(cmd_hca_cap::stat_rate_support) & 1 << rate == 0 && rate != 0 {
            return Err(format!("stat_rate_support lacks the rate {rate}"));
        }
        let way =
            if self.config.is_infiniband() { self.way_by_lid(to) } else { self.way_by_gid(to) };
        way.map(|way| Way { mbps: STATIC_RATES[rate as usize], ..way })
    }

    fn way_by_lid(&self, to: &Destination) -> Result<Way, String> {
        let [mut local, mut remote] = [self.config.lid(), to.lid].map(station_of);
        if to.lid == 0 {
            return Err("the remote LID is 0".into());
        } else if to.has_grh && to.source_index != 0 {
            return Err(format!("GID {} is empty", to.source_index));
        } else if to.lid >= FIRST_MULTICAST_LID {
            if !(to.has_grh && to.gid.0[0] == 0xff) {
                return Err("a multicast LID needs a GRH with a multicast GID".into());
            }
            local.ip = gid(self.config.lid()).to_ip();
            remote.ip = to.gid.to_ip();
        }
        let mut way = Way::new(local, remote);
        way.path.traffic_class = to.service_level << 2 | if to.has_grh { HAS_GRH } else { 0 };
        Ok(way)
    }

    fn way_by_gid(&self, to: &Destination) -> Result<Way, String> {
        let index = to.source_index;
        let source = self.port.addresses.get(&index);
        let &RoceAddress { mac, gid, is_v2, .. } =
            source.ok_or_else(|| format!("RoCE address {index} is empty"))?;
        let ip = gid.to_ip();
        let remote_ip = to.gid.to_ip();
        if !is_v2 {
            return Err(format!(
                "RoCE address {index} is of version 1, whose packets are not modelled"
            ));
        } else if ip.is_ipv4() != remote_ip.is_ipv4() {
            return Err(format!("{gid} and {} are of different IP versions", to.gid));
        } else if remote_ip.is_multicast() && to.mac != Mac::of_group(remote_ip) {
            return Err(format!("{} is not the MAC address of {remote_ip}", to.mac));
        } else if !self.port.roce_enabled {
            return Err("roce_en is off in the NIC vport context".into());
        } else if to.mac == Mac::default() {
            return Err("the remote MAC address is zero; the card does no ARP".into());
        } else if to.udp_port < FIRST_UDP_PORT {
            return Err(format!("UDP port {} is below r_roce_min_src_udp_port", to.udp_port));
        }
        let mut way = Way::new(Station { mac, ip }, Station { mac: to.mac, ip: remote_ip });
        way.priority = to.priority;
        way.path.hop_limit = to.hop_limit;
        way.path.traffic_class = to.traffic_class;
        // The transport derives the UDP port from the flow label. This label is never 0, and yields
        // the port that the driver chose.
        way.path.flow_label = (to.udp_port ^ 3) & 0xffff;
        Ok(way)
    }

    pub fn owns(&self, station: Station) -> bool {
        if self.config.is_infiniband() {
            return station == station_of(self.config.lid());
        }
        self.port.roce_enabled && self.entry_of(station).is_some()
    }

    fn entry_of(&self, station: Station) -> Option<&RoceAddress> {
        let wanted = (station.mac, station.ip.into());
        self.port.addresses.values().find(|it| it.is_v2 && (it.mac, it.gid) == wanted)
    }

    /// The VLAN of one of the port's own addresses.
    pub fn vlan_of(&self, station: Station) -> Option<u16> {
        self.entry_of(station)?.vlan
    }

    pub fn origin_of(&self, packet: &Packet<'_>) -> Origin {
        let [.., high, low] = Gid::from(packet.source()).0;
        let header = packet.grh();
        let lid = u16::from_be_bytes([high, low]);
        let to = packet.recipient().ip;
        let (marks, own_gid) = match to {
            IpAddr::V4(_) => (header[21], gid(self.config.lid())),
            IpAddr::V6(group) => (header[0] << 4 | header[1] >> 4, group.into()),
        };
        let grh = (marks & HAS_GRH != 0).then(|| {
            let mut grh = [0; GRH_LEN];
            // The version, the length from the transport header to the ICRC, the next header.
            let len = (packet.payload.len().next_multiple_of(4) as u16 + 24).to_be_bytes();
            grh[..8].copy_from_slice(&[0x60, 0, 0, 0, len[0], len[1], 0x1b, 0]);
            grh[8..24].copy_from_slice(&gid(lid).0);
            grh[24..].copy_from_slice(&own_gid.0);
            grh
        });
        Origin { lid, service_level: marks >> 2 & 0xf, grh }
    }

    /// Sends a packet, to the link or to this port itself.
    pub fn send_packet(&mut self, mut frame: Vec<u8>, way: &Way) {
        let to = way.remote;
        if let Some(id) = self.vlan_of(way.local) {
            let tag = [VLAN, u16::from(way.priority) << 13 | id];
            frame.splice(TAG.start..TAG.start, tag.into_iter().flat_map(u16::to_be_bytes));
        }
        self.counters.count_packet(Direction::Transmitted, &frame, to.ip.is_multicast());
        if self.owns(to) {
            self.looped.push_back(frame);
        } else if self.port.carries(frame.len()) {
            self.outbox.frames.push(frame);
        }
    }
}
