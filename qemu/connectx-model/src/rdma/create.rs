//! Creating, querying and destroying QPs.

use super::{Qp, Service, Source};
use crate::completions::Reporter;
use crate::firmware::objects::Kind;
use crate::hca::Hca;
use crate::layout::*;
use crate::refusal::Outcome;
use crate::rings::{BLOCK, PageList, ReceiveRing, SendRing, check_record};

const OWN_QUEUE: u32 = 0;
const SHARED_QUEUE: u32 = 1;
const NO_QUEUE: u32 = 3;
const MIGRATED: u32 = 3;

/// Checks the migration state, which every command with a `qpc` must set.
pub fn check_migration(context: &[u8]) -> Outcome {
    require!(qpc::pm_state.get(context) == MIGRATED, BadParameter, "qpc.pm_state must be 3");
    Ok(())
}

impl Hca {
    fn service_of(&self, context: &[u8]) -> Outcome<Service> {
        use Service::*;
        let code = qpc::st.get(context);
        let found = [Rc, Uc, Ud, Xrc, Dci, Qp0, Qp1, Umr].into_iter().find(|&s| s as u32 == code);
        let service =
            found.ok_or_else(|| refusal!(BadParameter, "there is no service type {code}"))?;
        require!(service != Qp0 || self.config.is_infiniband(), BadParameter, "RoCE has no QP0");
        require!(
            !matches!(service, Qp0 | Qp1) || self.qps.values().all(|qp| qp.service != service),
            ResourceBusy,
            "the port has a {service:?} already"
        );
        Ok(service)
    }

    pub fn create_qp(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let context = &create_qp_in::qpc.of(input)[..qpc::LAYOUT.len()];
        let get = |field: Field| field.get(context);
        let service = self.service_of(context)?;
        check_migration(context)?;
        let may_scatter = self.config.is_cx6dx() && matches!(service, Service::Rc | Service::Uc);
        let scatter = get(qpc::cs_res);
        require!(scatter <= may_scatter.into(), BadParameter, "qpc.cs_res cannot be {scatter}");
        let log_limit = self.capabilities.general(cmd_hca_cap::log_max_qp);
        require!(self.qps.len() < 1 << log_limit, LimitExceeded, "log_max_qp is {log_limit}");

        // The buffer holds the receive queue, then the send queue.
        let shape = (get(qpc::log_rq_size), get(qpc::log_rq_stride) + 4);
        let kind = get(qpc::rq_type);
        let has_sq = !qpc::no_sq.is_set(context);
        let receive_len = if kind == OWN_QUEUE { 1 << (shape.0 + shape.1) } else { 0 };
        let send_len = if has_sq { (BLOCK as u64) << get(qpc::log_sq_size) } else { 0 };
        require!(
            receive_len % BLOCK as u64 == 0,
            BadParameter,
            "the receive queue is under 64 bytes"
        );
        let (buffer, record) = match receive_len + send_len {
            0 => Default::default(),
            len => {
                let list = create_qp_in::pas.of(input);
                let log_size = get(qpc::log_page_size);
                let buffer =
                    PageList::of_queue(&self.bus, list, log_size, get(qpc::page_offset), len)?;
                (buffer, check_record(&self.bus, qpc::dbr_addr.get64(context))?)
            }
        };

        let pd = get(qpc::pd);
        let uar = get(qpc::uar_page);
        let srq = get(qpc::srqn_rmpn_xrqn);
        let mut needs = vec![(Kind::Cq, get(qpc::cqn_snd)), (Kind::Cq, get(qpc::cqn_rcv))];
        needs.extend((service != Service::Umr).then_some((Kind::Pd, pd)));
        needs.extend(has_sq.then_some((Kind::Uar, uar)));
        let source = match (kind, service) {
            (SHARED_QUEUE, Service::Xrc) => {
                needs.push((Kind::Xrcd, get(qpc::xrcd)));
                Source::XrcDomain(get(qpc::xrcd))
            }
            (SHARED_QUEUE, _) => {
                needs.push((Kind::Rmp, srq));
                if service == Service::Dci { Source::Nothing } else { Source::Shared(srq) }
            }
            (NO_QUEUE, _) => Source::Nothing,
            (OWN_QUEUE, _) if !matches!(service, Service::Xrc | Service::Dci) => {
                Source::Own(ReceiveRing::new(buffer.clone(), shape, record, false)?)
            }
            _ => {
                return Err(refusal!(
                    BadParameter,
                    "a QP of {service:?} cannot have rq_type {kind}"
                ));
            }
        };

        let number = self.objects.create(Kind::Qp, &needs)?;
        let mut qp = Qp::new(number, service, context, pd, source);
        let reporter =
            |cq| Reporter { cq: get(cq), queue: number, user_index: get(qpc::user_index) };
        qp.sends = reporter(qpc::cqn_snd);
        qp.receives = reporter(qpc::cqn_rcv);
        qp.send_ring = has_sq.then(|| SendRing {
            buffer,
            start: receive_len,
            log_size: get(qpc::log_sq_size),
            record: record + 4,
            uar,
            fetched: 0,
        });
        self.qps.insert(number, qp.into());
        if service == Service::Qp1 {
            self.management_qp = Some(number);
        }
        create_qp_out::qpn.set(output, number);
        Ok(())
    }

    pub fn query_qp(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        self.on_qp((Kind::Qp, query_qp_in::qpn.get(input)), |_, qp| {
            query_qp_out::qpc.put(output, &qp.context);
            let context = query_qp_out::qpc.of_mut(output);
            qpc::state.set(context, qp.state as u8);
            if let Some(channel) = qp.channels.first() {
                qpc::next_rcv_psn.set(context, channel.engine.expected_psn(channel.qp).value());
            }
            Ok(())
        })
    }

    pub fn destroy_qp(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        let number = self.objects.find(Kind::Qp, destroy_qp_in::qpn.get(input))?;
        require!(self.qps[&number].groups.is_empty(), ResourceBusy, "it is in a multicast group");
        self.qps.remove(&self.objects.destroy(Kind::Qp, number)?);
        self.management_qp.take_if(|qp| *qp == number);
        Ok(())
    }
}
