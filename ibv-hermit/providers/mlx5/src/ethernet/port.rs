//! Brings an Ethernet port up.

use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use ibv_hermit::platform::Clock;
use ibv_hermit::{Error, LinkLayer, Mac, Mtu, PortAttributes, Result};
use ibv_hermit_hal::qos::{Priorities, Trust};
use spin::Once;
use spin::mutex::SpinMutex;

use super::flows::Steering;
use super::gids::{GID_TABLE_LEN, Gids};
use super::groups::Groups;
use super::qos;
use crate::firmware::{Base, Capabilities, Command, Firmware, Kind};
use crate::hca::Hca;
use crate::layout::contexts::{
    cmd_hca_cap, mac_address_layout, modify_nic_vport_field_select as select, nic_vport_context,
    paos_reg, per_protocol_networking_offload_caps as offloads, pmtu_reg, tisc,
};
use crate::layout::messages::{
    create_tis_in, delete_l2_table_entry_in, modify_nic_vport_context_in, modify_vport_state_in,
    query_nic_vport_context_out, query_vport_state_out, set_l2_table_entry_in,
};
use crate::layout::{Bits, Field, op};
use crate::queues::MAX_INLINE_HEADERS;
use crate::{Bus, Options};

pub const PMTU: u16 = 0x5003;
const PAOS: u16 = 0x5006;
const UP: u8 = 1;
const DOWN: u8 = 2;
/// The vport of the card's own switch that leads to the port, and the state in which it follows the port.
const UPLINK: u16 = 2;
const AUTO: u8 = 2;

/// The card's MTU counts the header, a VLAN tag and the checksum.
const FRAMING: u32 = 22;
/// The bytes that Linux reserves for RoCE headers, whatever the RoCE version.
const ROCE_HEADERS: u32 = 96;

pub struct EthernetPort {
    pub mac: Mac,
    pub mtu: u16,
    pub path_mtu: Mtu,
    pub vlan: Option<u16>,
    pub pfc: Priorities,
    /// How many leading bytes of each frame the card needs inline in the WQE.
    pub inline_headers: usize,
    pub(super) transport_domain: u32,
    pub(super) tis: u32,
    pub(super) steering: SpinMutex<Option<Steering>>,
    pub(super) has_raw_users: AtomicBool,
    pub(super) gids: Gids,
    pub(super) groups: SpinMutex<Groups>,
    /// The TIR of the queue for the IP stack.
    pub(super) own_receiver: Once<u32>,
}

/// The command that sets the part of the port's context that `selector` names.
pub(super) fn change(selector: Field, context: Bits) -> Command {
    Command::new(op::MODIFY_NIC_VPORT_CONTEXT)
        .put(modify_nic_vport_context_in::field_select, Bits::new(select::BITS).set(selector, true))
        .put(modify_nic_vport_context_in::nic_vport_context, context)
}

pub(super) fn blank() -> Bits {
    Bits::new(nic_vport_context::BITS)
}

fn mac_layout(mac: Mac) -> Bits {
    Bits::new(mac_address_layout::BITS).put(mac_address_layout::mac_addr_47_32, mac.0)
}

pub(super) enum List {
    Unicast = 0,
    Multicast = 1,
}

/// The command that replaces one of the function's lists of addresses.
pub(super) fn list_addresses(list: List, addresses: &[Mac]) -> Command {
    let entries: Vec<u8> = addresses.iter().flat_map(|&mac| mac_layout(mac).0).collect();
    let context = blank()
        .set(nic_vport_context::allowed_list_type, list as u8)
        .set(nic_vport_context::allowed_list_size, addresses.len() as u64)
        .put(nic_vport_context::current_uc_mac_address, entries);
    change(select::addresses_list, context)
}

fn vport_context<B: Bus>(firmware: &mut Firmware<B>) -> Result<Bits> {
    let reply = firmware.execute(Command::new(op::QUERY_NIC_VPORT_CONTEXT))?;
    Ok(reply.part(query_nic_vport_context_out::nic_vport_context))
}

/// Asks for the requested MTU, or else the port's current one, and returns what the function got.
fn choose_mtu<B: Bus>(
    firmware: &mut Firmware<B>,
    base: &Base<B>,
    requested: Option<u16>,
) -> Result<u16> {
    let query = Bits::new(pmtu_reg::BITS).set(pmtu_reg::local_port, 1_u8);
    let port = firmware.read_register(PMTU, query.clone())?;
    let payload = |framed: u32| framed.saturating_sub(FRAMING) as u16;
    let wanted = requested.unwrap_or(payload(port.get(pmtu_reg::oper_mtu)));
    Error::check_limit("Ethernet MTU", wanted.into(), payload(port.get(pmtu_reg::max_mtu)).into())?;
    let framed = u32::from(wanted) + FRAMING;
    let written = firmware.write_register(PMTU, query.clone().set(pmtu_reg::admin_mtu, framed));
    base.optional("set the port's MTU", written)?;
    let written =
        firmware.execute(change(select::mtu, blank().set(nic_vport_context::mtu, framed)));
    base.optional("set the function's MTU", written)?;
    // Old firmware does not report the function's.
    let got = payload(match vport_context(firmware)?.get(nic_vport_context::mtu) {
        0 => firmware.read_register(PMTU, query)?.get(pmtu_reg::oper_mtu),
        framed => framed,
    });
    if got < wanted {
        base.warn(format_args!(
            "the MTU is {got}, and not {wanted}; raise that of the physical function"
        ));
    }
    Ok(got.min(wanted))
}

/// Tells the switches inside the card which frames are for this function.
fn announce<B: Bus>(
    firmware: &mut Firmware<B>,
    base: &Base<B>,
    capabilities: &Capabilities,
    mac: Mac,
) -> Result<()> {
    base.optional("list its MAC address", firmware.execute(list_addresses(List::Unicast, &[mac])))?;
    if capabilities.has(cmd_hca_cap::eswitch_manager)
        && capabilities.has(cmd_hca_cap::log_max_l2_table)
    {
        let entry = Command::new(op::SET_L2_TABLE_ENTRY)
            .set(set_l2_table_entry_in::table_index, 0_u8)
            .put(set_l2_table_entry_in::mac_address, mac_layout(mac));
        if base.optional("enter its MAC address at the port", firmware.execute(entry))?.is_some() {
            let undo = Command::new(op::DELETE_L2_TABLE_ENTRY);
            firmware.remember(0, undo.set(delete_l2_table_entry_in::table_index, 0_u8));
        }
    }
    Ok(())
}

fn set_port_state<B: Bus>(firmware: &mut Firmware<B>, state: u8) -> Result<()> {
    let contents = Bits::new(paos_reg::BITS)
        .set(paos_reg::local_port, 1_u8)
        .set(paos_reg::admin_status, state)
        .set(paos_reg::ase, true);
    firmware.write_register(PAOS, contents)
}

/// Linux takes both the port and the uplink down when it lets go of a physical function.
fn bring_up<B: Bus>(
    firmware: &mut Firmware<B>,
    base: &Base<B>,
    capabilities: &Capabilities,
) -> Result<()> {
    base.optional("bring the port up", set_port_state(firmware, UP))?;
    if capabilities.has(cmd_hca_cap::uplink_follow)
        && capabilities.has(cmd_hca_cap::eswitch_manager)
    {
        let command = Command::new(op::MODIFY_VPORT_STATE).variant(UPLINK);
        let raised = firmware.execute(command.set(modify_vport_state_in::admin_state, AUTO));
        base.optional("bring the uplink up", raised)?;
    }
    Ok(())
}

impl EthernetPort {
    /// Brings the port up, without waiting for the link.
    pub fn start<B: Bus>(
        firmware: &mut Firmware<B>,
        base: &Base<B>,
        capabilities: &Capabilities,
        is_virtual: bool,
        options: &Options,
    ) -> Result<Self> {
        if !capabilities.has(cmd_hca_cap::eth_net_offloads) {
            return Err(base.lacks("Ethernet queues"));
        }
        let context = vport_context(firmware)?;
        let address = context.part(nic_vport_context::permanent_address);
        let mac = match *address.0.last_chunk().expect("it has 8 bytes") {
            // The host gave this virtual function no MAC address. One that follows the IP address
            // stays right in the peers' caches from one boot to the next.
            [0, 0, 0, 0, 0, 0] => {
                let unique = options.ipv4.map_or(base.platform().now() as u32, Ipv4Addr::to_bits);
                let [a, b, c, d] = unique.to_be_bytes();
                Mac([2, 0x48, a, b, c, d])
            }
            permanent => Mac(permanent),
        };
        let by_port = 1;
        let not_at_all = 2;
        let mut inline_mode = match capabilities.ethernet.get(offloads::wqe_inline_mode) {
            mode if mode == by_port => context.get(nic_vport_context::min_wqe_inline_mode),
            mode => (mode != not_at_all).into(),
        };
        let mtu = choose_mtu(firmware, base, options.ethernet_mtu)?;
        let path_mtu = Mtu::ALL.into_iter().rfind(|path| path.bytes() + ROCE_HEADERS <= mtu.into());
        let path_mtu = path_mtu.ok_or(Error::Invalid("the link's MTU is too small for RoCE"))?;
        announce(firmware, base, capabilities, mac)?;
        if is_virtual && options.qos != Default::default() {
            return Err(base.lacks("trust and PFC on a virtual function; set them on its host"));
        }
        // A change of PFC takes effect when the link next comes up.
        if qos::apply(firmware, base, capabilities, &options.qos)? {
            set_port_state(firmware, DOWN)?;
        }
        if !is_virtual {
            bring_up(firmware, base, capabilities)?;
        }
        // A card that needs the Ethernet header inline then needs the DSCP there too.
        if inline_mode == 1 && qos::trust(firmware, capabilities) == Some(Trust::Dscp) {
            inline_mode += 1;
        }
        let pfc = qos::flow_control(firmware).map(|(pfc, _)| pfc).unwrap_or_default();
        let transport_domain =
            firmware.create(&Kind::TRANSPORT_DOMAIN, Command::new(op::ALLOC_TRANSPORT_DOMAIN))?;
        let sender = Bits::new(tisc::BITS).set(tisc::transport_domain, transport_domain);
        let tis = firmware
            .create(&Kind::TIS, Command::new(op::CREATE_TIS).put(create_tis_in::ctx, sender))?;
        Ok(Self {
            mac,
            mtu,
            path_mtu,
            vlan: options.vlan,
            pfc,
            inline_headers: [0, 18]
                .get(inline_mode as usize)
                .copied()
                .unwrap_or(MAX_INLINE_HEADERS),
            transport_domain,
            tis,
            steering: None.into(),
            has_raw_users: false.into(),
            gids: Gids::default(),
            groups: Default::default(),
            own_receiver: Once::new(),
        })
    }

    pub fn note_raw_user(&self) {
        self.has_raw_users.store(true, Relaxed);
    }

    pub fn has_raw_users(&self) -> bool {
        self.has_raw_users.load(Relaxed)
    }
}

impl<B: Bus> Hca<B> {
    pub fn ethernet_attributes(&self, port: &EthernetPort) -> Result<PortAttributes> {
        let state = self.firmware().execute(Command::new(op::QUERY_VPORT_STATE))?;
        Ok(PortAttributes {
            active: state.get(query_vport_state_out::state) == u32::from(UP),
            link_layer: LinkLayer::Ethernet,
            active_mtu: port.path_mtu,
            max_message: self.max_message(),
            gid_table_len: GID_TABLE_LEN,
            lid: 0,
            mac: port.mac,
            ethernet_mtu: port.mtu,
        })
    }
}
