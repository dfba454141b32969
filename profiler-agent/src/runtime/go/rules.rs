//! Unwind rules for Go: from its table of stack depths, and by name for the few functions that
//! switch stacks.

use super::{Function, GoTable, field};
use crate::binary::elf::{Elf, Placed};
use crate::unwind::Rows;
use crate::unwind::disassembly::decode;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use profiler_common::rule::{Kind, Rule, Slot};
use profiler_common::step::GO_SCHED_IN_G;
use profiler_common::x86_64::{FP, SP};

const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
const SAVED_FP: Slot = Slot::at(-16);

impl GoTable<'_> {
    pub fn fill(&self, elf: &Elf, rows: &mut Rows) {
        let range = rows.range.clone();
        for function in
            self.functions_from(range.start).take_while(|f| f.addresses.start < range.end)
        {
            self.add_function(elf, &function, rows);
        }
    }

    fn add_function(&self, elf: &Elf, function: &Function, rows: &mut Rows) {
        let name = self.name(function).unwrap_or_default();
        let flags = function.record.get(self.record_size() - 3).copied().unwrap_or(0);
        let whole = function.addresses.clone();
        let kind = match name.strip_prefix("runtime.").unwrap_or_default() {
            // A return address is looked up one byte early, in the padding before.
            "sigreturn" | "sigreturn__sigaction" => {
                return rows.set(whole.start.saturating_sub(1)..whole.end, Rule::SIGNAL);
            }
            // These give up the goroutine that called them, and go on to run another.
            "goschedImpl" | "preemptPark" => return rows.set(whole, Rule::ROOT),
            "asyncPreempt" | "sigpanic" => Kind::Injected,
            "sigtramp" => Kind::Offset,
            _ if flags & TOP_FRAME != 0 => return rows.set(whole, Rule::ROOT),
            _ => Kind::Offset,
        };
        let switch = (flags & WRITES_SP != 0).then(|| stack_switch(code(elf, function)?)).flatten();
        let switch = switch.unwrap_or(u64::MAX);

        let mut has_frame = false;
        for (span, depth) in self.runs(function, field::SP_TABLE) {
            has_frame |= depth > 0;
            let fp = if depth > 0 { SAVED_FP } else { Slot::UNCHANGED };
            let plain = Rule::new(kind, SP, i64::from(depth) + 8).saving(fp, Slot::LOST);
            rows.set(span.start..span.end.min(switch), plain);
            if switch < span.end {
                let switched = match name {
                    "runtime.mcall" | "gogo" => Rule::ROOT,
                    "runtime.clone" => Rule::UNKNOWN,
                    _ if depth > 0 => Rule::new(Kind::Offset, FP, 16).saving(SAVED_FP, Slot::LOST),
                    _ if has_frame => plain,
                    "runtime.morestack" => self.goroutine_rule(elf).unwrap_or(Rule::UNKNOWN),
                    // Before Go 1.21 it has no frame.
                    "runtime.systemstack" => self
                        .goroutine_rule(elf)
                        .map_or(Rule::UNKNOWN, |rule| rule.with_second(SP, 8)),
                    _ => Rule::UNKNOWN,
                };
                rows.set(span.start.max(switch)..span.end, switched);
            }
        }
    }

    /// The layouts of `g` and `m` change between releases, and are read off the code that uses them.
    fn goroutine_rule(&self, elf: &Elf) -> Option<Rule> {
        let instructions = |name| {
            let function =
                self.functions_from(0).find(|function| self.name(function) == Some(name))?;
            Some(decode(code(elf, &function)?).collect::<Vec<_>>())
        };
        let (systemstack, morestack) =
            (instructions("runtime.systemstack")?, instructions("runtime.morestack")?);
        let displacement = |instruction: &Instruction| instruction.memory_displacement64() as i64;

        let compares_m =
            |i: &&Instruction| i.mnemonic() == Mnemonic::Cmp && i.memory_base() == Register::RBX;
        let current = displacement(systemstack.iter().rfind(compares_m)?);
        let stores_fp =
            |i: &&Instruction| i.op0_kind() == OpKind::Memory && i.op1_register() == Register::RBP;
        let fp =
            displacement(morestack.iter().find(stores_fp)?).checked_sub_unsigned(GO_SCHED_IN_G)?;
        let reads_tls = morestack.iter().position(|i| i.segment_prefix() == Register::FS)?;
        let g = match morestack[reads_tls].memory_base() {
            Register::None => displacement(&morestack[reads_tls]),
            _ => morestack[reads_tls.checked_sub(1)?].try_immediate(1).ok()? as i64,
        };
        let slots = [fp, g].map(Slot::at);
        let rule = Rule::new(Kind::Goroutine, SP, current);
        (!slots.contains(&Slot::LOST)).then(|| rule.saving(slots[0], slots[1]))
    }
}

fn code<'a>(elf: &Elf<'a>, function: &Function) -> Option<Placed<'a>> {
    Some(elf.from(function.addresses.start)?.clip(function.addresses.clone()))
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
