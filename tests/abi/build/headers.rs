//! Has clang read our C headers and rdma-core's.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::{ForeignItem, Item, Type};

pub const INCLUDE: &str = "../../ibv-hermit/sys/include";

const OURS: &str = "#include <hermit/ibv.h>";
const REAL: &str = include_str!("rdma_core.h");

fn bindings(source: &str, flags: &[&str]) -> String {
    let names = "_?(ibv|rdma|IBV|RDMA|RAI|AF|sockaddr|in6?_addr).*";
    let builder = bindgen::builder()
        .header_contents("all.h", source)
        .clang_args(flags)
        .allowlist_type(names)
        .allowlist_function(names)
        .allowlist_var(names)
        .prepend_enum_name(false)
        .size_t_is_usize(true)
        .layout_tests(false)
        .generate_comments(false)
        .rustfmt_bindings(false);
    builder.generate().expect("the headers compile").to_string()
}

/// A type as text, without the names of parameters and without which library's mutex it is.
fn spelling(kind: &impl ToTokens) -> String {
    let text = kind
        .to_token_stream()
        .to_string()
        .replace("hermit_", "pthread_")
        .replace(":: std :: os :: raw :: ", "");
    let words: Vec<_> = text.split([' ', '(']).filter(|word| !word.is_empty()).collect();
    let is_name = |index: usize| words[index] == ":" || words.get(index + 1) == Some(&":");
    let kept = (0..words.len()).filter(|&index| !is_name(index)).map(|index| words[index]);
    Vec::from_iter(kept).join(" ")
}

/// What the compiler knows of each name. The same fields in the same order give the same layout.
fn declarations(items: &[Item]) -> BTreeMap<String, String> {
    let record = |keyword: &str, fields: &mut dyn Iterator<Item = &syn::Field>| {
        let field = |field: &syn::Field| {
            format!("{}: {}; ", field.ident.to_token_stream(), spelling(&field.ty))
        };
        format!("{keyword} {}", String::from_iter(fields.map(field)))
    };
    let mut found = BTreeMap::new();
    for item in items {
        match item {
            Item::Struct(item) => {
                found.insert(item.ident.to_string(), record("struct", &mut item.fields.iter()))
            }
            Item::Union(item) => {
                found.insert(item.ident.to_string(), record("union", &mut item.fields.named.iter()))
            }
            Item::Const(item) => found.insert(item.ident.to_string(), spelling(&item.expr)),
            Item::Type(item) => found.insert(item.ident.to_string(), spelling(&item.ty)),
            Item::ForeignMod(block) => {
                let [ForeignItem::Fn(item)] = &block.items[..] else { panic!("a variable") };
                let signature =
                    format!("fn {} {}", spelling(&item.sig.inputs), spelling(&item.sig.output));
                found.insert(format!("{}()", item.sig.ident), signature)
            }
            _ => None,
        };
    }
    found
}

/// Rows that hold each named struct, field and function of our headers against our Rust.
fn rows_against_rust(items: &[Item]) -> String {
    let mut rows = Vec::new();
    for item in items {
        match item {
            Item::Struct(item)
                if item.fields.iter().all(|field| field.ident.as_ref().unwrap() != "_unused") =>
            {
                let name = item.ident.to_string();
                if name.contains("__bindgen")
                    || !["ibv_", "rdma_"].iter().any(|start| name.starts_with(start))
                {
                    continue;
                }
                rows.push(format!("layout!({name})"));
                let is_anonymous = |kind: &Type| spelling(kind).contains("__bindgen");
                let named = item.fields.iter().filter(|field| !is_anonymous(&field.ty));
                rows.extend(
                    named
                        .map(|field| format!("offset!({name}, {})", field.ident.to_token_stream())),
                );
            }
            Item::ForeignMod(block) => {
                let [ForeignItem::Fn(item)] = &block.items[..] else { panic!("a variable") };
                rows.push(format!(
                    "exists!({}, ({}))",
                    item.sig.ident,
                    "_,".repeat(item.sig.inputs.len())
                ));
            }
            _ => {}
        }
    }
    format!("&[\n{}]", String::from_iter(rows.iter().map(|row| format!("|| {row},\n"))))
}

pub fn translate(out: &Path) {
    let ours = bindings(OURS, &["-ffreestanding", "-nostdlibinc", "-I", INCLUDE]);
    let [our_items, real_items] =
        [&ours, &bindings(REAL, &[])].map(|text| syn::parse_file(text).unwrap().items);
    let real = declarations(&real_items);
    let rows: Vec<_> = declarations(&our_items)
        .into_iter()
        .map(|(name, ours)| (real.get(&name), ours, name))
        .collect();
    fs::write(out.join("declarations.rs"), format!("&{rows:?}")).unwrap();
    fs::write(out.join("c_against_rust.rs"), rows_against_rust(&our_items)).unwrap();
    fs::write(out.join("our_headers.rs"), ours.replace("extern \"C\" {", "unsafe extern \"C\" {"))
        .unwrap();
}
