//! The crate's public items stay as they are recorded.

use std::path::Path;

use quote::{ToTokens, quote};
use syn::{Attribute, Fields, ImplItem, Item, Visibility};

use crate::snapshot::assert_recorded;

fn items_in(path: &Path) -> Vec<Item> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| items_in(&entry.unwrap().path())).collect(),
        Err(_) => syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items,
    }
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn is_hidden(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| attribute.meta.to_token_stream().to_string() == "doc (hidden)")
}

fn traits(name: &str, attributes: &[Attribute]) -> Vec<String> {
    let shown = attributes.iter().filter(|own| own.path().is_ident("derive") || own.path().is_ident("non_exhaustive"));
    shown.map(|attribute| format!("{name}: {}", attribute.meta.to_token_stream())).chain([name.into()]).collect()
}

fn fields(owner: &str, fields: &Fields, are_public: bool) -> Vec<String> {
    let shown = fields.iter().filter(|field| are_public || is_public(&field.vis));
    shown.map(|syn::Field { ident, ty, .. }| format!("{owner}: {}", quote!(#ident #ty))).collect()
}

/// The name that an item is about, and a line for each thing that a caller can see of it.
fn describe(item: &Item) -> Option<(String, Vec<String>)> {
    let (name, lines) = match item {
        Item::Struct(own) if is_public(&own.vis) => {
            let name = own.ident.to_string();
            (name.clone(), [traits(&name, &own.attrs), fields(&name, &own.fields, false)].concat())
        }
        Item::Enum(own) if is_public(&own.vis) => {
            let variants = own.variants.iter().filter(|variant| !is_hidden(&variant.attrs)).flat_map(|variant| {
                let name = format!("{}::{}", own.ident, variant.ident);
                [traits(&name, &variant.attrs), fields(&name, &variant.fields, true)].concat()
            });
            (own.ident.to_string(), variants.chain(traits(&own.ident.to_string(), &own.attrs)).collect())
        }
        Item::Type(syn::ItemType { ident, generics, ty, .. }) => {
            (ident.to_string(), vec![quote!(#ident #generics = #ty).to_string()])
        }
        Item::Impl(own) => {
            let name = own.self_ty.to_token_stream().into_iter().next()?.to_string();
            let methods = own.items.iter().filter_map(|item| match item {
                ImplItem::Fn(method) if is_public(&method.vis) => Some(method.sig.to_token_stream().to_string()),
                _ => None,
            });
            let implemented = own.trait_.iter().map(|(_, path, _)| format!("impl {}", path.to_token_stream()));
            let tidy = |line: String| format!("{name}: {}", line.replace("(mut self", "(self").replace(" ,)", ")"));
            (name.clone(), methods.chain(implemented).map(tidy).collect())
        }
        // Each `name(argument)` in it becomes a builder method.
        Item::Macro(own) if own.mac.path.is_ident("settings") => {
            let words: Vec<_> = own.mac.tokens.clone().into_iter().map(|word| word.to_string()).collect();
            let method = |pair: &[String]| {
                Some(format!("Request: fn {} (self , {} -> Self", pair[0], pair[1].strip_prefix('(')?))
            };
            ("Request".into(), words.windows(2).filter_map(method).collect())
        }
        _ => return None,
    };
    Some((name, lines))
}

#[test]
fn the_public_items_are_those_recorded() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let exports = items_in(&source.join("lib.rs"))
        .into_iter()
        .filter(|item| matches!(item, Item::Use(own) if is_public(&own.vis)));
    let exports: String = exports.map(|item| item.to_token_stream().to_string()).collect();
    let is_exported = |name: &str| exports.split(|c: char| !c.is_alphanumeric()).any(|word| word == name);
    let items = items_in(&source);
    assert_recorded(
        "rust.txt",
        items.iter().filter_map(describe).filter(|(name, _)| is_exported(name)).flat_map(|(_, lines)| lines),
    );
}
