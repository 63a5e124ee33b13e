//! A log or a JSON file is refused with a message, or can be rendered and stored.
#![no_main]

use hermit_perftest_fabric as fabric;
use hermit_perftest_report::{read, render};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(results) = fabric::Results::from_json(&String::from_utf8_lossy(input)) {
        for render in [fabric::render::text, fabric::render::html, fabric::render::csv] {
            assert!(!render(&results).is_empty());
        }
    }
    if let Ok(comparison) = read(input) {
        for render in [render::answer, render::details, render::html, render::markdown] {
            assert!(!render(&comparison).is_empty());
        }
        read(comparison.to_json().as_bytes()).expect("what it stores opens again");
    }
});
