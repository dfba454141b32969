//! Makes a rule of a row of call frame information. Every return address is stripped of its
//! signature, so it does not matter which rows say that it has one.

use super::frame::{Place, rule};
use crate::unwind::Rows;
use crate::unwind::cfi::{Bytes, TableRow};
use gimli::{AArch64, CfaRule, CommonInformationEntry, Register, RegisterRule, Vendor};
use profiler_common::arch::{FP, SP};
use profiler_common::rule::Rule;
use std::ops::Range;

pub const VENDOR: Vendor = Vendor::AArch64;

pub struct Translator {
    return_column: Register,
}

impl Translator {
    pub fn new<S>(_section: &S, common: &CommonInformationEntry<Bytes>) -> Self {
        Self { return_column: common.return_address_register() }
    }

    pub fn add_row(&self, row: &TableRow, span: Range<u64>, rows: &mut Rows) {
        rows.set(span, self.rule(row).unwrap_or(Rule::UNKNOWN));
    }

    fn rule(&self, row: &TableRow) -> Option<Rule> {
        if row.register(self.return_column) == Some(RegisterRule::Undefined) {
            return Some(Rule::ROOT);
        }
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let base = match register {
            AArch64::SP => SP,
            AArch64::X29 => FP,
            Register(number) => u8::try_from(number).ok().filter(|number| *number < FP)?,
        };
        let place = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Place::InRegister,
            Some(RegisterRule::Offset(offset)) => Place::Saved(offset.wrapping_neg()),
            Some(_) => Place::Lost,
        };
        let link = place(self.return_column);
        // glibc's resolver leaves the 16 bytes that the PLT has pushed out of its CFA.
        let (offset, link) = match (base, offset, link) {
            (SP, -16, Place::Saved(-8)) => (0, Place::InRegister),
            (SP, 0.., Place::Saved(-8)) => (offset.checked_add(16)?, Place::Saved(8)),
            _ => (offset, link),
        };
        // `longjmp` has a rule for the stack pointer, and is on its way to some other frame.
        let is_plain = place(AArch64::SP) == Place::InRegister
            && (self.return_column == AArch64::X30 || link != Place::InRegister);
        is_plain.then(|| rule(base, offset, link, place(AArch64::X29)))
    }
}
