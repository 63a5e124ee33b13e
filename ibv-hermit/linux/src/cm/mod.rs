//! The connection manager's calls, through librdmacm. Linux keeps QP1 to its kernel.
//!
//! The program owns its queue pairs, so they are moved here with the kernel's attributes.

mod connection;
mod events;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ptr;

use ibv_hermit::cm::{Event, Id, Parameters, PortSpace, Service};
use ibv_hermit::platform::Cycles;
use ibv_hermit::{Device, Error, Gid, Path, QueuePair, Result, Transition};
use ibv_hermit_abi::*;
use rustix::event::PollFlags;
use socket2::SockAddr;

use self::connection::{Connection, State};
use crate::device::{descriptor, never_block};
use crate::library::{self, Cm, Object, check};
use crate::queue_pair::on_the_way_to;
use crate::{LinuxDevice, clock};

const RESOLUTION_MS: i32 = 3000;

pub struct SystemManager {
    library: &'static Cm,
    channel: Object<rdma_event_channel>,
    /// Unspecified on InfiniBand, whose GIDs hold no IP address.
    own_ip: Ipv4Addr,
    /// The way to any peer, but for its GID.
    template: Path,
    /// Listeners too. An identifier's context is its number.
    connections: BTreeMap<Id, Connection>,
    last_id: u32,
}

impl SystemManager {
    pub fn new(device: &LinuxDevice, port: u8, gid_index: u8) -> Result<Self> {
        let library = library::cm()?;
        let own_ip =
            device.gid(port, gid_index)?.and_then(Gid::to_ipv4).unwrap_or(Ipv4Addr::UNSPECIFIED);
        // SAFETY: the channel lives until this value is dropped.
        let channel = unsafe {
            Object::created("rdma_create_event_channel", (library.rdma_create_event_channel)())?
        };
        let template = Path { port, ..Path::new(Gid::default(), gid_index) };
        let manager =
            Self { library, channel, own_ip, template, connections: BTreeMap::new(), last_id: 0 };
        never_block(descriptor(&manager.channel, manager.channel.fd))?;
        Ok(manager)
    }

    /// An identifier whose calls wait for their outcome, until it is moved to the channel.
    fn create(&self, space: PortSpace, state: State) -> Result<Connection> {
        let mut raw = ptr::null_mut();
        // SAFETY: the identifier lives until the connection is dropped.
        let id = unsafe {
            let status = (self.library.rdma_create_id)(
                ptr::null_mut(),
                &mut raw,
                ptr::null_mut(),
                space as u32,
            );
            check("rdma_create_id", status).and_then(|()| Object::created("rdma_create_id", raw))?
        };
        Ok(Connection::new(self.library, id, state))
    }

    fn keep(&mut self, connection: Connection) -> Id {
        self.last_id += 1;
        // SAFETY: the field is the program's own.
        unsafe {
            (*connection.id.raw()).context = ptr::without_provenance_mut(self.last_id as usize)
        };
        self.connections.insert(Id::new(self.last_id), connection);
        Id::new(self.last_id)
    }

    fn in_state(&mut self, id: Id, state: State) -> Result<&mut Connection> {
        let connection =
            self.connections.get_mut(&id).filter(|connection| connection.state == state);
        connection.ok_or(Error::Invalid("the identifier is not in the state for this call"))
    }
}

impl Service<LinuxDevice> for SystemManager {
    fn local_address(&self) -> Ipv4Addr {
        self.own_ip
    }

    fn listen(&mut self, space: PortSpace, port: u16, backlog: u32) -> Result<Id> {
        let listener = self.create(space, State::Listening)?;
        let (id, address) =
            (listener.id.raw(), SockAddr::from(SocketAddrV4::new(self.own_ip, port)));
        // SAFETY: the identifier, the channel and the address live.
        unsafe {
            check("rdma_migrate_id", (self.library.rdma_migrate_id)(id, self.channel.raw()))?;
            check("rdma_bind_addr", (self.library.rdma_bind_addr)(id, address.as_ptr().cast()))?;
            check("rdma_listen", (self.library.rdma_listen)(id, backlog.clamp(1, 1 << 16) as i32))?;
        }
        Ok(self.keep(listener))
    }

    fn resolve(&mut self, space: PortSpace, server: SocketAddrV4) -> Result<Id> {
        let connection = self.create(space, State::Resolved)?;
        let [from, to] = [SocketAddrV4::new(self.own_ip, 0), server].map(SockAddr::from);
        // SAFETY: the identifier and the addresses live.
        let status = unsafe {
            (self.library.rdma_resolve_addr)(
                connection.id.raw(),
                from.as_ptr().cast(),
                to.as_ptr().cast(),
                RESOLUTION_MS,
            )
        };
        check("rdma_resolve_addr", status)
            .map_err(|error| on_the_way_to((*server.ip()).into(), error))?;
        Ok(self.keep(connection))
    }

    fn connect(
        &mut self,
        id: Id,
        qp: &QueuePair<LinuxDevice>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        let (library, channel) = (self.library, self.channel.raw());
        let connection = self.in_state(id, State::Resolved)?;
        let (mut terms, raw) = (connection.adopt(qp, parameters, [56, 180])?, connection.id.raw());
        connection.set_option(RDMA_OPTION_ID_TOS, parameters.type_of_service)?;
        // SAFETY: the identifier and the channel live.
        check("rdma_resolve_route", unsafe { (library.rdma_resolve_route)(raw, RESOLUTION_MS) })?;
        if connection.is_reliable()
            && parameters.mtu.is_some_and(|mtu| Some(mtu) != connection.mtu())
        {
            return Err(Error::Unsupported(
                "rdma_cm with another path MTU than the route's, on Linux",
            ));
        }
        // SAFETY: so does the private data.
        unsafe {
            check("rdma_migrate_id", (library.rdma_migrate_id)(raw, channel))?;
            check("rdma_connect", (library.rdma_connect)(raw, &mut terms))?;
        }
        connection.state = State::Requesting;
        Ok(())
    }

    fn accept(
        &mut self,
        id: Id,
        qp: &QueuePair<LinuxDevice>,
        parameters: &Parameters<'_>,
    ) -> Result<()> {
        let accept = self.library.rdma_accept;
        let connection = self.in_state(id, State::Asked)?;
        let mut terms = connection.adopt(qp, parameters, [196, 136])?;
        connection.start()?;
        // SAFETY: the identifier and the private data live.
        check("rdma_accept", unsafe { accept(connection.id.raw(), &mut terms) })?;
        connection.state = if connection.is_reliable() { State::Connected } else { State::Over };
        Ok(())
    }

    fn reject(&mut self, id: Id, private_data: &[u8]) -> Result<()> {
        let reject = self.library.rdma_reject;
        let connection = self.in_state(id, State::Asked)?;
        let len = connection.private_len(private_data, [148, 136])?;
        connection.state = State::Over;
        // SAFETY: the identifier and the private data live.
        check("rdma_reject", unsafe { reject(connection.id.raw(), private_data.as_ptr(), len) })
    }

    fn disconnect(&mut self, id: Id) -> Result<bool> {
        let connection = self
            .connections
            .get_mut(&id)
            .ok_or(Error::Invalid("the identifier is no connection"))?;
        connection.qp.take().map_or(Ok(()), |qp| qp.modify(Transition::Error))?;
        if connection.state == State::Connected {
            // It fails if the peer's goodbye has just come, whose event is then on its way.
            connection.say_goodbye();
            connection.state = State::Disconnecting;
        }
        Ok(connection.state == State::Disconnecting)
    }

    fn destroy(&mut self, id: Id) -> Result<()> {
        match self.connections.get(&id).map(|connection| connection.state) {
            Some(State::Asked) => self.reject(id, &[])?,
            Some(_) => drop(self.disconnect(id)?),
            None => {}
        }
        self.connections.remove(&id);
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        self.next_event()
    }

    fn sleep(&self, deadline: Cycles) {
        clock::sleep_on(descriptor(&self.channel, self.channel.fd), PollFlags::IN, deadline);
    }
}

impl Drop for SystemManager {
    fn drop(&mut self) {
        self.connections.clear();
        // SAFETY: no identifier is left on it.
        unsafe { (self.library.rdma_destroy_event_channel)(self.channel.raw()) };
    }
}
