//! Has clang read the headers of rdma-core with which `cc` compiles. They are newer than those of rdma-sys.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs};

use quote::ToTokens;
use syn::{Field, Item};

fn bindings(flags: &[&str]) -> String {
    let builder = bindgen::builder()
        .header_contents("all.h", "#include <rdma/rdma_verbs.h>")
        .clang_args(flags)
        .allowlist_type("(ibv|rdma|verbs)_.*")
        .layout_tests(false)
        .generate_comments(false)
        .rustfmt_bindings(false);
    builder.generate().expect("the headers compile").to_string()
}

/// A row for the size of each struct, and one for the place of each named field.
fn rows(item: &Item) -> Vec<String> {
    let Item::Struct(item) = item else { return Vec::new() };
    let name = item.ident.to_string();
    let is_named = |field: &&Field| {
        !["__bindgen", "_unused"].iter().any(|it| field.to_token_stream().to_string().contains(it))
    };
    if name.contains("__")
        || !["ibv_", "rdma_", "verbs_"].iter().any(|start| name.starts_with(start))
    {
        return Vec::new();
    }
    let offset = |field: &Field| format!("offset!({name}, {})", field.ident.to_token_stream());
    item.fields.iter().filter(is_named).map(offset).chain([format!("layout!({name})")]).collect()
}

pub fn translate(out: &Path) {
    // Only these two folders, since the C library's headers must stay those of the older release.
    let newer = env::var("NEWER_HEADERS").expect("tests/abi/cargo sets it");
    for folder in ["infiniband", "rdma"] {
        _ = fs::remove_file(out.join(folder));
        symlink(Path::new(&newer).join(folder), out.join(folder)).unwrap();
    }
    fs::write(out.join("newer_headers.rs"), bindings(&["-I", out.to_str().unwrap()])).unwrap();
    let older = syn::parse_file(&bindings(&[])).unwrap().items;
    let rows = String::from_iter(older.iter().flat_map(rows).map(|row| format!("|| {row},\n")));
    fs::write(out.join("layouts.rs"), format!("&[\n{rows}]")).unwrap();
}
