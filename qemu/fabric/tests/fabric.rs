//! Whole measurements of a rack whose results come from a formula.

mod common;

use std::fs;

use hermit_perftest_fabric::{
    Fault, Flow, Pattern, Results, Role, Store, Subject, measure, render,
};

use self::common::{Simulated, results};

/// Measures, and returns what the file then holds.
fn measured(results: Results, rack: &mut Simulated) -> Results {
    let file = tempfile::NamedTempFile::new().unwrap();
    measure(rack, &Store::new(results, file.path())).unwrap();
    Results::from_json(&fs::read_to_string(file.path()).unwrap()).unwrap()
}

fn blamed(results: &Results) -> Vec<Subject> {
    results
        .findings()
        .iter()
        .filter(|finding| finding.blames())
        .map(|finding| finding.subject)
        .collect()
}

fn node(node: usize) -> Subject {
    Subject::Node { node, role: None }
}

fn if_so(condition: bool, slowdown: f64) -> f64 {
    if condition { slowdown } else { 1.0 }
}

#[test]
fn outliers_blame_nobody_in_any_pattern() {
    for pattern in [Pattern::Pairs, Pattern::Incast { target: 1 }, Pattern::Loaded { pair: None }] {
        for seed in 0..120 {
            let nodes = 4 + seed as usize % 40;
            let found = measured(results(nodes, 1, pattern), &mut Simulated::new(seed, |_| 1.0));
            assert_eq!(blamed(&found), [], "{pattern:?}, seed {seed}");
            assert_eq!(found.error(), None);
        }
    }
}

#[test]
fn several_faults_are_told_apart() {
    let [slow_link, broken_link] = [Flow { client: 2, server: 9 }, Flow { client: 4, server: 11 }];
    let slowdown = move |flow: Flow| {
        if_so(flow.ends().contains(&5), 2.0)
            * if_so(flow.client == 7, 1.5)
            * if_so(flow.ends().contains(&14), f64::INFINITY)
            * if_so(flow == slow_link, 1.4)
            * if_so(flow == broken_link, f64::INFINITY)
    };
    let found = measured(results(16, 1, Pattern::Pairs), &mut Simulated::new(1, slowdown));
    let sender = Subject::Node { node: 7, role: Some(Role::Client) };
    assert_eq!(
        blamed(&found),
        [node(14), node(5), sender, Subject::Link(broken_link), Subject::Link(slow_link)]
    );
    let text = render::text(&found);
    let starts = [
        "node15 fails on Hermit: transport",
        "node06 is slow on Hermit: 5",
        "node08, as the client, is slow",
        "The link from node05 to node12 fails",
        "The link from node03 to node10 is slow",
    ];
    assert!(text.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{text}");
}

#[test]
fn the_other_patterns_name_a_slow_node_too() {
    let slowdown = |flow: Flow| if_so(flow.ends().contains(&3), 2.0);
    for nodes in [4, 5, 20] {
        let incast = measured(
            results(nodes, 1, Pattern::Incast { target: 0 }),
            &mut Simulated::new(2, slowdown),
        );
        assert_eq!(blamed(&incast), [Subject::Link(Flow { client: 3, server: 0 })]);
        let mut rack = Simulated::new(2, slowdown);
        assert_eq!(
            blamed(&measured(results(nodes, 1, Pattern::Loaded { pair: None }), &mut rack)),
            [node(3)]
        );
        assert!(
            rack.rounds
                .iter()
                .all(|round| round.flows.len() == 1 && round.load.len() == nodes / 2 - 1)
        );
    }
}

#[test]
fn a_bad_uplink_is_not_measured_again_link_by_link() {
    let mut rack = Simulated::new(3, |flow| {
        if_so((flow.client < 16) != (flow.server < 16) && flow.client.max(flow.server) < 32, 2.0)
    });
    let found = measured(results(64, 1, Pattern::Pairs), &mut rack);
    assert!(blamed(&found).len() >= 60 && rack.rounds.len() < 120, "{}", rack.rounds.len());
    assert!(render::text(&found).contains("were not measured again"));
}

fn flows_of(results: &Results) -> usize {
    render::csv(results)
        .lines()
        .filter(|line| line.contains(",false,65536,bandwidth,MiB/s,"))
        .count()
}

#[test]
fn a_dead_node_costs_only_its_own_cells_and_gets_them_on_resuming() {
    for (pattern, all, without) in [
        (Pattern::Pairs, 28, 21),
        (Pattern::Incast { target: 0 }, 7, 6),
        (Pattern::Loaded { pair: None }, 8, 6),
    ] {
        let mut rack = Simulated { mortal: Some((5, 0)), ..Simulated::new(4, |_| 1.0) };
        let first = measured(results(8, 1, pattern), &mut rack);
        assert_eq!((blamed(&first), flows_of(&first)), (vec![node(5)], without));
        assert!(matches!(first.findings()[0].fault, Fault::Dead { .. }));

        let second = measured(first, &mut Simulated::new(5, |_| 1.0));
        // An incast is repeated as a whole.
        let repeated = if all == 7 { without } else { 0 };
        assert_eq!((blamed(&second), flows_of(&second)), (vec![], all + repeated));
        let mut rack = Simulated::new(6, |_| 1.0);
        measured(second, &mut rack);
        assert!(rack.rounds.is_empty());
    }
}

#[test]
fn a_file_that_is_cut_anywhere_keeps_its_whole_rounds() {
    let text = measured(results(4, 2, Pattern::Pairs), &mut Simulated::new(7, |_| 1.0)).to_json();
    for len in (text.find('\n').unwrap()..text.len() - 2).step_by(7) {
        let cut = Results::from_json(&text[..len]).unwrap();
        assert_eq!(cut.error(), Some("it was interrupted"));
        assert!(flows_of(&cut) >= (2 * text[..len].matches('\n').count()).saturating_sub(2).min(6));
        assert_eq!(flows_of(&measured(cut, &mut Simulated::new(8, |_| 1.0))), 12);
    }
    let reformatted = format!("{:#}", serde_json::from_str::<serde_json::Value>(&text).unwrap());
    assert_eq!(Results::from_json(&reformatted).unwrap().to_json(), text);
    for (from, to, words) in [
        ("\"version\":1", "\"version\":2", "version 2"),
        ("\"server\":3", "\"server\":4", "a node"),
    ] {
        assert!(
            Results::from_json(&text.replace(from, to)).unwrap_err().to_string().contains(words)
        );
    }
}

#[test]
fn names_stay_text_in_every_form() {
    for nodes in [4, 20, 130] {
        let mut planned = results(nodes, 2, Pattern::Pairs);
        planned.head.plan.nodes[0] = "=<b>\"x\",\x1b[2J".into();
        let found =
            measured(planned, &mut Simulated::new(9, |flow| if_so(flow.ends().contains(&0), 4.0)));
        let [text, page, table] =
            [render::text, render::html, render::csv].map(|render| render(&found));
        assert!(
            text.contains("Hermit against Linux, over ")
                && !text.contains('\x1b')
                && text.lines().all(|line| line.len() < 130),
            "{text}"
        );
        assert!(page.contains("=&lt;b&gt;&quot;x&quot;") && !page.contains("<b>\"x"));
        assert_eq!(page.contains("data:image/png"), nodes == 130);
        assert!(table.contains("Hermit,\"'=<b>\"\"x\"\", [2J\",node"));
    }
}
