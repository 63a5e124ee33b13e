//! The driver's sequence, broken on purpose. The model must refuse, or passing on it means nothing.

use connectx_model::Variant;
use connectx_rig::Kind::{Mlx5, Soft};
use connectx_rig::{Verdict, World, run_pair};
use hermit_perftest_sim::Side;
use ibv_hermit_mlx5::layout;

fn opcode(name: &str) -> u16 {
    layout::commands().find(|op| op.name == name).expect(name).code
}

fn offset(structure: &str, field: &str) -> usize {
    let fields =
        layout::structures().find(|found| found.name == structure).expect(structure).fields;
    fields.iter().find(|(name, _)| *name == field).expect(field).1.offset
}

/// What the client's card and its user are told when the first such command meets this fate.
fn break_first(command: &str, verdict: Verdict) -> (String, String) {
    let world = World::new(Variant::Ethernet, |_, _| {});
    let mut victim = Some(opcode(command));
    world.tamper(Side::Client, move |seen| match victim.take_if(|victim| *victim == seen) {
        Some(_) => verdict,
        None => Verdict::Pass,
    });
    let client = format!("ib_write_bw -n 5 -s 5000 {}", Side::Server.endpoint().ip);
    // A server would wait for ever for a client that does not start.
    let gets_far = command.ends_with("_QP") && command != "CREATE_QP"
        || ["SET_ROCE_ADDRESS", "DESTROY_MKEY"].contains(&command);
    let server = if gets_far && command != "RST2INIT_QP" { "ib_write_bw -n 5 -s 5000" } else { "" };
    let [_, client] = run_pair(&world, [(Soft, server), (Mlx5, &client)]);
    (world.complaints(Side::Client).first().cloned().unwrap_or_default(), client.remarks)
}

#[test]
fn a_step_that_is_left_out_is_missed() {
    for (skipped, refused) in [
        ("ENABLE_HCA", "QUERY_ISSI"),
        ("MANAGE_PAGES", ""),
        ("INIT_HCA", "ALLOC_UAR"),
        ("ALLOC_UAR", "CREATE_EQ"),
        ("ALLOC_PD", "CREATE_MKEY"),
        ("SET_ROCE_ADDRESS", "INIT2RTR_QP"),
        ("INIT2RTR_QP", "RTR2RTS_QP"),
    ] {
        let (complaint, remarks) = break_first(skipped, Verdict::Skip);
        assert!(complaint.starts_with(&format!("refused {refused}")), "{skipped}: {complaint}");
        let told = [&format!("firmware refused {refused}"), "status 0x", "syndrome 0x"];
        assert!(told.iter().all(|words| remarks.contains(words)), "{skipped}: {remarks}");
    }
}

#[test]
fn a_doorbell_before_rts_and_a_shutdown_out_of_order_are_noticed() {
    for skipped in ["RTR2RTS_QP", "DESTROY_QP", "DESTROY_MKEY"] {
        assert_ne!(break_first(skipped, Verdict::Skip).0, "", "{skipped}");
    }
}

#[test]
fn a_wrong_field_or_a_reserved_bit_is_refused() {
    let in_qp = |command, field| offset(command, "qpc") + offset("qpc", field);
    let in_key = |field| offset("create_mkey_in", "memory_key_mkey_entry") + offset("mkc", field);
    for (command, bit) in [
        ("CREATE_QP", in_qp("create_qp_in", "pd")),
        ("CREATE_QP", in_qp("create_qp_in", "cqn_snd")),
        ("CREATE_QP", in_qp("create_qp_in", "log_sq_size")),
        ("CREATE_QP", in_qp("create_qp_in", "st") + 8),
        ("INIT2RTR_QP", in_qp("init2rtr_qp_in", "mtu")),
        ("CREATE_MKEY", in_key("len") + 30),
        ("CREATE_MKEY", in_key("pd")),
        ("ALLOC_PD", 100),
    ] {
        let (complaint, remarks) = break_first(command, Verdict::Flip(bit));
        assert!(complaint.starts_with(&format!("refused {command}")), "bit {bit}: {complaint}");
        assert!(remarks.contains(&format!("firmware refused {command}")), "bit {bit}: {remarks}");
    }
}
