//! No result is merged, dropped or relabelled in silence. The numbers in `files/logs` are made up.

mod common;

use common::{file, open};
use hermit_perftest_report::{Comparison, Difference, Quantity, read, render};

fn log(name: &str) -> String {
    file(&format!("logs/{name}.log"))
}

/// Each test's runs of its main figures.
fn summary(comparison: &Comparison) -> Vec<String> {
    use Quantity::{MessageRate, P99Latency, SentMessageRate};
    let figures = comparison.figures();
    let main = figures
        .filter(|(_, it)| ![MessageRate, SentMessageRate, P99Latency].contains(&it.quantity));
    main.map(|(test, it)| format!("{}: {} {:.2?}", test.command, it.label(), it.runs.concat()))
        .collect()
}

#[track_caller]
fn whole(text: &str) -> Vec<String> {
    let comparison = open(text);
    assert_eq!(comparison.error, None);
    summary(&comparison)
}

#[track_caller]
fn error(text: &str) -> String {
    read(text.as_bytes()).map_or_else(|error| error.to_string(), |result| result.error.unwrap())
}

#[test]
fn logs_as_collectors_and_mails_keep_them_are_read_whole() {
    let write = "ib_write_bw: 64 KiB bandwidth, Gb/s [97.00]";
    let send = "ib_send_lat: 2 B median latency, us [1.50]";
    let cases: [(_, &[&str]); 10] = [
        ("ansible", &[write]),
        ("glued-error", &["ib_send_bw -g -c UD: 2 KiB bandwidth sent, MiB/s [5000.00]"]),
        ("hermitcore", &["ib_write_lat: 2 B median latency, us [4.50]"]),
        ("mpirun-tag-unindented", &[send]),
        (
            "old-no-msgrate",
            &[
                "ib_write_bw: 4 KiB bandwidth, MiB/s [2500.00]",
                "ib_write_bw: 64 KiB bandwidth, MiB/s [3100.00]",
            ],
        ),
        ("other-table-after", &[write]),
        ("pdsh-two-tests", &[write, "ib_read_bw: 64 KiB bandwidth, Gb/s [60.00]"]),
        ("srun-label", &[send]),
        (
            "tables-only",
            &[
                "ib_write_bw: 64 KiB bandwidth, MiB/s [11000.00]",
                "ib_read_bw: 64 KiB bandwidth, MiB/s [7000.00]",
            ],
        ),
        ("wrapped-heading", &["ib_read_bw: 64 KiB bandwidth, MiB/s [760.00]"]),
    ];
    for (name, expected) in cases {
        assert_eq!(whole(&log(name)), expected, "{name}");
        let stamp = |(line, second): (&str, u32)| format!("10:00:{:02}.5 {line}\n", second / 3);
        if name != "ansible" {
            let stamped: String = log(name).lines().zip(0..).map(stamp).collect();
            assert_eq!(whole(&stamped), expected, "{name} with times");
        }
    }
    let wrapped_row =
        file("stock-lat.txt").replace("1010.13", "\n1010.13").replace("99% ", "99%\n");
    assert_eq!(open(&wrapped_row), open(&file("stock-lat.txt")));
}

#[test]
fn a_system_is_named_only_if_its_log_shows_it() {
    let comparison = open(&log("hermitcore"));
    assert_eq!(comparison.systems[0].name, "perftest");
    assert!(!(render::details(&comparison) + &render::html(&comparison)).contains("Linux"));
    let output_alone = file("stock-lat.txt").replace("rxe0", "soft0");
    assert_eq!(open(&output_alone).systems[0].name, "Hermit");
}

#[test]
fn a_sweep_that_stops_early_fails_the_gate() {
    let failed = log("failed-sweep");
    let silent = &failed[..failed.find(" Completion").unwrap()];
    for (text, cause) in [(&*failed, "Completion with error"), (silent, "stops at line 12")] {
        let result = open(text);
        assert_eq!(summary(&result).len(), 2);
        let regressions =
            Difference::new([&result; 2], ["a", "b"]).unwrap().regressions(5.0).proven;
        assert!(regressions[0].contains(cause), "{regressions:?}");
        assert!(error(&(text.to_string() + &log("hermitcore"))).contains(cause));
    }
}

#[test]
fn a_log_that_is_cut_anywhere_has_no_wrong_figure_and_is_incomplete() {
    for name in ["stock-bw.txt", "stock-lat.txt", "stock-timed.txt", "logs/old-no-msgrate.log"] {
        let text = file(name);
        let right = summary(&open(&text));
        for end in 0..text.trim_end().rfind('\n').unwrap() {
            let Ok(result) = read(&text.as_bytes()[..end]) else { continue };
            assert!(result.error.is_some(), "{}", &text[..end]);
            assert!(summary(&result).iter().all(|it| right.contains(it)), "{}", &text[..end]);
        }
    }
    let table = log("tables-only");
    assert!(error(&table[..table.len() - 4]).contains("cut inside its last number"));
    let exact = file("hermit-lat.txt");
    assert!(error(&exact[..exact.len() - 5]).contains("Exact line"));
}

#[test]
fn any_setting_of_the_banner_makes_another_test() {
    let text = log("other-table-after");
    let tests = |from, to| {
        let comparison = open(&(text.repeat(2) + &text.replace(from, to)));
        let count = |test: &hermit_perftest_report::Test| test.figures[0].runs[0].len();
        comparison
            .tests
            .iter()
            .map(|it| format!("{} {}", it.command, count(it)))
            .collect::<Vec<_>>()
    };
    assert_eq!(tests("4096[B]", "256[B]"), ["ib_write_bw [mtu 4096] 2", "ib_write_bw [mtu 256] 1"]);
    assert_eq!(tests("mlx5_0", "mlx5_1")[1], "ib_write_bw [device mlx5_1] 1");
    assert_eq!(
        tests(" Mtu", " Use ROCm memory : ON\n Mtu"),
        ["ib_write_bw 2", "ib_write_bw [use_rocm_memory ON] 1"]
    );
    assert_eq!(tests("97.10", "97.20"), ["ib_write_bw 3"]);

    let typed = format!("$ ib_write_bw b\n{text}$ ib_write_bw --rate_limit 1 b | tee x\n{text}");
    assert_eq!(open(&typed).tests[1].command, "ib_write_bw [flags --rate_limit 1]");
}

#[test]
fn tables_that_nothing_names_stay_apart() {
    let comparison = open(&log("tables-only").replace("$ ib_", "$ ./my_"));
    assert_eq!(summary(&comparison).len(), 2);
    assert!(comparison.caveats[0].contains("kept apart"));
    let mixed = log("pdsh-two-tests").replace("node-a: ", "").replace("node-b: ", "");
    assert!(open(&mixed).error.is_some());
}

#[test]
fn files_of_any_format_are_pooled_when_joined() {
    let json = file("result-lat.json");
    let other_log = file("hermit-lat.txt").replace("median 104.15", "median 90.00");
    let joined = [json.trim_end(), &other_log, &json, &file("stock-bw.json")].concat();
    assert_eq!(
        whole(&joined),
        [
            "ib_write_lat -n 200: 2 B median latency, us [104.15, 90.00, 104.15]",
            "ib_write_bw: 64 KiB bandwidth, Gb/s [0.02]"
        ]
    );
    assert_eq!(whole(&(json.clone() + &other_log.replace("1024[B]", "256[B]"))).len(), 2);

    let stored = file("comparison.json");
    let once = open(&stored);
    let twice = open(&stored.repeat(2));
    assert_eq!(
        (&twice.systems, &twice.contrasts, &twice.command),
        (&once.systems, &once.contrasts, &once.command)
    );
    assert_eq!(twice.tests[0].figures[1].runs[4], once.tests[0].figures[1].runs[4].repeat(2));
    assert_eq!(twice.tests[0].distributions[0].runs[4].len(), 4);
    let elsewhere = open(&(stored.clone() + &stored.replace("AMD EPYC", "Xeon")));
    assert_eq!(elsewhere.tests[1].command, "ib_write_lat -n 200 [Host Xeon, 2 cores]");

    assert!(error(&(json.clone() + &json[..300] + "\n" + &json)).contains("cut short"));
}

#[test]
fn a_serial_log_with_its_json_is_one_run() {
    let marked = |mark, name| {
        file(name).lines().map(|line| format!("[ 1.5] \x1e{mark}{line}\r\n")).collect::<String>()
    };
    let comparison = open(&(marked('o', "hermit-lat.txt") + &marked('f', "result-lat.json")));
    assert_eq!(comparison.tests, open(&file("result-lat.json")).tests);
    assert!(comparison.caveats.concat().contains("count as one run"));
}

#[test]
fn both_ends_of_an_unreliable_test_give_what_arrived_and_the_loss() {
    for ending in ["txt", "json"] {
        let client = file(&format!("ud-client.{ending}"));
        let server = [
            ("285278", "28550"),
            ("142639", "14275"),
            ("139.30", "13.94"),
            ("146062336", "14617600"),
        ]
        .iter()
        .fold(file(&format!("ud-server.{ending}")), |text, (from, to)| text.replace(from, to));
        for text in [server.clone() + &client, client + &server] {
            let found = whole(&text);
            assert!(found[0].ends_with("1 KiB bandwidth, MiB/s [13.94]"), "{found:?}");
            assert!(
                found[1].ends_with("messages lost, % [90.00]") && found.len() == 2,
                "{found:?}"
            );
        }
    }
}

#[test]
fn exact_lines_say_whether_they_count_what_arrived() {
    let log = file("ud-client.txt");
    let with = |lines: &str| whole(&(log[..log.find(" Exact").unwrap()].to_string() + lines));
    let count = "28550 messages in 2.000000 s = 14275.0 a second, 13.940 MiB/s\n";
    let note = "note: messages of 1024 bytes that were lost: 256950\n";
    assert_eq!(with(""), ["ib_send_bw -c UD: 1 KiB bandwidth sent, MiB/s [139.40]"]);
    assert!(
        with(&format!(" Exact, 1024 B, local, sent: {count}"))[0].ends_with("sent, MiB/s [13.94]")
    );
    assert_eq!(
        with(&format!("{note} Exact, 1024 B, local: {count}")),
        [
            "ib_send_bw -c UD: 1 KiB bandwidth, MiB/s [13.94]",
            "ib_send_bw -c UD: 1 KiB messages lost, % [90.00]"
        ]
    );
    let json =
        file("ud-client.json").replace("\"direction\"", "\"counts\": \"delivered\", \"direction\"");
    assert!(whole(&json)[0].ends_with("bandwidth, MiB/s [139.40]"));
}

#[test]
fn standard_error_may_come_anywhere_after_the_title() {
    let text = file("hermit-lat.txt").replace(" p99.9 26927.55, p99.99 26927.55,", "");
    let is_ours = |line: &&str| {
        ["Clock", "Idle", "ICRC", "Accel", "Guest", "Host", "Exact"]
            .iter()
            .any(|it| line.contains(it))
    };
    let (errors, output): (Vec<_>, Vec<_>) = text.lines().partition(is_ours);
    let tagged = |stream, lines: &[&str]| {
        lines.iter().map(|line| format!("[1,0]<{stream}>:{line}\n")).collect::<String>()
    };
    assert_eq!(
        open(&(tagged("stdout", &output) + &tagged("stderr", &errors))),
        open(&file("hermit-lat.txt"))
    );
    assert!(error(&(errors.join("\n") + "\n" + &output.join("\n"))).contains("2>&1"));
}

#[test]
fn one_direction_does_not_pass_for_both() {
    let mut json: serde_json::Value = serde_json::from_str(&file("both-ways.json")).unwrap();
    json["bandwidth"].as_array_mut().unwrap().truncate(1);
    assert!(error(&json.to_string()).contains("only one direction"));
    assert_eq!(open(&(json.to_string() + &file("both-ways.json"))).tests.len(), 2);
}

#[test]
fn a_missing_percentile_is_no_figure() {
    let texts = [
        file("hermit-lat.txt").replace(" p99 4151.55,", ""),
        file("result-lat.json").replace("\"p99\": 4151.545843226327", "\"p99\": null"),
        file("sample_stream.txt").replace("99% 18698.57, 99.9% 25464.62", "99% -, 99.9% -"),
    ];
    for text in texts {
        let comparison = open(&text);
        assert_eq!((comparison.figures().count(), comparison.error), (1, None));
    }
}

#[test]
fn a_thousand_runs_give_a_short_report() {
    let text = file("hermit-lat.txt");
    let runs: String =
        (0..1000).map(|run| text.replace("2445.432", &format!("2445.{run}"))).collect();
    let table = render::details(&open(&runs));
    assert!(table.len() < 2000 && table.contains("1000 of each figure"), "{table}");
}

#[test]
fn damage_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let names = [
        "hermit-lat.txt",
        "stock-listed.txt",
        "both-ways.txt",
        "stock-bw.json",
        "result-bw.json",
        "mr_reg_time.txt",
        "logs/srun-label.log",
    ];
    for _ in 0..500 {
        let mut bytes =
            [0; 2].map(|_| file(names[random.usize(..names.len())])).concat().into_bytes();
        for _ in 0..random.usize(1..20) {
            let at = random.usize(..bytes.len());
            let end = (at + random.usize(..8)).min(bytes.len());
            let insert = ["\n", "0", "é", "{", "}", "\r", " : ", "99999999999999999999", ""]
                [random.usize(..9)];
            bytes.splice(at..end, insert.bytes());
        }
        if let Ok(comparison) = read(&bytes) {
            render::html(&comparison);
            assert!(
                read(comparison.to_json().as_bytes()).is_ok(),
                "{}",
                String::from_utf8_lossy(&bytes)
            );
        }
    }
}
