//! Collects the rules of a range of addresses from several sources.

use profiler_common::rule::Rule;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Enough for most stretches of compiled code.
const USUAL_SPANS: usize = 2048;

/// A rule, from an offset in a stretch up to the next row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub offset: u16,
    pub rule: u64,
}

impl Row {
    /// The only row of a stretch of which nothing is known.
    pub const UNKNOWN: Self = Self { offset: 0, rule: Rule::UNKNOWN.0 };
}

pub struct Rows {
    pub range: Range<u64>,
    spans: Vec<(Range<u64>, Rule)>,
}

impl Rows {
    pub fn new(range: Range<u64>) -> Self {
        Self { range, spans: Vec::with_capacity(USUAL_SPANS) }
    }

    /// What lies outside the range is left out. Where spans overlap, the lower one counts.
    pub fn set(&mut self, span: Range<u64>, rule: Rule) {
        let span = span.start.max(self.range.start)..span.end.min(self.range.end);
        if !span.is_empty() {
            self.spans.push((span, rule));
        }
    }

    /// Lets a source set rules in a part of the range only.
    pub fn within(&mut self, part: Range<u64>, fill: impl FnOnce(&mut Self)) {
        let whole = std::mem::replace(&mut self.range, part);
        fill(self);
        self.range = whole;
    }

    /// The parts that have no rule yet.
    pub fn gaps(&mut self) -> Vec<Range<u64>> {
        self.spans.sort_by_key(|(span, _)| span.start);
        let mut gaps = Vec::new();
        let mut covered = self.range.start;
        for span in
            self.spans.iter().map(|(span, _)| span).chain([&(self.range.end..self.range.end)])
        {
            if covered < span.start {
                gaps.push(covered..span.start);
            }
            covered = covered.max(span.end);
        }
        gaps
    }

    /// Marks a span that most likely never runs. A frameless rule before it goes on over it, which
    /// saves two rows, and is right for the few instructions that could be there.
    pub fn skip(&mut self, span: Range<u64>) {
        self.set(span, Self::SKIPPED);
    }

    const SKIPPED: Rule = Rule(u64::MAX);

    /// Appends to the rows of a stretch, in which the range starts at `offset`.
    pub fn append_to(mut self, rows: &mut Vec<Row>, offset: u64) {
        for gap in self.gaps() {
            self.set(gap, Rule::UNKNOWN);
        }
        self.spans.sort_by_key(|(span, _)| span.start);
        let mut covered = self.range.start;
        for (span, rule) in self.spans {
            let frameless = |row: &Row| Rule(row.rule).is_frameless();
            if span.end > covered && (rule != Self::SKIPPED || !rows.last().is_some_and(frameless))
            {
                let rule = if rule == Self::SKIPPED { Rule::UNKNOWN } else { rule };
                push(rows, offset + (covered - self.range.start), rule);
            }
            covered = covered.max(span.end);
        }
        push(rows, offset + (self.range.end - self.range.start), Rule::UNKNOWN);
    }
}

/// Puts each run of pushes or pops into one row.
pub fn join_ramps(rows: &mut Vec<Row>) {
    rows.dedup_by(|next, kept| {
        let joined =
            Rule(kept.rule).join(next.offset.wrapping_sub(kept.offset).into(), Rule(next.rule));
        joined.inspect(|joined| kept.rule = joined.0).is_some()
    });
}

fn push(rows: &mut Vec<Row>, offset: u64, rule: Rule) {
    rows.pop_if(|last| u64::from(last.offset) == offset);
    let changes =
        rows.last().is_none_or(|last| last.rule != rule.0 && u64::from(last.offset) < offset);
    if changes && offset < profiler_common::tables::STRETCH_SIZE {
        rows.push(Row { offset: offset as u16, rule: rule.0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use profiler_common::arch::SP;
    use profiler_common::rule::{Kind, Slot};

    #[test]
    fn ramps_keep_the_rule_of_each_byte() {
        let mut random = fastrand::Rng::with_seed(12);
        let (mut rows, mut offset, mut cfa, mut step) = (Vec::new(), 0, 8i64, 8);
        while offset < 60_000 {
            let kind = if random.u8(..20) == 0 { Kind::Injected } else { Kind::Offset };
            let slot = if random.u8(..20) == 0 { Slot::at(-16) } else { Slot::UNCHANGED };
            rows.push(Row { offset, rule: Rule::new(kind, SP, cfa).saving_fp(slot).0 });
            offset += if random.u8(..8) == 0 { random.u16(1..30) } else { random.u16(1..3) };
            step = if random.u8(..8) == 0 { -step } else { step };
            cfa = if random.u8(..20) == 0 { 4 * random.i64(-10..600) } else { cfa + step };
        }
        let mut joined = rows.clone();
        join_ramps(&mut joined);
        assert!(joined.len() < rows.len() * 3 / 4);
        let rule = |rows: &[Row], at: u16| {
            let row = rows[rows.partition_point(|row| row.offset <= at) - 1];
            Rule(row.rule).at((at - row.offset).into())
        };
        (0..offset + 40).for_each(|at| assert_eq!(rule(&joined, at), rule(&rows, at)));
    }
}
