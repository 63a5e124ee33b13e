//! Turns every declaration of the real rdma-sys, and of rdma-core's headers, into a row for the tests.
//! Nothing is listed by hand, so nothing can be left out.

mod headers;
mod rust;

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The files that rustc read for rdma-sys, bindgen's output among them.
fn real_sources(out: &Path) -> Vec<PathBuf> {
    let folder = out.ancestors().nth(3).unwrap().join("deps");
    let lists = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let list = lists
        .filter(|path| path.extension().is_some_and(|extension| extension == "d"))
        .filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("rdma_sys-"))
        .map(|path| {
            (path.metadata().unwrap().modified().unwrap(), fs::read_to_string(path).unwrap())
        })
        .filter(|(_, list)| list.contains("bindings.rs"))
        .max();
    let (_, list) = list.expect("cargo has built rdma-sys");
    let files = list.lines().filter_map(|line| line.strip_suffix(".rs:"));
    files.map(|file| format!("{}.rs", file.replace("\\ ", " ")).into()).collect()
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let parse = |path| syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items;
    let items: Vec<_> = real_sources(&out).into_iter().flat_map(parse).collect();
    fs::write(out.join("rust.rs"), rust::rows(&items)).unwrap();
    headers::translate(&out);
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-env-changed=NEWER_HEADERS");
}
