//! VILLASnode's configuration files. Those in `configs` must keep their meaning.

use hermit_perftest_sim::{Side, World};
use hermit_perftest_tools::{Request, pair_server_flags};
use ibv_hermit_stream::config::{self, Choice};

use crate::command_line::printed;
use crate::{command, pair, parse, results, run, succeeded, tool, words};

const NODE: &str = include_str!("configs/node.json");
const TWO_NODES: &str = include_str!("configs/two_nodes.json");

const LIBCONFIG: &str = include_str!("configs/whole.conf");

#[track_caller]
fn assert_prints(flags: &str, lines: &[&str]) {
    let text = printed(&format!("sample_stream --print {flags}"));
    lines.iter().for_each(|line| {
        assert!(text.lines().any(|found| found == *line), "no {line:?} in:\n{text}")
    });
}

#[test]
fn every_key_takes_effect() {
    let expected = "role = source\nmode = send\nvalues = 8\nrate = 1000\ncount = 1000\nconnect_timeout = 60\n\
        rdma_port_space = RDMA_PS_UDP\nin.address = 192.0.2.2:1338\nin.max_wrs = 256\nin.cq_size = 512\n\
        in.vectorize = 4\nin.buffer_subtraction = 32\nin.poll_mode = EVENT\nout.address = 192.0.2.1:1339\n\
        out.resolution_timeout = 2000\nout.max_wrs = 64\nout.cq_size = 48\nout.vectorize = 2\n\
        out.send_inline = true\nout.max_inline_data = 96\nout.periodic_signaling = 8\nout.use_fallback = false";
    assert_eq!(printed("sample_stream --config node.json --print"), expected);
}

#[test]
fn flags_prevail_wherever_they_stand() {
    let lines = [
        "in.poll_mode = BUSY",
        "in.cq_size = 99",
        "out.cq_size = 99",
        "out.address = 192.0.2.9:77",
        "in.max_wrs = 256",
    ];
    assert_prints("--poll_mode busy --config node.json --cq_size 99 -p 77 192.0.2.9", &lines);
}

#[test]
fn reverse_swaps_the_addresses() {
    assert_prints(
        "--config node.json --reverse",
        &["in.address = 192.0.2.1:1339", "out.address = 192.0.2.2:1338"],
    );
    assert_prints(
        "--config two_nodes.json --reverse",
        &["role = source", "out.address = 198.51.100.1:4001"],
    );
}

#[test]
fn the_role_or_the_name_picks_a_node_and_the_rest_is_named() {
    let rest = "# of two_nodes.json only the node \"substation\" and the generator \"generator\" are used, and not logging, nodes.feeder";
    assert_prints(
        "--config two_nodes.json",
        &["role = sink", "in.address = 198.51.100.1:4001", rest],
    );
    assert_prints(
        "--config two_nodes.json 192.0.2.1",
        &["out.address = 192.0.2.1:4001", "out.cq_size = 200"],
    );
    assert_prints(
        "--config two_nodes.json --node feeder",
        &["role = source", "out.address = 198.51.100.1:4001"],
    );
    let message =
        parse(&words("sample_stream --config two_nodes.json --node generator")).unwrap_err();
    assert_eq!(
        message,
        "two_nodes.json, line 3: there is no infiniband node \"generator\", only \"feeder\", \"substation\""
    );
}

#[test]
fn other_ways_to_save_a_file_mean_the_same() {
    for text in [NODE, TWO_NODES] {
        let read = |text: &str| config::read(text.as_bytes(), Choice::Source).unwrap().settings;
        let other_case = [
            ("infiniband", "InfiniBand"),
            ("UD", "ud"),
            ("EVENT", "Event"),
            ("RDMA_PS_TCP", "rdma_ps_tcp"),
            ("true", "True"),
            ("false", "\"FALSE\""),
        ];
        for variant in [
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            text.replace("4096", "4096.0")
                .replace("256", "\"256\"")
                .replace("resolution_timeout", "timeout"),
            other_case.iter().fold(text.into(), |text: String, (from, to)| text.replace(from, to)),
        ] {
            assert_eq!(read(&variant), read(text), "{variant}");
        }
    }
}

#[test]
fn a_wrong_key_or_value_is_named_with_its_line() {
    for (from, to, message) in [
        ("\"infiniband\"", "\"socket\"", "line 2: type is \"socket\": expected \"infiniband\""),
        ("\"UD\"", "\"uc\"", "line 3: rdma_transport_mode is \"uc\": rdma_cm cannot connect UC"),
        (
            "\"UD\"",
            "\"UD\", \"rdma_port_space\": \"RC\"",
            "line 3: rdma_port_space is \"RC\": rdma_transport_mode and",
        ),
        (
            "192.0.2.2:1338",
            "left:1338",
            "line 5: in.address is \"left:1338\": expected an IPv4 address and a port",
        ),
        ("256", "-1", "line 6: in.max_wrs is -1: expected a whole number from 1 to"),
        ("512", "1.5", "line 7: in.cq_size is 1.5: expected a whole number"),
        (
            "\"vectorize\": 4",
            "\"vectorise\": 4",
            "line 8: in.vectorise is not a known key; expected address,",
        ),
        (
            "\"vectorize\": 4",
            "\"hooks\": [\"stats\", \"scale\"]",
            "line 8: in.hooks is not supported",
        ),
        ("\"vectorize\": 4", "\"max_wrs\": 4", "line 8: in.max_wrs is given in line 6 already"),
        ("32", "256", "line 9: in.buffer_subtraction is 256, but must be from 0 to 255"),
        (
            "\"EVENT\"",
            "\n\"LAZY\"",
            "line 11: in.poll_mode is \"LAZY\": expected one of BUSY, EVENT",
        ),
        ("\"vectorize\": 2", "\"netem\": {}", "line 17: out.netem is not supported"),
        ("true", "2", "line 18: out.send_inline is 2: expected true or false"),
        ("\": 8,", "\": 49,", "line 20: out.periodic_signaling is 49, but must be from 1 to 48"),
        ("false", "false;", "line 21: expected `,` or `}`"),
        ("\"type\":", "type =", "line 2: key must be a string in column 3"),
    ] {
        for newline in ["\n", "\r\n"] {
            let text = format!("\u{feff}{}", NODE.replace(from, to).replace('\n', newline));
            let error =
                hermit_perftest_tools::parse(&words("sample_stream --config my.json"), |_| {
                    Ok(text.into())
                })
                .unwrap_err();
            assert!(error.starts_with(&format!("my.json, {message}")), "{error}");
        }
    }
    let utf16: Vec<_> =
        format!("\u{feff}{NODE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(config::read(&utf16, Choice::Sink), config::read(NODE.as_bytes(), Choice::Sink));
    for (bytes, problem) in
        [(&b""[..], "EOF"), (b"[]", "expected an object"), (b"{\"nodes\":{}}", "no node has")]
    {
        assert!(
            config::read(bytes, Choice::Sink).unwrap_err().problem.contains(problem),
            "{problem}"
        );
    }
}

#[test]
fn a_whole_libconfig_file_gives_both_ends_their_generator() {
    let read = |text: &str, choice| config::read(text.as_bytes(), choice).unwrap();
    let [source, sink] = [Choice::Source, Choice::Sink].map(|choice| read(LIBCONFIG, choice));
    let produced =
        |config: &config::Config| config.generator.clone().map(|it| (it.rate, it.values, it.count));
    assert_eq!(
        [&source, &sink].map(produced),
        [Some((2500.0, 3, Some(40))), Some((2500.0, 3, None))]
    );
    assert_eq!(
        (source.settings.values, source.settings.output.cq_size, sink.settings.values),
        (3, 256, 3)
    );
    assert_eq!(
        sink.unread,
        ["in.signals", "hugepages", "logging", "nodes.archive", "nodes.noise", "nodes.uplink"]
    );
    assert_eq!(produced(&read(&source.compact, Choice::Source)), produced(&source));
    for variant in
        [format!("\u{feff}{}", LIBCONFIG.replace('\n', "\r\n")), LIBCONFIG.replace(" = ", ": ")]
    {
        assert_eq!(read(&variant, Choice::Source), source);
    }
    for (from, to, expected) in [
        ("rate = 2500.0", "realtime = false", Some((0.0, 3, Some(40)))),
        ("limit = 40", "limit = -1", Some((2500.0, 3, None))),
        ("values = 3", "in = { signals = ({}, {}) }", Some((2500.0, 2, Some(40)))),
        ("in = \"wave\"", "in = \"noise\"", Some((10.0, 1, None))),
        ("in = \"wave\"", "in = [\"wave\", \"noise\"]", None),
        ("in = \"wave\"", "enabled = false, in = \"wave\"", None),
    ] {
        assert_eq!(produced(&read(&LIBCONFIG.replace(from, to), Choice::Source)), expected, "{to}");
    }
}

#[test]
fn a_mistake_in_libconfig_is_named_with_its_line() {
    for (from, to, message) in [
        ("cq_size = 0x100", "cq_sise = 1", "line 34: out.cq_sise is not a known key"),
        (
            "cq_size = 0x100",
            "cq_size = \"big\"",
            "line 34: out.cq_size is \"big\": expected a whole number",
        ),
        ("cq_size = 0x100", "cq_size 7", "line 34: "),
        ("rate = 2500.0", "rate = -1.0", "line 16: nodes.wave.rate is -1.0: expected a number"),
        ("hugepages = 0", "@include \"other.conf\"", "line 4: @include is not followed"),
        (
            "hugepages = 0",
            &format!("a = {}", "(".repeat(100_000)),
            "line 4: this is not valid libconfig: more than 32 levels",
        ),
    ] {
        let error =
            config::read(LIBCONFIG.replace(from, to).as_bytes(), Choice::Source).unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
    }
}

#[test]
fn json_may_have_comments() {
    let commented =
        format!("// It's \"ours\".\n{}", NODE.replace("\"in\"", "/* two\nlines */ \"in\""));
    let read = |text: &str| config::read(text.as_bytes(), Choice::Source);
    assert_eq!(read(&commented), read(NODE));
    assert_eq!(read(&commented.replace("256", "0")).unwrap_err().line, 8);
}

#[test]
fn no_change_of_one_byte_upsets_the_reader() {
    for index in 0..NODE.len() {
        for byte in *b"\"{}\\0\n\xc3" {
            let mut bytes = NODE.as_bytes().to_vec();
            bytes[index] = byte;
            match config::read(&bytes, Choice::Sink) {
                Ok(config) => assert_eq!(config.settings.check(), Ok(())),
                Err(error) => {
                    assert!((1..=NODE.lines().count() + 2).contains(&error.line), "{error}")
                }
            }
        }
    }
}

#[test]
fn portable_words_mean_the_same_without_the_file() {
    for flags in [
        "--config node.json",
        "--conf=two_nodes.json --node feeder",
        "--config two_nodes.json 192.0.2.1",
    ] {
        let mut portable = command(&words(&format!("sample_stream {flags}"))).portable_words();
        assert!(
            portable
                .iter()
                .all(|word| !word.contains(".json") && !word.contains(char::is_whitespace))
        );
        portable.push("--print".into());
        let Ok(Request::Print(text)) = hermit_perftest_tools::parse(&portable, |_| unreachable!())
        else {
            panic!("{portable:?}")
        };
        assert!(printed(&format!("sample_stream --print {flags}")).starts_with(&text), "{text}");
    }
}

#[test]
fn both_ends_of_a_pair_can_have_the_same_file() {
    let server_flags = pair_server_flags("sample_stream").join(" ");
    for flags in [
        "node.json",
        "node.json --reverse",
        "two_nodes.json",
        "two_nodes.json --node feeder",
        "two_nodes.json --node substation",
    ] {
        let world = World::new(1);
        let flags = format!("--rate 1e5 --config {flags}");
        let server = tool(&world, Side::Server, &format!("sample_stream {server_flags} {flags}"));
        let client = tool(&world, Side::Client, &format!("sample_stream {flags}"));
        let [_, client] = succeeded(run(&world, [server, client]));
        assert_eq!(results(&client)["streams"][0]["to_sink"]["received"], 1000, "{flags}");
    }
}

#[test]
fn a_source_falls_back_to_listening() {
    for (sink, reason) in [
        ("198.51.100.1", "no route"),
        ("10.77.0.1", "this side's own"),
        ("10.77.0.2", "has called first"),
    ] {
        let line =
            format!("sample_stream --count 5 --config {{\"out\":{{\"address\":\"{sink}:9\"}}}}");
        let [server, _] = succeeded(pair(&World::new(1), &line));
        assert!(
            server.remarks.contains(reason) && server.remarks.contains("is a sink now"),
            "{}",
            server.remarks
        );
    }
}
