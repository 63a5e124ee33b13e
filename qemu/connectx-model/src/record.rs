//! The log and the trace.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Values in hexadecimal, by name. Those that are zero are left out.
pub type Fields = BTreeMap<String, String>;

/// Something that a card did. In a trace file each is one line of JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Record {
    /// The card executed a command. Only in a trace.
    Command {
        /// As in `mlx5_ifc.h`, without `MLX5_CMD_OP_`.
        name: String,
        /// Its input, under that header's names.
        fields: Fields,
    },
    /// The card fetched a WQE from a send queue. Only in a trace.
    Wqe {
        /// Its opcode, such as `RDMA_WRITE`.
        name: String,
        /// The QP or SQ.
        queue: u32,
        /// Its segments.
        fields: Fields,
    },
    /// The whole of the last request was also written to a BlueFlame register. Only in a trace.
    BlueFlame {
        /// The QP or SQ.
        queue: u32,
    },
    /// A command failed.
    Refusal {
        /// Its name.
        command: String,
        /// The status in its output.
        status: u8,
        /// The syndrome in its output.
        syndrome: u32,
        /// Why it failed.
        reason: String,
    },
    /// The driver broke a rule outside a command.
    Violation {
        /// The rule that was broken.
        reason: String,
    },
    /// Something worth knowing that need not be the driver's fault.
    Note {
        /// The note's text.
        text: String,
    },
}

/// Fields whose values differ from run to run: numbers of objects, addresses, keys and counters.
const INCIDENTAL: &str = "qpn pd uar_page user_index cqn_snd cqn_rcv cqn xrcd srqn_rmpn_xrqn \
    srqn_xrqn dbr_addr counter_set_id remote_qpn next_rcv_psn next_send_psn udp_sport page_offset \
    log_page_size rgid_rip rmac_47_32 rmac_31_0 rlid wqe_index address lkey rkey dqp_dct srqn rmac \
    rgid sqn rqn tis_num_0 log_wq_pg_sz db_record_addr_h db_record_addr_l start_addr mkey_7_0 \
    translations_octword_size translations_octword_actual_size len";

impl Record {
    /// Whether the driver did something wrong.
    pub fn is_complaint(&self) -> bool {
        matches!(self, Self::Refusal { .. } | Self::Violation { .. })
    }

    /// Whether it belongs only in a trace.
    pub fn is_trace(&self) -> bool {
        !self.is_complaint() && !matches!(self, Self::Note { .. })
    }

    /// The name and the fields of a command or a request, without the fields whose values differ
    /// from run to run. Two drivers that do the same thing give the same result.
    pub fn essence(&self) -> Option<(String, Fields)> {
        let (Self::Command { name, fields } | Self::Wqe { name, fields, .. }) = self else {
            return None;
        };
        let mut fields = fields.clone();
        fields.retain(|path, _| {
            !INCIDENTAL.split_whitespace().any(|name| path.rsplit('.').next() == Some(name))
        });
        Some((name.clone(), fields))
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command { name, fields } | Self::Wqe { name, fields, .. } => {
                f.write_str(name)?;
                fields.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
            }
            Self::BlueFlame { queue } => write!(f, "BlueFlame on queue {queue:#x}"),
            Self::Refusal { command, status, syndrome, reason } => write!(
                f,
                "refused {command} with status {status:#x}, syndrome {syndrome:#x}: {reason}"
            ),
            Self::Violation { reason } => write!(f, "violation: {reason}"),
            Self::Note { text } => f.write_str(text),
        }
    }
}
