//! Decodes the tables in which V8 says where its code comes from. Any bytes may be given.

/// Takes a number of seven bits a byte off the front.
fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    unsigned(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourcePosition(pub u64);

impl SourcePosition {
    /// It lies in V8's own sources.
    fn is_external(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn offset(self) -> Option<u32> {
        ((self.0 >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1)
    }

    /// The number of the inlined call that it lies in.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// The last position that starts at or before an offset in bytecode or machine code. So many bits of
/// each step are flags.
pub fn source_position(mut table: &[u8], flags: u32, offset: u32) -> Option<SourcePosition> {
    let (mut at, mut position, mut found) = (-1i64, SourcePosition(0), None);
    while !table.is_empty() {
        at = at.checked_add_unsigned(unsigned(&mut table)? >> flags)?;
        if at > offset.into() {
            break;
        }
        position.0 = position.0.wrapping_add_signed(signed(&mut table)?);
        if !position.is_external() {
            found = Some(position);
        }
    }
    found
}

/// The offset of the bytecode that baseline code at an offset stands for, or `None` in its prologue.
/// The table has the length of the prologue, and then of the code for each bytecode.
pub fn bytecode_of_baseline(
    mut table: &[u8],
    bytecode: &[u8],
    sizes: [&str; 2],
    offset: u32,
) -> Option<u32> {
    let mut left = u64::from(offset).checked_sub(unsigned(&mut table)?)?;
    let mut at = 0;
    while let Some(rest) = left.checked_sub(unsigned(&mut table)?) {
        // The first two are prefixes, for operands of two and of four bytes.
        let (prefix, growth, opcode) = match *bytecode.get(at..)? {
            [0, opcode, ..] => (1, 1, opcode),
            [1, opcode, ..] => (1, 3, opcode),
            [opcode, ..] => (0, 0, opcode),
            [] => return None,
        };
        let size =
            |digits: &str| char::from(*digits.as_bytes().get(usize::from(opcode))?).to_digit(16);
        let (narrow, wide) = (size(sizes[0])?, size(sizes[1])?);
        (at, left) = (at + (prefix + narrow + growth * (wide - narrow)) as usize, rest);
    }
    (at < bytecode.len()).then_some(at as u32)
}

/// A call in optimized code.
pub struct Safepoint {
    pub return_offset: u32,
    /// Its entry in the deoptimization data, and where deoptimization has it return to.
    pub exit: Option<(u32, u32)>,
}

/// The sizes of the fields in a table of safepoints.
pub struct SafepointShape {
    pc: usize,
    exit: usize,
    rest: usize,
}

impl SafepointShape {
    /// `None` if the code has no calls that can be deoptimized.
    pub fn new(configuration: u32, is_maglev: bool) -> Option<Self> {
        let size = |shift: u32| (configuration >> shift) as usize & 7;
        let shape = Self { pc: size(4), exit: size(7), rest: size(1) + usize::from(is_maglev) };
        (configuration & 1 != 0 && shape.pc != 0).then_some(shape)
    }

    pub fn size(&self) -> usize {
        2 * self.pc + self.exit + self.rest
    }

    pub fn decode(&self, entries: &[u8]) -> Vec<Safepoint> {
        let decode = |mut entry: &[u8]| {
            let [return_offset, exit, trampoline] = [self.pc, self.exit, self.pc].map(|size| {
                let bytes = entry.split_off(..size).unwrap_or_default();
                bytes.iter().rev().fold(0u32, |value, byte| value << 8 | u32::from(*byte))
            });
            Safepoint { return_offset, exit: exit.checked_sub(1).zip(trampoline.checked_sub(1)) }
        };
        entries.chunks_exact(self.size()).map(decode).collect()
    }
}

/// The instructions of a translation, which tells the deoptimizer how to make interpreted frames.
/// The first two open such a frame, and the last repeats those of an earlier translation.
pub struct Opcodes {
    /// How many each has, as a digit.
    pub operands: &'static [u8],
    /// The first of the two that start a translation.
    pub begin: u8,
}

/// An opcode, with its first two operands.
type Instruction = (u8, [u64; 2]);

impl Opcodes {
    /// The literal that holds each frame's function and its bytecode offset, outermost first.
    pub fn frames(&self, translations: &[u8], start: usize) -> Option<Vec<(u32, u32)>> {
        let own = translations.get(start..)?;
        let earlier = match unsigned(&mut own.get(1..)?)? as usize {
            0 => Vec::new(),
            distance => self.decode(&translations[start.checked_sub(distance)?..], &[])?,
        };
        // The lowest bit is the sign, and only the offset of a function's entry is negative.
        let value = |operand: u64| if operand & 1 == 0 { (operand >> 1) as u32 } else { 0 };
        let frames = self.decode(own, &earlier)?.into_iter().filter(|(opcode, _)| *opcode < 2);
        Some(frames.map(|(_, [offset, function])| (value(function), value(offset))).collect())
    }

    fn decode(&self, mut bytes: &[u8], earlier: &[Instruction]) -> Option<Vec<Instruction>> {
        let (mut decoded, count) = (Vec::new(), self.operands.len());
        while let Some(&opcode) = bytes.split_off_first() {
            if (opcode.wrapping_sub(self.begin) < 2) != decoded.is_empty() {
                break;
            }
            let repeated = match usize::from(opcode).checked_sub(count) {
                Some(short) => short,
                None if usize::from(opcode) == count - 1 => unsigned(&mut bytes)? as usize,
                None => {
                    let mut operands = [0; 8];
                    for operand in
                        &mut operands[..usize::from(self.operands[usize::from(opcode)] - b'0')]
                    {
                        *operand = unsigned(&mut bytes)?;
                    }
                    decoded.push((opcode, [operands[0], operands[1]]));
                    continue;
                }
            };
            decoded.extend(earlier.get(decoded.len()..)?.get(..repeated)?);
        }
        Some(decoded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::v8::metadata::Release;

    #[test]
    fn a_wide_bytecode_counts_with_its_prefix() {
        let sizes = ["1112", "1113"];
        let (lengths, bytecode) = ([20, 5, 0x81, 1, 7], [3, 9, 0, 3, 9, 9, 2]);
        let at = |offset| bytecode_of_baseline(&lengths, &bytecode, sizes, offset);
        let expected = [None, Some(0), Some(0), Some(2), Some(2), Some(6), None];
        assert_eq!([19, 20, 24, 25, 153, 154, 161].map(at), expected);
    }

    #[test]
    fn a_translation_repeats_parts_of_an_earlier_one() {
        let opcodes = Opcodes { operands: b"221111", begin: 2 };
        // Each has two frames with a value between. The second takes all but its last from the first.
        let translations = [2, 0, 0, 8, 2, 4, 9, 1, 1, 6, 2, 10, 8, 1, 20, 4];
        assert_eq!(opcodes.frames(&translations, 0), Some(vec![(1, 4), (3, 0)]));
        assert_eq!(opcodes.frames(&translations, 10), Some(vec![(1, 4), (2, 10)]));
    }

    #[test]
    fn any_bytes_can_be_decoded() {
        let (mut random, release) = (fastrand::Rng::with_seed(8), Release::of([13, 6]).unwrap());
        for _ in 0..20_000 {
            let (length, limit) = (random.usize(..60), [15, 50, 255][random.usize(..3)]);
            let mut byte = || if random.u8(..8) == 0 { 0xff } else { random.u8(..=limit) };
            let bytes: Vec<_> = std::iter::repeat_with(&mut byte).take(length).collect();
            let offset = random.u32(..) >> random.u32(..32);
            source_position(&bytes, release.position_flags, offset);
            let at = bytecode_of_baseline(&bytes, &bytes, release.bytecode_sizes, offset);
            assert!(at.is_none_or(|at| (at as usize) < length));
            release.translations.as_ref().unwrap().frames(&bytes, offset as usize % 64);
            if let Some(shape) = SafepointShape::new(random.u32(..), random.bool()) {
                assert_eq!(shape.decode(&bytes).len(), length / shape.size());
            }
        }
    }
}
