//! What to compare for each kind of item in rdma-sys. The macros are in `src/rust.rs`.

use quote::ToTokens;
use syn::{Field, Fields, ForeignItem, ImplItem, Item, Signature, Visibility};

/// bindgen's own helpers, its unused copies of the unions that rdma-sys writes by hand, and glibc's
/// private names for integers.
fn is_debris(name: &str) -> bool {
    let is_reachable = name.starts_with("ibv_odp_caps") || name.starts_with("ib_uverbs");
    name.starts_with("__Bindgen")
        || name.contains("__bindgen_ty") && !is_reachable
        || name.starts_with("__") && name.ends_with("_t")
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn record<'a>(name: &str, is_struct: bool, fields: impl Iterator<Item = &'a Field>) -> Vec<String> {
    let fields: Vec<_> = fields.collect();
    let names: Vec<_> =
        fields.iter().map(|field| field.ident.as_ref().unwrap().to_string()).collect();
    let mut rows = vec![format!("layout!({name})")];
    // bindgen spells a union as a struct of markers.
    if names.iter().any(|field| field == "bindgen_union_field") {
        return rows;
    }
    let public = names.iter().zip(&fields).filter(|(_, field)| is_public(&field.vis));
    rows.extend(public.map(|(field, _)| format!("field!({name}, {field})")));
    if is_struct {
        rows.push(format!("no_other_fields!({name}, {})", names.join(", ")));
    }
    rows
}

fn function(signature: &Signature) -> String {
    format!("function!({}, ({}))", signature.ident, "_,".repeat(signature.inputs.len()))
}

fn item(module: &str, item: &Item) -> Vec<String> {
    match item {
        Item::Struct(found) if is_debris(&found.ident.to_string()) => vec![],
        Item::Type(found) if is_debris(&found.ident.to_string()) => vec![],
        Item::Struct(found) if matches!(found.fields, Fields::Unnamed(_)) => {
            vec![format!("flags!({})", found.ident)]
        }
        Item::Struct(found) => record(&found.ident.to_string(), true, found.fields.iter()),
        Item::Union(found) => record(&found.ident.to_string(), false, found.fields.named.iter()),
        Item::Enum(found) => {
            let variants = found.variants.iter().map(|variant| &variant.ident);
            let values = variants.map(|variant| format!("variant!({}, {variant})", found.ident));
            values.chain([format!("layout!({})", found.ident)]).collect()
        }
        Item::Type(found) => vec![format!("alias!({module}{})", found.ident)],
        Item::Const(found) => vec![format!("constant!({module}{})", found.ident)],
        Item::Impl(block) => {
            let owner = block.self_ty.to_token_stream();
            let constant = |member: &ImplItem| match member {
                ImplItem::Const(found) => Some(format!("constant!({owner}::{})", found.ident)),
                _ => None,
            };
            block.items.iter().filter_map(constant).collect()
        }
        Item::Mod(found) => {
            let members = found.content.iter().flat_map(|(_, members)| members);
            members.flat_map(|member| self::item(&format!("{}::", found.ident), member)).collect()
        }
        Item::Fn(found) if is_public(&found.vis) => vec![function(&found.sig)],
        Item::ForeignMod(block) => Vec::from_iter(block.items.iter().map(|member| match member {
            ForeignItem::Fn(found) => function(&found.sig),
            other => panic!("no rule for {}", other.to_token_stream()),
        })),
        Item::Macro(found) if found.mac.path.is_ident("concat_ibv_opcode") => {
            let name = found.mac.tokens.to_string().replace(',', "_").replace(' ', "");
            vec![format!("constant!({module}IBV_OPCODE_{name})")]
        }
        Item::Macro(found)
            if ["macro_rules", "include"].iter().any(|name| found.mac.path.is_ident(name)) =>
        {
            vec![]
        }
        Item::Fn(_) | Item::Use(_) => vec![],
        other => panic!("no rule for {}", other.to_token_stream()),
    }
}

/// An array of functions that each give a row.
pub fn rows(items: &[Item]) -> String {
    let rows = items.iter().flat_map(|found| item("", found));
    format!("&[\n{}]", String::from_iter(rows.map(|row| format!("|| {row},\n"))))
}
