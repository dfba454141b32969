//! The frames of Go functions.

use super::disassembly::decode;
use crate::binary::elf::Placed;
use crate::runtime::go::GoFunction;
use crate::unwind::Rows;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use profiler_common::arch::{FP, SP};
use profiler_common::rule::{Kind, Rule, Slot};
use profiler_common::step::GO_SCHED_IN_G;

const SAVED_FP: Slot = Slot::at(-16);

pub fn add_frames(function: &GoFunction, rows: &mut Rows) {
    let switch = function.writes_sp().then(|| stack_switch(function.code()?)).flatten();
    let switch = switch.unwrap_or(u64::MAX);

    let mut has_frame = false;
    for (span, depth) in function.depths() {
        has_frame |= depth > 0;
        let fp = if depth > 0 { SAVED_FP } else { Slot::UNCHANGED };
        let plain = Rule::new(function.kind, SP, i64::from(depth) + 8).saving(fp, Slot::LOST);
        rows.set(span.start..span.end.min(switch), plain);
        if switch < span.end {
            let switched = match function.name {
                "runtime.mcall" | "gogo" => Rule::ROOT,
                "runtime.clone" => Rule::UNKNOWN,
                _ if depth > 0 => Rule::new(Kind::Offset, FP, 16).saving(SAVED_FP, Slot::LOST),
                _ if has_frame => plain,
                "runtime.morestack" => goroutine_rule(function).unwrap_or(Rule::UNKNOWN),
                // Before Go 1.21 it has no frame.
                "runtime.systemstack" => {
                    goroutine_rule(function).map_or(Rule::UNKNOWN, |rule| rule.with_second(SP, 8))
                }
                _ => Rule::UNKNOWN,
            };
            rows.set(span.start.max(switch)..span.end, switched);
        }
    }
}

/// The layouts of `g` and `m` change between releases, and are read off the code that uses them.
fn goroutine_rule(function: &GoFunction) -> Option<Rule> {
    let instructions = |name| Some(decode(function.code_of(name)?).collect::<Vec<_>>());
    let (systemstack, morestack) =
        (instructions("runtime.systemstack")?, instructions("runtime.morestack")?);
    let displacement = |instruction: &Instruction| instruction.memory_displacement64() as i64;

    let compares_m =
        |i: &&Instruction| i.mnemonic() == Mnemonic::Cmp && i.memory_base() == Register::RBX;
    let current = displacement(systemstack.iter().rfind(compares_m)?);
    let stores_fp =
        |i: &&Instruction| i.op0_kind() == OpKind::Memory && i.op1_register() == Register::RBP;
    let fp = displacement(morestack.iter().find(stores_fp)?).checked_sub_unsigned(GO_SCHED_IN_G)?;
    let reads_tls = morestack.iter().position(|i| i.segment_prefix() == Register::FS)?;
    let g = match morestack[reads_tls].memory_base() {
        Register::None => displacement(&morestack[reads_tls]),
        _ => morestack[reads_tls.checked_sub(1)?].try_immediate(1).ok()? as i64,
    };
    let slots = [fp, g].map(Slot::at);
    let rule = Rule::new(Kind::Goroutine, SP, current);
    (!slots.contains(&Slot::LOST)).then(|| rule.saving(slots[0], slots[1]))
}

/// The address from which on the table of depths no longer follows the stack pointer.
fn stack_switch(code: Placed) -> Option<u64> {
    let switches = |instruction: &Instruction| match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::And | Mnemonic::Xchg => {
            instruction.op0_register() == Register::RSP
        }
        _ => false,
    };

    let mut subtractions = 0;
    decode(code).find_map(|instruction| {
        // The first subtraction makes the frame. The assembler does not track a second one.
        let subtracts =
            instruction.mnemonic() == Mnemonic::Sub && instruction.op0_register() == Register::RSP;
        subtractions += u32::from(subtracts);
        (switches(&instruction) || subtractions > 1).then(|| instruction.next_ip())
    })
}
