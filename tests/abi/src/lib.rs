//! ibv-hermit-sys, held against the real rdma-sys and rdma-core on Linux.
#![cfg(test)]

/// Evaluates an expression twice: with `lib` as our crate, and as the `reference` in scope.
macro_rules! row {
    ($name:expr, |$lib:ident| $value:expr) => {
        (
            String::from($name),
            {
                use ours as $lib;
                format!("{:?}", $value)
            },
            {
                use reference as $lib;
                format!("{:?}", $value)
            },
        )
    };
}

macro_rules! layout {
    ($name:ident) => {
        row!(stringify!($name), |lib| (size_of::<lib::$name>(), align_of::<lib::$name>()))
    };
}

mod headers;
mod rust;
mod values;

/// What is compared, our value, and the reference's.
type Row = (String, String, String);

/// `at_least` guards against a build script that has found nothing.
#[track_caller]
fn assert_agree(rows: impl IntoIterator<Item = Row>, at_least: usize) {
    let rows: Vec<_> = rows.into_iter().collect();
    let differing: Vec<_> = rows.iter().filter(|(_, ours, theirs)| ours != theirs).collect();
    assert!(differing.is_empty(), "{differing:#?}");
    assert!(rows.len() >= at_least, "only {} rows", rows.len());
    println!("{} rows agree", rows.len());
}
