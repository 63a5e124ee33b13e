//! The state machine of a QP.

use ibv_hermit::{Access, Mtu, Peer, Retries, Transport};

use super::address::{Destination, Way};
use super::channel::Channel;
use super::create::check_migration;
use super::view::{Rights, View};
use super::{Qp, Service, Source, State};
use crate::firmware::capabilities::LOG_MAX_READS;
use crate::firmware::objects::Kind;
use crate::firmware::port::check_port;
use crate::hca::Hca;
use crate::layout::{Field, ads, qp_2err_in, qp_2rst_in, qpc, rst2init_qp_in as modify};
use crate::refusal::{Outcome, Refusal};

/// Bits of `opt_param_mask`.
const RRE: u32 = 1 << 1;
const RAE: u32 = 1 << 2;
const RWE: u32 = 1 << 3;
const PKEY_INDEX: u32 = 1 << 4;
const Q_KEY: u32 = 1 << 5;
const RNR_TIMEOUT: u32 = 1 << 6;
const PM_STATE: u32 = 1 << 10;
const PORT: u32 = 1 << 16;

const fn in_path(field: Field) -> Field {
    Field { offset: qpc::primary_address_path.offset + field.offset, ..field }
}

const OPTIONAL: [(u32, Field); 8] = [
    (RRE, qpc::rre),
    (RAE, qpc::rae),
    (RAE, qpc::atomic_mode),
    (RWE, qpc::rwe),
    (PKEY_INDEX, in_path(ads::pkey_index)),
    (Q_KEY, qpc::q_key),
    (RNR_TIMEOUT, qpc::min_rnr_nak),
    (PORT, in_path(ads::vhca_port_num)),
];

/// A QP state transition. It reads only these fields of its context, and those that its mask names.
struct Step {
    from: State,
    to: State,
    takes: &'static [Field],
    /// The mask may have these bits, as far as the service has them.
    optional: u32,
}

const RIGHTS: u32 = RRE | RAE | RWE;
const RESET_TO_INIT: Step = Step {
    from: State::Reset,
    to: State::Init,
    takes: &[
        qpc::rre,
        qpc::rwe,
        qpc::rae,
        qpc::atomic_mode,
        qpc::q_key,
        qpc::counter_set_id,
        in_path(ads::pkey_index),
        in_path(ads::vhca_port_num),
    ],
    optional: 0,
};
const INIT_TO_INIT: Step = Step {
    from: State::Init,
    to: State::Init,
    takes: &[],
    optional: RIGHTS | PKEY_INDEX | Q_KEY | PORT,
};
const INIT_TO_RTR: Step = Step {
    from: State::Init,
    to: State::Rtr,
    takes: &[
        qpc::mtu,
        qpc::log_msg_max,
        qpc::remote_qpn,
        qpc::next_rcv_psn,
        qpc::min_rnr_nak,
        qpc::log_rra_max,
    ],
    optional: RIGHTS | PKEY_INDEX | Q_KEY,
};
const RTR_TO_RTS: Step = Step {
    from: State::Rtr,
    to: State::Rts,
    takes: &[
        qpc::next_send_psn,
        qpc::retry_count,
        qpc::rnr_retry,
        qpc::log_sra_max,
        qpc::log_ack_req_freq,
        in_path(ads::ack_timeout),
    ],
    optional: RIGHTS | Q_KEY | RNR_TIMEOUT | PM_STATE,
};
const RTS_TO_RTS: Step = Step { from: State::Rts, takes: &[], ..RTR_TO_RTS };

fn options_of(service: Service) -> u32 {
    let common = PKEY_INDEX | PORT;
    match service {
        Service::Uc => common | RWE | PM_STATE,
        _ if service.is_datagram() => common | Q_KEY,
        _ => common | RIGHTS | RNR_TIMEOUT | PM_STATE,
    }
}

/// From a context's `rre`, `rwe`, `rae` and `atomic_mode`.
pub fn rights(context: &[u8], fields: [Field; 4]) -> Outcome<Rights> {
    let [read, write, atomic, mode] = fields.map(|field| field.get(context));
    require!(
        mode <= 5 && (atomic == 0 || mode > 0),
        BadParameter,
        "atomic_mode {mode} does not suit rae and the capabilities"
    );
    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, read == 1);
    access.set(Access::REMOTE_WRITE, write == 1);
    access.set(Access::REMOTE_ATOMIC, atomic == 1);
    Ok(Rights { access, masked_atomics: mode >= 3, qp: 0 })
}

fn rights_of_qp(qp: u32, context: &[u8]) -> Outcome<Rights> {
    Ok(Rights { qp, ..rights(context, [qpc::rre, qpc::rwe, qpc::rae, qpc::atomic_mode])? })
}

pub fn path_mtu(code: u32, most: u32) -> Outcome<Mtu> {
    let mtu = Mtu::from_code(code as u8)
        .ok_or_else(|| refusal!(BadParameter, "no MTU has code {code}"))?;
    require!(mtu.bytes() <= most, BadParameter, "the port carries a path MTU of at most {most}");
    Ok(mtu)
}

fn reads(context: &[u8], field: Field) -> Outcome<u8> {
    let name = field.name;
    let log = field.get(context);
    require!(log <= LOG_MAX_READS, BadParameter, "{name} is {log}, over the capability");
    Ok(1 << log)
}

fn refused(error: ibv_hermit::Error) -> Refusal {
    refusal!(BadParameter, "the transport refuses it: {error}")
}

pub fn start(channel: &mut Channel, context: &[u8], psn: u32) -> Outcome {
    let retries = Retries {
        timeout: in_path(ads::ack_timeout).get(context) as u8,
        count: qpc::retry_count.get(context) as u8,
        rnr_count: qpc::rnr_retry.get(context) as u8,
    };
    channel.start(psn, retries, reads(context, qpc::log_sra_max)?).map_err(refused)
}

impl Hca {
    /// Performs a transition. `finish` sees the QP with its new context; if it fails, the old
    /// context is restored.
    fn transition(
        &mut self,
        input: &[u8],
        step: &Step,
        finish: impl FnOnce(&mut Self, &mut Qp, &[u8]) -> Outcome,
    ) -> Outcome {
        self.on_qp((Kind::Qp, modify::qpn.get(input)), |hca, qp| {
            let given = modify::qpc.of(input);
            let mask = modify::opt_param_mask.get(input);
            let state = qp.state;
            let service = qp.service;
            require!(state == step.from, BadQpState, "the QP is in state {state:?}");
            require!(
                qpc::st.get(given) == service as u32,
                BadParameter,
                "qpc.st is not {service:?}"
            );
            check_migration(given)?;
            let surplus = mask & !(step.optional & options_of(service));
            require!(surplus == 0, BadParameter, "opt_param_mask cannot have {surplus:#x} here");

            let mut context = qp.context.clone();
            let chosen = OPTIONAL.iter().filter(|(bit, _)| mask & bit != 0).map(|(_, field)| field);
            for field in step.takes.iter().chain(chosen) {
                field.set(&mut context, field.get(given));
            }
            check_port(in_path(ads::vhca_port_num).get(&context))?;
            let pkey = in_path(ads::pkey_index).get(&context);
            require!(pkey == 0, BadParameter, "P_Key {pkey} is empty");
            let rights = rights_of_qp(qp.number, &context)?;

            let former = std::mem::replace(&mut qp.context, context);
            finish(hca, qp, given).inspect_err(|_| qp.context = former)?;
            qp.channels.iter().for_each(|channel| channel.view.state().rights = rights);
            qp.state = step.to;
            Ok(())
        })
    }

    pub fn reset_to_init(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.transition(input, &RESET_TO_INIT, |hca, qp, given| {
            let own = matches!(qp.source, Source::Own(_));
            let repeated = [
                (qpc::pd, qp.service != Service::Umr),
                (qpc::cqn_snd, qp.send_ring.is_some() && qp.service != Service::Dci),
                (qpc::cqn_rcv, own || matches!(qp.source, Source::Shared(_))),
                (qpc::dbr_addr, own),
            ];
            for (field, _) in repeated.into_iter().filter(|(_, matters)| *matters) {
                let name = field.name;
                let same = field.get64(given) == field.get64(&qp.context);
                require!(same, BadParameter, "qpc.{name} must be as in CREATE_QP");
            }
            qp.pd = if qp.service == Service::Umr { qpc::pd.get(given) } else { qp.pd };
            match qpc::counter_set_id.get(given) {
                0 => Ok(()),
                counter => hca.objects.find(Kind::Counter, counter).map(drop),
            }
        })
    }

    pub fn init_to_init(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.transition(input, &INIT_TO_INIT, |_, _, _| Ok(()))
    }

    pub fn init_to_rtr(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.transition(input, &INIT_TO_RTR, |hca, qp, given| {
            let log_limit = qpc::log_msg_max.get(given);
            require!((8..=30).contains(&log_limit), BadParameter, "log_msg_max is {log_limit}");
            let most = if qp.service == Service::Dci { hca.active_mtu() } else { u32::MAX };
            path_mtu(qpc::mtu.get(given), most)?;
            if qp.service.is_connected() {
                let path = &qpc::primary_address_path.of(given)[..ads::LAYOUT.len()];
                check_port(ads::vhca_port_num.get(path))?;
                let way = hca.way_to(&Destination::of_path(path));
                let way = way.map_err(|why| refusal!(BadParameter, "the path is wrong: {why}"))?;
                qp.channels = vec![hca.connect(qp, way, qpc::remote_qpn.get(given))?];
                qpc::primary_address_path.put(&mut qp.context, path);
            }
            Ok(())
        })
    }

    pub(super) fn connect(&self, qp: &Qp, way: Way, qp_number: u32) -> Outcome<Channel> {
        let context = &qp.context;
        let transport = match qp.service {
            Service::Rc => Transport::Rc,
            Service::Uc => Transport::Uc,
            _ if qp.send_ring.is_some() => Transport::XrcSend,
            _ => Transport::XrcReceive,
        };
        let peer = Peer {
            path: way.path,
            mtu: path_mtu(qpc::mtu.get(context), self.active_mtu())?,
            qp_number,
            psn: qpc::next_rcv_psn.get(context),
            max_incoming_reads: reads(context, qpc::log_rra_max)?,
            min_rnr_timer: qpc::min_rnr_nak.get(context) as u8,
        };
        let view = View::new(self.keys.clone(), rights_of_qp(qp.number, context)?);
        Channel::open(transport, qp.pd, way, peer, view).map_err(refused)
    }

    pub fn rtr_to_rts(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.transition(input, &RTR_TO_RTS, |hca, qp, given| {
            if qp.service == Service::Qp0 {
                hca.wake_at(qp.number, hca.now);
            }
            reads(given, qpc::log_sra_max)?;
            qp.next_psn = qpc::next_send_psn.get(given);
            qp.channels.iter_mut().try_for_each(|channel| start(channel, &qp.context, qp.next_psn))
        })
    }

    pub fn rts_to_rts(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.transition(input, &RTS_TO_RTS, |_, _, _| Ok(()))
    }

    pub fn move_to_error(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.on_qp((Kind::Qp, qp_2err_in::qpn.get(input)), |hca, qp| {
            hca.enter_error(qp);
            Ok(())
        })
    }

    pub fn move_to_reset(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.on_qp((Kind::Qp, qp_2rst_in::qpn.get(input)), |_, qp| {
            qp.state = State::Reset;
            qp.has_heard_peer = false;
            qp.backlog.clear();
            qp.channels.clear();
            qp.send_ring.iter_mut().for_each(|ring| ring.fetched = 0);
            if let Source::Own(ring) = &mut qp.source {
                ring.rewind();
            }
            Ok(())
        })
    }
}
