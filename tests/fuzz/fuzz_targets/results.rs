//! A log or a JSON file is refused with a message, or can be rendered and stored.
#![no_main]

use hermit_perftest_report::{read, render};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(comparison) = read(input) {
        for render in [render::answer, render::details, render::html, render::markdown] {
            assert!(!render(&comparison).is_empty());
        }
        read(comparison.to_json().as_bytes()).expect("what it stores opens again");
    }
});
