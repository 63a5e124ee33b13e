//! What becomes of known figures.

use hermit_perftest_report::{Comparison, Difference, read, render};
use serde_json::json;

/// Hermit's and Linux's runs of a latency, which are also those of a bandwidth.
fn stored(command: &str, runs: [&[f64]; 2]) -> Comparison {
    let figure =
        |quantity, unit| json!({"quantity": quantity, "size": 2, "unit": unit, "runs": runs});
    let document = json!({
        "format": "hermit-perftest-comparison", "version": 1, "command": command,
        "systems": [
            {"name": "Hermit (spin)", "kind": "hermit", "idle": "spin", "native": false},
            {"name": "Linux (spin)", "kind": "linux_stock", "idle": "spin", "native": false},
        ],
        "contrasts": [{"system": 0, "baseline": 1, "meaning": ""}],
        "tests": [{
            "command": command, "conditions": [],
            "figures": [figure("median_latency", "us"), figure("bandwidth", "MiB/s")],
            "distributions": [{"size": 2, "runs": [[{"samples": 9, "percentiles": [[0, 1], [100, 2]]}], []]}],
        }],
        "conditions": [{"name": command, "value": command}], "caveats": [command],
    });
    read(document.to_string().as_bytes()).unwrap()
}

#[test]
fn each_ratio_ends_in_its_verdict() {
    let first_ratio = |runs| {
        let text = render::details(&stored("ib_write_lat", runs));
        let line = text.lines().find(|line| line.starts_with("  ib_write_lat")).unwrap();
        line.split_whitespace().skip(6).collect::<Vec<_>>().join(" ")
    };
    let linux = &[390.0, 400.0, 410.0][..];
    assert_eq!(
        first_ratio([&[99.0, 100.0, 101.0], linux]),
        "100 / 400 4.0x lower (3.7 to 4.3) faster"
    );
    assert_eq!(first_ratio([&[100.0], linux]), "100 (1 run) / 400 4.0x lower undecided");
    let close = first_ratio([&[380.0, 420.0, 440.0], linux]);
    assert!(
        close.starts_with("420 / 400 1.05x higher (0.") && close.contains("undecided; needs about")
    );
}

#[test]
fn the_users_text_stays_text() {
    let comparison = stored("=cmd <script>\"a\",&\x1b[2J", [&[1.0], &[2.0]]);
    let page = render::html(&comparison);
    assert!(page.contains("&lt;script&gt;&quot;a&quot;,&amp;") && !page.contains("<script"));
    assert!(page.contains("<svg") && !page.contains("http") && !page.contains("NaN"), "{page}");
    let figures = String::from_iter(render::figures(&comparison).into_iter().map(|(_, svg)| svg));
    assert!(figures.contains("&lt;script&gt;") && !figures.contains("<script"));
    let markdown = render::markdown(&comparison);
    assert!(
        markdown
            .contains(r#"| =cmd \<script\>"a",\& \[2J | 2 B median latency, us | 1.00 | 2.00 |"#)
    );
    for text in [render::details(&comparison), render::answer(&comparison), markdown, figures] {
        assert!(!text.contains('\x1b'), "{text}");
    }
    let csv = render::csv(&comparison);
    let row = csv::Reader::from_reader(csv.as_bytes()).into_records().next().unwrap().unwrap();
    let expected = "'=cmd <script>\"a\",& [2J|2|median_latency|us|Hermit (spin)|1|1.0|1.0|1.0|Linux (spin)|0.5||||undecided";
    assert_eq!(row.iter().collect::<Vec<_>>().join("|"), expected);
}

fn regressions(a: &[f64], b: &[f64], percent: f64) -> [String; 2] {
    let [a, b] = [a, b].map(|hermit| stored("ib_write_lat", [hermit, &[400.0]]));
    let found = Difference::new([&a, &b], ["a", "b"]).unwrap().regressions(percent);
    [found.proven, found.unproven].map(|list| list.join("\n"))
}

#[test]
fn slower_means_more_time_or_less_bandwidth() {
    let proven = |b: f64, percent| {
        let [proven, unproven] = regressions(&[100.0; 3], &[b; 3], percent);
        assert_eq!(unproven, "");
        proven
    };
    assert_eq!([proven(110.0, 10.0), proven(100.0, 0.0)], ["", ""]);
    assert_eq!(
        [proven(111.0, 10.0), proven(80.0, 10.0), proven(0.0, 10.0)],
        [
            "ib_write_lat (2 B median latency, us) on B: Hermit (spin) is 11.0% higher",
            "ib_write_lat (2 B bandwidth, MiB/s) on B: Hermit (spin) is 20.0% lower",
            "ib_write_lat (2 B bandwidth, MiB/s) on B: Hermit (spin) is 100.0% lower"
        ]
    );
    assert_eq!(regressions(&[100.0], &[], 10.0)[0].matches("missing from B").count(), 2);
    let [a, b] = ["ib_write_lat", "ib_read_lat"].map(|name| stored(name, [&[1.0], &[1.0]]));
    assert!(Difference::new([&a, &b], ["a", "b"]).is_err());
}

#[test]
fn only_a_slowdown_that_the_runs_support_is_proven() {
    let a = [98.0, 100.0, 102.0];
    let [proven, unproven] = regressions(&a, &[147.0, 150.0, 153.0], 10.0);
    assert!(proven.ends_with("50.0% higher") && unproven.is_empty());
    for (b, doubt) in [(&[90.0, 150.0, 200.0][..], "may be noise"), (&[150.0; 2], "takes 3 runs")] {
        let [proven, unproven] = regressions(&a, b, 10.0);
        assert!(proven.is_empty() && unproven.contains(doubt), "{unproven}");
    }

    let mut random = fastrand::Rng::with_seed(1);
    let mut noisy = || [(); 3].map(|()| 100.0 * (1.0 + random.f64().powi(3)));
    let alarms = (0..300).filter(|_| !regressions(&noisy(), &noisy(), 5.0)[0].is_empty()).count();
    assert!(alarms <= 15, "{alarms} of 300 results of the same system failed");
}

#[test]
fn figures_are_chosen_by_words_of_their_test_and_label() {
    let chosen = |choices: &[&str]| {
        let choices = Vec::from_iter(choices.iter().map(|&choice| choice.into()));
        let kept = stored("ib_write_lat", [&[1.0], &[2.0]]).only_figures(&choices).ok()?;
        Some(kept.figures().count())
    };
    assert_eq!([chosen(&["Write median"]), chosen(&["median", "bandwidth"])], [Some(1), Some(2)]);
    assert_eq!(chosen(&["median", "read"]), None);
}

#[test]
fn a_figure_with_fewer_runs_says_so() {
    let comparison = stored("ib_write_lat", [&[1.0, 3.0], &[400.0]]);
    let table = render::details(&comparison);
    assert!(
        table.contains("2.00 / 400 (1 run)") && table.contains("2 of each figure, but"),
        "{table}"
    );
    assert!(render::html(&comparison).contains("<b>400</b><small>1 run</small>"));
}

#[test]
fn a_difference_names_what_it_leaves_out_and_shows_a_zero() {
    let a = stored("ib_write_lat", [&[100.0], &[400.0]]);
    let b = stored("ib_write_lat", [&[0.0], &[400.0]]).only("hermit").unwrap();
    let table = render::ratios_only(&Difference::new([&a, &b], ["a", "b"]).unwrap().comparison);
    assert!(table.contains("0 / 100") && table.contains("Only A has Linux (spin)"), "{table}");
}

#[test]
fn units_are_converted_before_they_are_compared() {
    let log = |unit, value| {
        let heading =
            format!("#bytes #iterations BW peak[{unit}] BW average[{unit}] MsgRate[Mpps]");
        read(format!("{heading}\n65536 1000 0.00 {value} 0.016000").as_bytes()).unwrap()
    };
    let a = log("MB/sec", "1000.00");
    let b = log("Gb/sec", "8.39");
    let difference = Difference::new([&a, &b], ["a", "b"]).unwrap();
    assert_eq!(difference.comparison.tests[0].figures[0].median(1).unwrap().round(), 1000.0);
}
