//! Files that release 0.1.0 wrote. Users have stored such files, so these are never regenerated.

mod common;

use common::{file, open};
use hermit_perftest_report::render;
use serde_json::Value;

#[test]
fn a_comparison_opens_whole() {
    let text = file("comparison.json");
    let comparison = open(&text);
    let [old, new] =
        [&text, &comparison.to_json()].map(|it| serde_json::from_str::<Value>(it).unwrap());
    assert_holds(&new, &old);
    // The headings take one more line now, so the columns are narrower.
    let squeezed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let table = squeezed(&render::details(&comparison));
    assert!(
        table.starts_with("Linux, Hermit Hermit Floor our loops Linux (halt) (spin) (halt) (spin)")
    );
    // A ratio now ends in a verdict, and one sentence explains those.
    for line in file("comparison.txt").lines().skip(2).filter(|it| !it.starts_with("Each figure")) {
        let line = squeezed(line.trim_end_matches("within noise"));
        assert!(table.contains(&line), "no {line:?} in\n{table}");
    }
}

/// Objects may have gained fields.
fn assert_holds(new: &Value, old: &Value) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().for_each(|(key, old)| assert_holds(&new[key], old));
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old));
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn each_result_and_its_log_open_whole() {
    let sent =
        "ib_send_bw 1 KiB bandwidth sent, MiB/s 139.40; 1 KiB message rate sent, msg/s 142750";
    let arrived = "ib_send_bw 1 KiB bandwidth, MiB/s 139.30; 1 KiB message rate, msg/s 142639";
    let cases = [
        (
            "result-lat.json",
            "hermit-lat.txt",
            "ib_write_lat 2 B median latency, us 104.15; 2 B p99 latency, us 4152",
        ),
        (
            "result-bw.json",
            "hermit-bw.txt",
            "ib_write_bw 64 KiB bandwidth, MiB/s 18.03; 64 KiB message rate, msg/s 288.47",
        ),
        (
            "both-ways.json",
            "both-ways.txt",
            "ib_write_bw 4 KiB bandwidth, MiB/s 55.37; 4 KiB message rate, msg/s 14175",
        ),
        ("ud-client.json", "ud-client.txt", sent),
        ("ud-server.json", "ud-server.txt", arrived),
        ("multi_mr.json", "multi_mr.txt", "multi_mr 4 KiB mean latency, us 12586"),
        (
            "mr_reg_time.json",
            "mr_reg_time.txt",
            "mr_reg_time 32 B median ibv_reg_mr, us 0.55; 32 B median ibv_dereg_mr, us 0.62",
        ),
        (
            "sample_stream.json",
            "sample_stream.txt",
            "sample_stream median latency, us 2060; p99 latency, us 18699",
        ),
    ];
    for (json, log, expected) in cases {
        for name in [json, log] {
            let result = open(&file(name));
            let figures = result.figures().map(|(_, figure)| {
                let [value] = figure.runs[0][..] else { panic!("{name}: {figure:?}") };
                format!("{} {value:.*}", figure.label(), if value < 1000.0 { 2 } else { 0 })
            });
            let found =
                format!("{} {}", result.tests[0].program(), figures.collect::<Vec<_>>().join("; "));
            assert_eq!((found.as_str(), result.error), (expected, None), "{name}");
            assert_eq!(result.systems[0].name, "Hermit (halt)", "{name}");
            assert!(result.conditions.iter().any(|it| it.name == "clock"), "{name}");
        }
    }
}
