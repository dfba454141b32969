//! Makes rules for code that has none, such as musl, GMP's assembly and the C start-up files, by
//! following the stack pointer through its instructions.
//!
//! Where a function starts is often a guess. Its rules are only kept if the code bears the guess
//! out, by returning with the stack as it found it, or by joining code whose rules agree.

use crate::binary::elf::Placed;
use crate::unwind::Rows;
use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_common::arch::{FP, SP};
use profiler_common::rule::{Kind, Rule, Slot};
use std::collections::BTreeMap;

/// `mov $15, %rax; syscall`, in its two encodings.
const SIGRETURN: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// `xor %ebp, %ebp`, with which a new thread marks its outermost frame.
const CLEAR_FP: &[u8] = b"\x31\xed";
/// Guesses that fail may each cover much of the code. This bounds the instructions for each byte.
const EFFORT: usize = 8;

pub fn decode(code: Placed) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub fn is_all_padding(code: Placed) -> bool {
    decode(code).all(|instruction| is_padding(&instruction))
}

/// No other source of rules has to be overruled.
pub fn add_exceptions(_section: Placed, _: &mut Rows) {}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Function,
    /// Just behind a `clone`, where two threads run the same code on different stacks.
    Cloned,
    Root,
    Signal,
}

/// A frame before one instruction.
#[derive(Clone, Copy)]
struct Frame {
    role: Role,
    /// How far the CFA is above the stack pointer.
    height: Option<i64>,
    /// The same for the frame pointer, while it serves as one.
    fp_height: Option<i64>,
    fp: Slot,
    bx: Slot,
}

impl Frame {
    const ENTRY: Self = Self {
        role: Role::Function,
        height: Some(8),
        fp_height: None,
        fp: Slot::UNCHANGED,
        bx: Slot::UNCHANGED,
    };

    fn rule(&self) -> Rule {
        let kind = match self.role {
            Role::Root => return Rule::ROOT,
            Role::Signal => return Rule::SIGNAL,
            Role::Cloned => Kind::Clone,
            Role::Function => Kind::Offset,
        };
        match (self.fp_height, self.height) {
            (Some(height), _) => Rule::new(kind, FP, height).saving(self.fp, self.bx),
            (None, Some(height)) => Rule::new(kind, SP, height).saving(self.fp, self.bx),
            (None, None) => Rule::UNKNOWN,
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        (self.height.is_some() && self.height == other.height)
            || (self.fp_height.is_some() && self.fp_height == other.fp_height)
    }

    fn slot(&mut self, register: Register) -> Option<&mut Slot> {
        match register.full_register() {
            Register::RBP => Some(&mut self.fp),
            Register::RBX => Some(&mut self.bx),
            _ => None,
        }
    }

    fn grow(&mut self, bytes: i64) {
        self.height = self.height.and_then(|height| height.checked_add(bytes));
    }

    fn overwrite(&mut self, register: Register) {
        match register.full_register() {
            Register::RSP => self.height = None,
            Register::RBP => self.fp_height = None,
            _ => {}
        }
        if let Some(slot) = self.slot(register).filter(|slot| **slot == Slot::UNCHANGED) {
            *slot = Slot::LOST;
        }
    }

    fn pop(&mut self, register: Register, bytes: i64) {
        let top = self.height.map(|height| Slot::at(-height));
        self.overwrite(register);
        if let Some(slot) =
            self.slot(register).filter(|slot| Some(**slot) == top && top != Some(Slot::LOST))
        {
            *slot = Slot::UNCHANGED;
        }
        self.grow(-bytes);
    }

    /// The frame after an instruction.
    fn after(mut self, instruction: &Instruction) -> Self {
        use {Mnemonic::*, Register::RBP, Register::RSP};
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        let immediate = instruction.try_immediate(1).ok().map(|value| value as i32 as i64);
        let based_on = |base| {
            let plain =
                instruction.memory_base() == base && instruction.memory_index() == Register::None;
            plain.then(|| instruction.memory_displacement64() as i32 as i64)
        };
        let pushed = -i64::from(instruction.stack_pointer_increment());
        match (instruction.mnemonic(), target, immediate) {
            (Push | Pushfq, ..) => {
                self.grow(pushed);
                let top = self.height.map(|height| Slot::at(-height));
                if let Some((slot, top)) =
                    self.slot(target).filter(|s| **s == Slot::UNCHANGED).zip(top)
                {
                    *slot = top;
                }
            }
            (Pop | Popfq, ..) => self.pop(target, -pushed),
            (Leave, ..) => {
                self.height = self.fp_height;
                self.pop(RBP, 8);
            }
            (Enter, ..) => (self.height, self.fp_height, self.fp) = (None, None, Slot::LOST),
            (Sub, RSP, Some(bytes)) => self.grow(bytes),
            (Add, RSP, Some(bytes)) => self.grow(-bytes),
            (Mov, RSP, _) if source == RBP => self.height = self.fp_height,
            (Lea, RSP, _) => {
                let below = |height: Option<i64>, base| Some(height? - based_on(base)?);
                self.height = below(self.height, RSP).or(below(self.fp_height, RBP));
            }
            (Mov, RBP, _) if source == RSP => {
                self.overwrite(RBP);
                self.fp_height = self.height;
            }
            (Cmp | Test | Call | Jmp | Bt | Nop, ..) => {}
            (Xchg | Xadd | Mulx, ..) => {
                [target, source].into_iter().for_each(|r| self.overwrite(r))
            }
            (Cpuid, ..) => self.overwrite(Register::RBX),
            _ => self.overwrite(target),
        }
        self
    }
}

/// What following the code from one place has shown.
#[derive(Default)]
struct Trace {
    added: Vec<u64>,
    /// The places behind calls, which may never return.
    behind_calls: Vec<(u64, Frame)>,
    indirect_jump: Option<Frame>,
    borne_out: bool,
}

struct Label {
    frame: Frame,
    length: u8,
    guess: u32,
}

struct Analysis<'a> {
    code: Placed<'a>,
    /// The code with what follows it in its section.
    context: Placed<'a>,
    /// Addresses that are known to start a function.
    entries: HashSet<u64>,
    frames: BTreeMap<u64, Label>,
    /// Counts the places that have been tried.
    guess: u32,
    effort_left: usize,
}

/// Adds the rules for `code`, a part of `section`. `symbols` start functions.
pub fn fill(
    code: Placed,
    section: Placed,
    entry_point: Option<u64>,
    symbols: impl Iterator<Item = u64>,
    rows: &mut Rows,
) {
    let referenced = decode(code).filter_map(|instruction| match instruction.mnemonic() {
        Mnemonic::Call => Some(instruction.near_branch_target()),
        Mnemonic::Lea => Some(instruction.ip_rel_memory_address()),
        _ => None,
    });
    let entries = referenced.chain(symbols).collect();
    let effort_left = EFFORT * code.bytes.len() + 1000;
    let mut analysis = Analysis {
        code,
        context: section,
        entries,
        frames: BTreeMap::new(),
        guess: 0,
        effort_left,
    };
    if let Some(entry_point) = entry_point {
        analysis.follow(entry_point, Frame { role: Role::Root, ..Frame::ENTRY }, true);
    }
    analysis.sweep();
    for (address, Label { frame, length, .. }) in analysis.frames {
        rows.set(address..address.saturating_add(length.into()), frame.rule());
    }
}

impl Analysis<'_> {
    fn instruction(&self, address: u64) -> Option<Instruction> {
        let inside = self.code.addresses().contains(&address);
        inside.then(|| decode(self.code.clip(address..u64::MAX)).next())?
    }

    fn bytes_at(&self, address: u64) -> &[u8] {
        self.context.clip(address..address.saturating_add(12)).bytes
    }

    /// Tries each place that nothing has led to: as a function, or else as a case of the last switch.
    fn sweep(&mut self) {
        let mut switch = None;
        let mut address = self.code.address;
        let mut reachable_from_above = false;
        while let Some(instruction) = self.instruction(address).filter(|i| i.next_ip() > address) {
            if let Some(bytes) =
                SIGRETURN.iter().find(|bytes| self.bytes_at(address).starts_with(bytes))
            {
                // A return address is looked up one byte early.
                let frame = Frame { role: Role::Signal, ..Frame::ENTRY };
                self.frames.insert(
                    address.saturating_sub(1),
                    Label { frame, length: bytes.len() as u8 + 1, guess: 0 },
                );
                (address, reachable_from_above) =
                    (address.saturating_add(bytes.len() as u64), false);
                continue;
            }
            let known = self.entries.contains(&address);
            let open = !self.frames.contains_key(&address) && !is_padding(&instruction);
            if open && (known || !reachable_from_above) {
                let as_function = self.follow(address, Frame::ENTRY, known);
                let trace = as_function.or_else(|| self.follow(address, switch?, false));
                switch = trace.and_then(|trace| trace.indirect_jump).or(switch);
            }
            if !is_padding(&instruction) {
                reachable_from_above = matches!(
                    instruction.flow_control(),
                    FlowControl::Next | FlowControl::ConditionalBranch
                );
            }
            address = instruction.next_ip();
        }
    }

    /// Gives frames to all that a place leads to, or to none of it.
    fn follow(&mut self, start: u64, frame: Frame, certain: bool) -> Option<Trace> {
        self.guess += 1;
        let mut whole = self.follow_to_calls(start, frame, None)?;
        while let Some((address, frame)) = whole.behind_calls.pop() {
            if !self.entries.contains(&address)
                && let Some(part) = self.follow_to_calls(address, frame, frame.height)
            {
                whole.added.extend(part.added);
                whole.behind_calls.extend(part.behind_calls);
                whole.indirect_jump = part.indirect_jump.or(whole.indirect_jump);
                whole.borne_out |= part.borne_out;
            }
        }
        if certain || whole.borne_out { Some(whole) } else { self.take_back(whole) }
    }

    fn take_back(&mut self, trace: Trace) -> Option<Trace> {
        for address in trace.added {
            self.frames.remove(&address);
        }
        None
    }

    /// Fails if the code contradicts the frame. `last_call` is the height at the call before.
    fn follow_to_calls(
        &mut self,
        start: u64,
        frame: Frame,
        last_call: Option<i64>,
    ) -> Option<Trace> {
        let mut trace = Trace::default();
        let mut pending = vec![(start, frame)];
        while let Some((address, mut frame)) = pending.pop() {
            let Some(instruction) = self.instruction(address) else { continue };
            if frame.role == Role::Cloned && self.bytes_at(address).starts_with(CLEAR_FP) {
                frame.role = Role::Root;
            } else if instruction.mnemonic() == Mnemonic::Syscall
                && self.bytes_at(address).windows(2).any(|bytes| bytes == CLEAR_FP)
            {
                frame.role = Role::Cloned;
            }
            let is_root = frame.role == Role::Root;
            if address != start
                && self.entries.contains(&address)
                && (is_root || frame.height != Some(8))
            {
                continue;
            }
            if let Some(Label { frame: known, guess, .. }) = self.frames.get(&address) {
                if known.role == Role::Function && !is_root && !known.agrees_with(&frame) {
                    return self.take_back(trace);
                }
                trace.borne_out |= known.role == Role::Function && *guess != self.guess;
                continue;
            }
            self.effort_left = self.effort_left.saturating_sub(1);
            if instruction.is_invalid()
                || self.effort_left == 0
                || frame.height.is_some_and(|h| h < 8) && !is_root
            {
                return self.take_back(trace);
            }
            self.frames.insert(
                address,
                Label { frame, length: instruction.len() as u8, guess: self.guess },
            );
            trace.added.push(address);

            let next = (instruction.next_ip(), frame.after(&instruction));
            let target = (instruction.near_branch_target(), next.1);
            match instruction.flow_control() {
                _ if instruction.mnemonic() == Mnemonic::Hlt => {}
                _ if instruction.mnemonic() == Mnemonic::Syscall => pending.push(next),
                FlowControl::Next | FlowControl::XbeginXabortXend => pending.push(next),
                FlowControl::ConditionalBranch => pending.extend([target, next]),
                FlowControl::UnconditionalBranch if !is_root => pending.push(target),
                FlowControl::Call | FlowControl::IndirectCall => {
                    // Running on from a call that never returns into the next function shows as a
                    // stack that is aligned differently.
                    if frame.height.zip(last_call).is_some_and(|(now, then)| (now - then) % 16 != 0)
                        && !is_root
                    {
                        return self.take_back(trace);
                    }
                    trace.behind_calls.push(next);
                }
                FlowControl::Return if is_root || frame.height.is_none() => {}
                FlowControl::Return if frame.height == Some(8) => trace.borne_out = true,
                FlowControl::Return => return self.take_back(trace),
                // A jump through the GOT, as in a PLT stub, is a tail call.
                FlowControl::IndirectBranch
                    if instruction.op0_kind() == OpKind::Memory
                        && instruction.is_ip_rel_memory_operand() =>
                {
                    trace.borne_out |= frame.height == Some(8);
                }
                FlowControl::IndirectBranch => trace.indirect_jump = Some(frame),
                _ => {}
            }
        }
        Some(trace)
    }
}
