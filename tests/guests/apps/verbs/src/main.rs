//! `checks` tries the calls through the device's own address. `rping [SERVER]` speaks to stock rping.
#![allow(unsafe_op_in_unsafe_fn, reason = "nearly every line is a call into C")]

mod checks;
mod descriptors;
mod rping;

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    // SAFETY: the calls are used as their manual pages say.
    unsafe {
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["checks", ..] => {
                checks::run(errno);
                descriptors::check();
                println!("all is well");
            }
            ["rping"] => rping::serve(),
            ["rping", server] => rping::ping(server),
            _ => panic!("expected `checks` or `rping [SERVER]`"),
        }
    }
}
