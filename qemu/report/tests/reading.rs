//! Real files of both programs, and the same as people save them.

mod common;

use common::{file, open};
use hermit_perftest_report::{Program, read};

/// Each figure's label and the first system's runs, to the table's precision.
fn figures(text: &str) -> Vec<String> {
    let comparison = open(text);
    assert_eq!(comparison.error, None);
    let lines = comparison.figures().map(|(test, figure)| {
        format!("{} {} {:.2?}", test.program(), figure.label(), figure.runs[0])
    });
    lines.collect()
}

#[test]
fn stock_text_and_json_give_the_printed_figures() {
    let latency = [
        "ib_write_lat 2 B median latency, us [345.45]",
        "ib_write_lat 2 B p99 latency, us [5870.65]",
    ];
    let bandwidth = [
        "ib_write_bw 64 KiB bandwidth, Gb/s [0.02]",
        "ib_write_bw 64 KiB message rate, msg/s [45.90]",
    ];
    let timed = ["ib_read_lat 2 B mean latency, us [1208.31]"];
    for (name, expected) in [("lat", &latency[..]), ("bw", &bandwidth), ("timed", &timed)] {
        for ending in ["txt", "json"] {
            let text = file(&format!("stock-{name}.{ending}"));
            assert_eq!(figures(&text), expected);
            assert_eq!(open(&text).systems[0].system.program, Program::Stock);
        }
    }
}

#[test]
fn later_releases_spelling_is_read() {
    let json = r#"{"test_info": {"test": "RDMA_Read_Bidirectional_BW_Test", "Device": "mlx5_0",
        "Number_of_qps": 4}, "results": {"MsgSize": 65536, "n_iterations": 1000,
        "BW_peak": 11700.00, "BW_average": 11675.25, "MsgRate": 0.186804}}"#;
    let text = "  RDMA_Read Bidirectional BW Test\n Number of qps   : 4\t\tTransport type : IB\n \
        #bytes  #iterations  BW peak[MiB/sec]  BW average[MiB/sec]  MsgRate[Mpps]  CPU_Util[%]\n \
        65536  1000  11700.00  11675.25  0.186804  3.10\n";
    for saved in [json, text] {
        assert_eq!(open(saved).tests[0].command, "ib_read_bw -b -q 4");
        assert_eq!(figures(saved)[0], "ib_read_bw 64 KiB bandwidth, MiB/s [11675.25]");
    }
}

#[test]
fn our_json_agrees_with_its_own_log() {
    assert_eq!(figures(&file("result-lat.json")), figures(&file("hermit-lat.txt")));
    assert_eq!(figures(&file("result-bw.json")), figures(&file("hermit-bw.txt")));
    for name in ["result-lat.json", "hermit-lat.txt"] {
        let result = open(&file(name));
        assert_eq!(result.systems[0].name, "Hermit (halt)");
        assert!(result.conditions.iter().any(|it| it.name == "accelerator" && it.value == "tcg"));
        let curve = &result.tests[0].distributions[0].runs[0][0];
        assert_eq!((curve.samples, curve.percentiles.len()), (199, 4));
    }
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let savings: [fn(&str) -> String; 14] = [
        |line| format!("{line}\r\n"),
        |line| format!("{line}\r\r\n"),
        |line| format!("{line}\r"),
        |line| format!("\x1b[0m\x1b[1;32m{line}\x1b[K\x1b[0m\n"),
        |line| format!("[   12.345678] {line}\n"),
        |line| format!("2026-03-01T10:00:00.1234567Z {line}\n"),
        |line| format!("1772359200 {line}\n"),
        |line| format!("198.51.100.7: {line}\n"),
        |line| format!("> > {line}\n"),
        |line| format!("        {:?},\n", line),
        |line| format!("Mar  1 10:00:00 node1 perf[812]: {}\n", line.replace('\t', "#011")),
        |line| format!("[1,0]<stdout>:{line}\n"),
        |line| format!("\x1eo{line}\n[  3.1] mlx5_core 0000:3b:00.0: Port module event 1 2\n"),
        |line| format!("{}\n", line.replace('\t', " ")),
    ];
    for name in ["hermit-lat.txt", "hermit-bw.txt", "stock-lat.txt", "stock-listed.txt"] {
        let text = file(name);
        for save in savings {
            let saved = format!("GRUB loading.\n\0{}", text.lines().map(save).collect::<String>());
            assert_eq!(open(&saved), open(&text), "{saved}");
        }
        let wide =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        assert_eq!(read(&wide).unwrap(), open(&text));
    }
}

#[test]
fn repeats_are_runs_but_a_servers_copy_is_not() {
    for name in ["stock-lat.txt", "stock-lat.json", "result-lat.json"] {
        assert_eq!(open(&file(name).repeat(3)).tests[0].figures[0].runs[0].len(), 3);
    }
    let both_ends = include_str!("../../../tests/captures/write_lat.txt");
    assert_eq!(figures(both_ends)[0], "ib_write_lat 2 B median latency, us [2781.23]");
}

#[test]
fn a_coarse_figure_comes_from_the_finer_one() {
    let table = " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n \
        2 1000 0.02 0.01 0.007454\n 8388608 5 9.00 9.00 0.000001\n";
    let values: Vec<_> = open(table).figures().map(|(_, figure)| figure.runs[0][0]).collect();
    assert_eq!(values, [2.0 * 7454.0 / 1_048_576.0, 7454.0, 9.0, 1.125]);
}

#[test]
fn damage_is_named() {
    let text = file("stock-lat.txt");
    let stored = file("comparison.json");
    let cases = [
        (String::new(), "no result"),
        ("{\"name\": 1}".into(), "no result"),
        (text[..text.find("#bytes").unwrap()].into(), "ends before its first row"),
        (text[..text.rfind("5870.65").unwrap()].into(), "does not fit its heading"),
        (text.replace("345.45", "345,45"), "does not fit its heading"),
        (text.replace("usec", "cycles"), "without -C"),
        (stored[..500].into(), "cut short"),
        (file("stock-lat.json")[..400].into(), "cut short"),
        (stored.replace("\"version\": 1", "\"version\": 2"), "version 2"),
        (stored.replacen("\"runs\": [", "\"runs\": [[],", 1), "each of its 5 systems"),
    ];
    for (saved, words) in cases {
        let error = format!("{:#}", read(saved.as_bytes()).unwrap_err());
        assert!(error.contains(words), "{error} for {saved}");
    }
    let half = open(&(file("hermit-bw.txt") + "error: the peer has gone\n"));
    assert_eq!((half.figures().count(), half.error.as_deref()), (2, Some("the peer has gone")));
}

#[test]
fn a_tools_json_agrees_with_its_own_log() {
    for (tool, count) in [
        ("multi_mr", 1),
        ("mr_reg_time", 2),
        ("sample_stream", 2),
        ("os_noise", 3),
        ("irq_latency", 2),
        ("control_time", 4),
    ] {
        let [log, json] = ["txt", "json"].map(|ending| open(&file(&format!("{tool}.{ending}"))));
        assert_eq!([log.figures().count(), json.figures().count()], [count; 2]);
        for ((_, printed), (_, stored)) in log.figures().zip(json.figures()) {
            assert_eq!(printed.label(), stored.label());
            assert!((printed.runs[0][0] / stored.runs[0][0] - 1.0).abs() < 0.01, "{printed:?}");
        }
        assert_eq!(log.systems, json.systems);
    }
}

#[test]
fn a_tools_log_that_is_cut_short_keeps_its_rows_and_says_so() {
    let log = file("control_time.txt");
    let comparison = open(&log[..log.find("connect  ").unwrap()]);
    assert_eq!(comparison.figures().count(), 2);
    assert!(comparison.error.unwrap().contains("lacks some of its rows"));
}

#[test]
fn a_tools_log_joined_with_its_json_is_one_run() {
    for tool in ["os_noise", "irq_latency", "control_time"] {
        let both = open(&(file(&format!("{tool}.txt")) + &file(&format!("{tool}.json"))));
        let runs: Vec<_> = both.figures().map(|(_, figure)| figure.runs[0].len()).collect();
        assert_eq!(runs, vec![1; open(&file(&format!("{tool}.json"))).figures().count()], "{tool}");
    }
}
