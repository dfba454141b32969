//! Makes a rule of a row of call frame information.

use crate::unwind::Rows;
use crate::unwind::cfi::{Bytes, TableRow};
use gimli::{
    CfaRule, CommonInformationEntry, Operation, Register, RegisterRule, UnwindExpression,
    UnwindSection, Vendor, X86_64,
};
use profiler_common::arch::{FP, SP};
use profiler_common::rule::{Kind, Rule, Slot};
use std::ops::Range;

pub const VENDOR: Vendor = Vendor::Default;
const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };

pub struct Translator<'s, Section> {
    section: &'s Section,
}

impl<'s, 'a, S: UnwindSection<Bytes<'a>>> Translator<'s, S> {
    pub fn new(section: &'s S, _: &CommonInformationEntry<Bytes<'a>>) -> Self {
        Self { section }
    }

    pub fn add_row(&self, row: &TableRow, span: Range<u64>, rows: &mut Rows) {
        let return_address = row.register(X86_64::RA);
        if return_address == Some(RegisterRule::Undefined) {
            return rows.set(span, Rule::ROOT);
        }
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(Cfa::Offset(number(*register), *offset))
            }
            CfaRule::Expression(expression) => {
                self.operations(expression).and_then(|o| Cfa::of(&o))
            }
        };
        let rule = match (cfa, return_address) {
            // As in `longjmp`, which is on its way to some other frame.
            _ if row
                .register(X86_64::RSP)
                .is_some_and(|rule| rule != RegisterRule::ValOffset(0)) =>
            {
                Rule::UNKNOWN
            }
            (Some(Cfa::Offset(base, offset)), Some(RegisterRule::Offset(-8))) => {
                Rule::new(Kind::Offset, base, offset)
            }
            (Some(Cfa::Offset(base, offset)), Some(RegisterRule::Register(register))) => {
                Rule::new(Kind::ReturnInRegister, base, offset).with_second(number(register), 0)
            }
            (
                Some(Cfa::Indirect { base, offset, index, addend }),
                Some(RegisterRule::Offset(-8)),
            ) => Rule::new(Kind::Indirect, base, offset).with_second(index, addend),
            (Some(Cfa::Plt { pushed_from }), _) => return add_plt(span, pushed_from, rows),
            _ => Rule::UNKNOWN,
        };
        rows.set(span, rule.saving(self.slot(row, X86_64::RBP), self.slot(row, X86_64::RBX)));
    }

    fn slot(&self, row: &TableRow, register: Register) -> Slot {
        match row.register(register) {
            None | Some(RegisterRule::SameValue) => Slot::UNCHANGED,
            Some(RegisterRule::Offset(offset)) => Slot::at(offset),
            Some(RegisterRule::Expression(expression)) => {
                match self.operations(&expression).as_deref() {
                    Some([Operation::RegisterOffset { register, offset: 0, .. }])
                        if number(*register) == FP =>
                    {
                        Slot::AT_FRAME_POINTER
                    }
                    _ => Slot::LOST,
                }
            }
            Some(_) => Slot::LOST,
        }
    }

    fn operations(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Vec<Operation<Bytes<'a>>>> {
        let mut operations = expression.get(self.section).ok()?.operations(ENCODING);
        std::iter::from_fn(|| operations.next().transpose()).take(16).collect::<Result<_, _>>().ok()
    }
}

fn number(register: Register) -> u8 {
    register.0.try_into().unwrap_or(u8::MAX)
}

/// Each 16-byte stub pushes one word on its way to the dynamic loader.
fn add_plt(span: Range<u64>, pushed_from: u64, rows: &mut Rows) {
    for stub in (span.start & !15..span.end).step_by(16) {
        let [start, push, end] =
            [0, pushed_from, 16].map(|at| stub.saturating_add(at).clamp(span.start, span.end));
        rows.set(start..push, Rule::new(Kind::Offset, SP, 8));
        rows.set(push..end, Rule::new(Kind::Offset, SP, 16));
    }
}

enum Cfa {
    Offset(u8, i64),
    Indirect { base: u8, offset: i64, index: u8, addend: u64 },
    Plt { pushed_from: u64 },
}

impl Cfa {
    /// Recognises the expressions that linkers, compilers and OpenSSL's assembly use.
    fn of(operations: &[Operation<Bytes>]) -> Option<Self> {
        use Operation::UnsignedConstant as Constant;
        use Operation::{And, Deref, Ge, Mul, Plus, PlusConstant, RegisterOffset, Shl};
        let [RegisterOffset { register, offset, .. }, rest @ ..] = operations else { return None };
        let (base, offset) = (number(*register), *offset);
        let (index, rest) = match rest {
            [] => return Some(Self::Offset(base, offset)),
            [
                RegisterOffset { register: X86_64::RA, offset: 0, .. },
                Constant { value: 15 },
                And,
                Constant { value: pushed_from @ ..16 },
                Ge,
                Constant { value: 3 },
                Shl,
                Plus,
            ] if (base, offset) == (SP, 8) => return Some(Self::Plt { pushed_from: *pushed_from }),
            [
                RegisterOffset { register, offset: 0, .. },
                Constant { value: 8 },
                Mul,
                Plus,
                rest @ ..,
            ] => (number(*register), rest),
            _ => (SP, rest),
        };
        let addend = match rest {
            [Deref { size: 8, .. }] => 0,
            [Deref { size: 8, .. }, PlusConstant { value }] => *value,
            _ => return None,
        };
        Some(Self::Indirect { base, offset, index, addend })
    }
}
