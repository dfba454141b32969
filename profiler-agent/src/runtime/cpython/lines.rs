//! The three formats in which code objects map instructions to lines.

/// The line of the instruction with this index, or 0 if it has none.
pub fn find(minor: u16, table: &[u8], first_line: u32, instruction: u64) -> u32 {
    let line = match minor {
        ..=9 => by_starts(table, first_line.into(), instruction.saturating_mul(2)),
        10 => by_lengths(table, first_line.into(), instruction.saturating_mul(2)),
        _ => by_locations(table, first_line.into(), instruction),
    };
    line.and_then(|line| line.try_into().ok()).unwrap_or(0)
}

/// Pairs of the bytes up to a line's start, and the step to that line.
fn by_starts(table: &[u8], mut line: i64, mut offset: u64) -> Option<i64> {
    for [bytes, step] in table.as_chunks().0 {
        let Some(rest) = offset.checked_sub((*bytes).into()) else { break };
        (offset, line) = (rest, line + i64::from(*step as i8));
    }
    Some(line)
}

/// Pairs of the bytes that a line covers, and the step to it.
fn by_lengths(table: &[u8], mut line: i64, mut offset: u64) -> Option<i64> {
    for [bytes, step] in table.as_chunks().0 {
        let step = Some(*step as i8).filter(|step| *step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        let Some(rest) = offset.checked_sub((*bytes).into()) else { return step.and(Some(line)) };
        offset = rest;
    }
    None
}

/// Only the first byte of an entry has its top bit set. It holds a form and a count of instructions.
fn by_locations(table: &[u8], mut line: i64, mut instruction: u64) -> Option<i64> {
    const NO_LINE: u8 = 15;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let form = first >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed(rest)?,
            _ => 0,
        };
        match instruction.checked_sub(u64::from(first & 7) + 1) {
            Some(later) => instruction = later,
            None => return (form != NO_LINE).then_some(line),
        }
    }
    None
}

/// Six bits to a byte, the lowest first, with the sign in the lowest of all.
fn signed(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rfold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn damaged_tables_never_panic() {
        let mut random = fastrand::Rng::with_seed(8);
        let with_line = (0..20_000).filter(|_| {
            let table: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let instruction = if random.bool() { random.u64(..20) } else { random.u64(..) };
            super::find(random.u16(9..15), &table, random.u32(..), instruction) != 0
        });
        assert!(with_line.count() > 1000);
    }
}
