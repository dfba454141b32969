//! Finds out whether the kernel can deadlock when the sampling interrupt reads user memory.
//!
//! From Linux 5.19 on, the check of a hardened copy took the lock of `find_vmap_area`, which the
//! interrupted code may hold. Since 6.4 it leaves that out while page faults are disabled.
//! Distributions backport both changes, so only the kernel's code tells.

use super::{btf, host, test_run};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;

const BROKEN_IN: (u8, u8) = (5, 19);
const FIXED_IN: (u8, u8) = (6, 4);
/// The compiler may inline the second, or split either.
const CHECKERS: [&str; 2] = ["__check_object_size", "check_heap_object"];
const MAX_FUNCTION: u64 = 8 << 10;

pub fn is_possible() -> Result<bool> {
    Ok(host::kernel_version()? < FIXED_IN)
}

/// `reader` returns the four bytes at a kernel address.
pub fn check(reader: BorrowedFd, types: &Path) -> Result<()> {
    let (checkers, locker) = find_functions().context("cannot read /proc/kallsyms")?;
    if checkers.iter().any(|function| function.start == 0) {
        ensure!(
            host::kernel_version()? < BROKEN_IN,
            "Linux 5.19 to 6.3 can deadlock under a profiler, and this kernel cannot be checked for \
             the fix: its addresses are hidden. Grant CAP_SYSLOG and set kernel.kptr_restrict to 1, \
             or pass --trust-kernel if it has the fix to copy_from_user_nofault"
        );
        return Ok(());
    }
    let word = |address| anyhow::Ok(test_run::run(reader, &[address])?.to_ne_bytes());
    let field = btf::task_field(types, "pagefault_disabled")?;
    let mut locks = false;
    for function in checkers {
        let words = function.clone().step_by(4).map(word).collect::<Result<Vec<_>>>()?;
        let code = Code { start: function.start, bytes: words.as_flattened() };
        if code.calls(locker) && !code.reads_field(field) {
            bail!(
                "this kernel can deadlock when a profiler reads user memory: update it to one with \
                 the fix to copy_from_user_nofault, as Linux 6.4 has"
            );
        }
        locks |= code.calls(locker);
    }
    log::debug!("the kernel {} the deadlock", if locks { "has the fix for" } else { "never had" });
    Ok(())
}

/// The checkers, and the address of `find_vmap_area`.
fn find_functions() -> Result<(Vec<Range<u64>>, u64)> {
    let (mut checkers, mut locker, mut open) = (Vec::new(), 0, None);
    for line in BufReader::new(File::open("/proc/kallsyms")?).lines() {
        let line = line?;
        let mut words = line.split([' ', '.']);
        let address = u64::from_str_radix(words.next().unwrap_or_default(), 16)?;
        checkers.extend(open.take().map(|start: u64| start..address.min(start + MAX_FUNCTION)));
        match words.nth(1) {
            Some("find_vmap_area") if locker == 0 => locker = address,
            Some(name) if CHECKERS.contains(&name) => open = Some(address),
            _ => {}
        }
    }
    Ok((checkers, locker))
}

/// Either architecture's patterns are too rare to turn up in the other's code.
struct Code<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Code<'_> {
    /// The four bytes at each address.
    fn words(&self) -> impl Iterator<Item = (u64, u32)> {
        (self.start..).zip(self.bytes.array_windows().map(|bytes| u32::from_le_bytes(*bytes)))
    }

    fn calls(&self, target: u64) -> bool {
        self.words().any(|(address, word)| {
            let distance = target.wrapping_sub(address) as u32;
            let x86_operand = distance.wrapping_sub(4);
            let arm_bl = 0x9400_0000 | (distance >> 2 & 0x3ff_ffff);
            word == x86_operand || word == arm_bl
        })
    }

    fn reads_field(&self, offset: u32) -> bool {
        let arm_ldr = 0xb940_0000 | (offset / 4) << 10;
        self.words().any(|(_, word)| word == offset || word & !0x3ff == arm_ldr)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_and_the_fix_are_seen_in_code_of_both_architectures() {
        let x86 = [&b"\x8b\x80\x34\x12\x00\x00"[..], b"\xe8\xf5\xef\xff\xff"]; // mov 0x1234(%rax); call
        let arm = [&b"\x20\x34\x52\xb9"[..], b"\xff\xfb\xff\x97"]; // ldr w0, [x1, #0x1234]; bl
        for [load, call] in [x86, arm] {
            let fixed = Code { start: 0x3000, bytes: &[load, call].concat() };
            assert!(fixed.calls(0x2000) && !fixed.calls(0x2004));
            assert!(fixed.reads_field(0x1234) && !fixed.reads_field(0x1238));
            let broken = Code { start: 0x3000 + load.len() as u64, bytes: call };
            assert!(broken.calls(0x2000) && !broken.reads_field(0x1234));
        }
    }
}
