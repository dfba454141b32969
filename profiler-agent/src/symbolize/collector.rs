//! Builds the name reader's reply, with each function demangled and sent once.

use crate::reader::{Named, NamedFunction};
use foldhash::HashMap;
use std::ops::Range;

/// Template instances can have names of megabytes.
const MAX_NAME: usize = 1024;

#[derive(Default)]
pub struct NameCollector {
    named: Named,
    /// By symbol, a NUL, and file.
    indexes: HashMap<String, u32>,
    key: String,
    lines: Vec<(u32, u32)>,
}

impl NameCollector {
    /// `name` adds the lines of one address, innermost first.
    pub fn name_all(addresses: &[u64], mut name: impl FnMut(u64, &mut Self)) -> Named {
        let mut collector = Self::default();
        for address in addresses {
            name(*address, &mut collector);
            collector.named.frames.push(std::mem::take(&mut collector.lines));
        }
        collector.named
    }

    /// Says that all these addresses have the lines of the present one.
    pub fn note_extent(&mut self, addresses: Range<u64>) {
        if !addresses.is_empty() {
            self.named.extents.push((self.named.frames.len() as u32, addresses));
        }
    }

    pub fn add(&mut self, symbol: &str, file: &str, line: u32, is_go: bool) {
        self.key.clear();
        self.key.extend([symbol, "\0", file]);
        let index = self.indexes.get(&self.key).copied().unwrap_or_else(|| {
            let index = self.named.functions.len() as u32;
            let name = shorten(&readable(symbol));
            self.named.functions.push(NamedFunction { name, file: shorten(file), is_go });
            self.indexes.insert(self.key.clone(), index);
            index
        });
        self.lines.push((index, line));
    }
}

fn shorten(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_NAME)];
    if kept.len() < text.len() { format!("{kept}…") } else { text.into() }
}

pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Without parameters, return types and hashes.
fn readable(symbol: &str) -> String {
    if !is_mangled(symbol) {
        // glibc calls its own functions by an alias, and versions some symbols.
        let name = symbol.strip_prefix("__GI_").unwrap_or(symbol);
        return name
            .split_once("@GLIBC")
            .map_or(name, |(name, _)| name.trim_end_matches('@'))
            .into();
    }
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let unversioned = symbol.split('@').next()?;
        cpp_demangle::Symbol::new(unversioned).ok()?.demangle_with_options(&options).ok()
    };
    let rust = rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    rust.or_else(cpp).unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled() {
        assert_eq!(readable("_ZN4shop4Cart5totalEi"), "shop::Cart::total");
        assert_eq!(readable("_ZN4core3fmt5write17h0123456789abcdefE.llvm.12"), "core::fmt::write");
        assert_eq!(readable("_RNvCs1234_4shop5total"), "shop::total");
        assert_eq!(readable("__GI___libc_read"), "__libc_read");
        assert_eq!(readable("memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(readable("_Znot really"), "_Znot really");
    }
}
