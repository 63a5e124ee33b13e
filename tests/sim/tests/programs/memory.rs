//! A longer test takes no more memory than the samples that it keeps.

use hermit_perftest_sim::programs::succeed;
use hermit_perftest_sim::{Side, World, allocations};

/// Numbers in the report get more digits.
const TEXT: usize = 2048;

/// All that each side allocates, freed or not. Every run here saves JSON.
fn allocated(line: &str) -> [usize; 2] {
    let before = Side::BOTH.map(allocations::bytes);
    succeed(&World::new(0), line);
    Side::BOTH.map(|side| allocations::bytes(side) - before[side as usize])
}

#[test]
fn ten_times_as_long_takes_only_the_samples_more() {
    let paced = "-s 64 -Q 1 --rate_limit 500 --rate_units p --burst_size 5";
    // The bytes kept for each further message, at the server and at the client.
    for (line, length, kept) in [
        ("ib_write_lat -n", 1000, [8, 8]),
        ("ib_send_lat -H -n", 1000, [8, 8]),
        ("ib_read_lat -U -n", 1000, [0, 8]),
        // The peak takes the time of each post, and the time and the count of each completion.
        ("ib_write_bw -s 64 -Q 1 -n", 1000, [0, 24]),
        ("ib_send_bw -s 64 -N -n", 1000, [0, 0]),
        ("ib_write_lat --latency_gap 2000 -D", 1, [0, 0]),
        (&format!("ib_send_bw {paced} -D"), 1, [0, 0]),
    ] {
        let [short, long] =
            [length, 10 * length].map(|length| allocated(&format!("{line} {length}")));
        println!("{line} {length}: {short:?}, and ten times that: {long:?}");
        for side in 0..2 {
            let most = short[side] + 9 * length * kept[side] + TEXT;
            assert!(long[side] <= most, "{line}: {short:?}, then {long:?}");
        }
    }
}
