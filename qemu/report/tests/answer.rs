//! The short report, on what `compare` has measured.

mod common;

use common::{file, open};
use hermit_perftest_report::{Comparison, Figure, Quantity, Test, Unit, Verdict, render};

fn squeezed(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_default_comparison_fits_one_screen_and_mixes_no_idle_policies() {
    let comparison = open(&file("default.json"));
    let text = render::answer(&comparison);
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 100), "{text}");
    assert!(text.starts_with("Hermit (spin) beside Linux (spin), from 3 runs"), "{text}");
    assert!(text.contains("Faster in write 64 KiB bandwidth: ") && text.contains("QEMU"), "{text}");
    for contrast in &comparison.only("").unwrap().contrasts {
        assert_ne!([contrast.system, contrast.baseline], [0, 4]);
    }
}

#[test]
fn the_ladder_gives_each_step_a_line_and_fits_one_screen() {
    let text = render::answer(&open(&file("ladder.json")));
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 100), "{text}");
    let steps = Vec::from_iter(text.lines().take(8).filter(|line| !line.starts_with(' ')));
    assert_eq!(
        steps,
        [
            "Hermit beside the same stack on Linux, halting (12 runs, 95%): faster in all 4.",
            "When both poll: undecided in all 4 (within 3.4x).",
            "Our stack beside Linux's: faster in all 4 (2.1x to 7.2x).",
            "Our loops beside stock perftest: undecided in all 4 (within 3.2x).",
        ]
    );
}

#[test]
fn an_older_comparison_is_not_summed_up_by_its_mixed_ratio() {
    let text = render::answer(&open(&file("comparison.json")));
    assert!(text.starts_with("Hermit (spin) beside Linux (spin), from 2 runs"), "{text}");
}

/// Linux has half of Hermit's figures. The host's speed doubles from one run to the next.
fn sweep() -> Comparison {
    let mut comparison = open(&file("default.json")).only("(spin)").unwrap();
    let mut test = Test { command: "ib_write_bw -a".into(), ..Test::default() };
    for (size, mebibytes) in [(2, 1.0), (64, 40.0), (256, 60.0), (4096, 100.0), (65536, 90.0)] {
        let rate = mebibytes * 1_048_576.0 / size as f64;
        for (quantity, unit, value) in [
            (Quantity::Bandwidth, Unit::Mebibytes, mebibytes),
            (Quantity::MessageRate, Unit::Messages, rate),
        ] {
            let runs =
                [value, value / 2.0, value / 2.0].map(|it| vec![it / 2.0, it, it * 2.0]).into();
            test.figures.push(Figure { quantity, size, unit, runs, ratios: Vec::new() });
        }
    }
    comparison.tests = vec![test];
    comparison
}

#[test]
fn a_sweep_is_summed_up_by_its_peak_its_smallest_messages_and_its_size_at_half() {
    let mut comparison = sweep();
    assert_eq!(
        squeezed(&render::answer(&comparison))[1..11],
        [
            "Faster in write peak bandwidth: 2.0x higher (2.0 to 2.0).",
            "Faster in write 2 B message rate: 2.0x higher (2.0 to 2.0).",
            "",
            "Linux,",
            "Hermit our loops Linux",
            "(spin) (spin) (spin)",
            "write peak bandwidth, MiB/s 100 50.0 50.0",
            "write size at half of the peak, B 128 128 128",
            "write 2 B message rate, msg/s 524288 262144 262144",
            "",
        ]
    );
    comparison.use_gigabits();
    assert_eq!(
        squeezed(&render::answer(&comparison))[7],
        "write peak bandwidth, Gb/s 0.839 0.419 0.419"
    );
}

#[test]
fn only_runs_that_were_paired_are_judged_in_pairs() {
    let mut comparison = sweep();
    let verdicts = |comparison: &Comparison| {
        let figure = &comparison.tests[0].figures[0];
        let judge = |index: usize| figure.ratio(&comparison.contrasts[index], comparison.method);
        [0, 1].map(|index| judge(index).unwrap().verdict)
    };
    assert_eq!(verdicts(&comparison), [Verdict::Faster, Verdict::Equal]);
    assert!(comparison.to_json().contains(r#""verdict": "equal""#));
    comparison.method.paired = false;
    assert_eq!(verdicts(&comparison), [Verdict::Undecided; 2]);
}

#[test]
fn each_plot_is_a_file_whose_lines_differ_without_colour() {
    let figures = render::figures(&sweep());
    let names = Vec::from_iter(figures.iter().map(|(name, _)| name));
    assert_eq!(
        names,
        [
            "1-ratios.svg",
            "2-ib-write-bw-a-bandwidth-by-size.svg",
            "3-ib-write-bw-a-message-rate-by-size.svg"
        ]
    );
    // Three pairs of systems with two figures each, or three systems with five sizes; three runs of all.
    let points =
        Vec::from_iter(figures.iter().map(|(_, svg)| svg.matches(r#"class="run""#).count()));
    assert_eq!(points, [18, 45, 45]);
    for dashes in ["none", "7 3", "2 3"] {
        assert_eq!(figures[1].1.matches(&format!(r#"stroke-dasharray="{dashes}""#)).count(), 2);
    }
}
