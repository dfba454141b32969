//! What became of the samples.

use crate::process::Verdict;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The stack reaches a recognised root, with no frame skipped.
    Complete,
    /// A kernel thread, an interrupt on an idle CPU, or a process inside exec or exit.
    NoUserStack,
    TooDeep,
    NoRule,
    UnknownCode,
    UnreadableStack,
    CopyCapped,
    Replaced,
    Not64Bit,
    Overdue,
    RuntimeUnread,
    RuntimeBroken,
}

pub const CUT_REASONS: [(Outcome, &str); 10] = [
    (Outcome::TooDeep, "too deep"),
    (Outcome::NoRule, "no rule"),
    (Outcome::UnknownCode, "unknown code"),
    (Outcome::UnreadableStack, "unreadable stack"),
    (Outcome::CopyCapped, "copy too short"),
    (Outcome::Replaced, "code replaced"),
    (Outcome::Not64Bit, "32-bit"),
    (Outcome::Overdue, "file overdue"),
    (Outcome::RuntimeUnread, "runtime not known yet"),
    (Outcome::RuntimeBroken, "bad runtime frame"),
];

impl Outcome {
    pub fn is_cut(self) -> bool {
        !matches!(self, Self::Complete | Self::NoUserStack)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    outcomes: [u64; CUT_REASONS.len() + 2],
    /// Samples that came with a stack copy.
    pub copied: u64,
    /// Samples that found the ring full, and are in no profile.
    pub lost: u64,
    /// Samples that the kernel sent before it knew that they were not wanted.
    pub excluded: u64,
    /// Samples that were left out as a rule could not be decided.
    pub unidentified: u64,
}

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        self.outcomes[outcome as usize] += 1;
    }

    pub fn take_back(&mut self, outcome: Outcome) {
        self.outcomes[outcome as usize] -= 1;
    }

    pub fn leave_out(&mut self, verdict: Verdict) {
        *if verdict == Verdict::Open { &mut self.unidentified } else { &mut self.excluded } += 1;
    }

    pub fn of(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize]
    }

    pub fn total(&self) -> u64 {
        self.outcomes.iter().sum()
    }
}

impl std::ops::AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(sum, count)| *sum += count);
        self.copied += other.copied;
        self.lost += other.lost;
        self.excluded += other.excluded;
        self.unidentified += other.unidentified;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (complete, kernel_only) = (self.of(Outcome::Complete), self.of(Outcome::NoUserStack));
        let (total, copied, lost) = (self.total(), self.copied, self.lost);
        let cut = total - complete - kernel_only;
        write!(f, "{total} samples: {complete} complete, {kernel_only} kernel-only, {cut} cut")?;
        let reasons = CUT_REASONS.iter().filter(|(outcome, _)| self.of(*outcome) > 0);
        let reasons: Vec<_> =
            reasons.map(|(o, reason)| format!("{reason}: {}", self.of(*o))).collect();
        if cut > 0 {
            write!(f, " ({})", reasons.join(", "))?;
        }
        write!(f, "; {copied} copied, {lost} lost")
    }
}
