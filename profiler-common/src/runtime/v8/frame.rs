//! What the walker tells the agent about a frame.

use super::Layout;
use crate::runtime::RawFrame;

const ADDRESS_BITS: u32 = 56;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Whether a word is a tagged pointer to an object.
#[inline(always)]
pub fn is_pointer(word: u64) -> bool {
    word & (u64::MAX << ADDRESS_BITS | 7) == 1 && word > 4096
}

#[inline(always)]
pub(super) fn field(object: u64, offset: u16) -> u64 {
    object.wrapping_sub(1).wrapping_add(offset.into())
}

/// It is never 0.
#[inline(always)]
pub fn digest<const N: usize>(words: &[u64; N]) -> u32 {
    let mix = |sum: u64, word: &u64| (sum.rotate_left(29) ^ word).wrapping_mul(MIXER);
    (words.iter().fold(MIXER, mix) >> 32) as u32 | 1
}

/// Tells the code at an address from what was there before it was freed.
#[inline(always)]
pub fn digest_of_code(pc: u64, read: impl FnOnce(u64) -> Option<[u64; 2]>) -> Option<u32> {
    Some(digest(&read(pc.wrapping_sub(8))?))
}

/// A `SharedFunctionInfo`. Unlike its closures, only a full collection moves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub shared: u64,
    /// Made of the numbers of its script and of its place there, which never change or come again.
    pub identity: u32,
}

impl Function {
    const BUILTIN: u32 = 0;
    /// It is not `None`, whose unset bytes the verifier would refuse to see moved.
    pub const UNREADABLE: Self = Self { shared: 0, identity: 1 };

    #[inline(always)]
    pub fn read(
        shared: u64,
        layout: &Layout,
        read_words: impl FnOnce(u64) -> Option<[u64; 3]>,
        read_word: impl FnOnce(u64) -> Option<u64>,
    ) -> Option<Self> {
        let shared = Some(shared).filter(|shared| is_pointer(*shared))?;
        let [script, _, flags_and_number] = read_words(field(shared, layout.script))?;
        let identity = match flags_and_number >> 32 {
            0xffff_ffff => Self::BUILTIN,
            number => digest(&[read_word(field(script, layout.script_id))?, number]),
        };
        Some(Self { shared, identity })
    }

    #[inline(always)]
    pub fn is_builtin(self) -> bool {
        self.identity == Self::BUILTIN
    }
}

/// Where in its function a frame stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Unknown,
    Interpreted { bytecode: u64, offset: u32 },
    Compiled { pc: u64, is_behind_call: bool, digest: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    WebAssembly,
    RegularExpression,
    JavaScript {
        function: Function,
        position: Position,
        /// If not, as when the closure may have moved, the position has to bear the function out.
        is_sure: bool,
    },
}

impl Frame {
    const SURE: u64 = 8;

    #[inline(always)]
    pub fn raw(self) -> RawFrame {
        let (function, position, is_sure) = match self {
            Self::WebAssembly => return RawFrame::new([0, 1, 0]),
            Self::RegularExpression => return RawFrame::new([0, 2, 0]),
            Self::JavaScript { function, position, is_sure } => (function, position, is_sure),
        };
        let (kind, address, detail) = match position {
            Position::Unknown => (1, 0, 0),
            Position::Interpreted { bytecode, offset } => (2, bytecode, offset),
            Position::Compiled { pc, is_behind_call, digest } => {
                (3 + u64::from(is_behind_call), pc, digest)
            }
        };
        let kind = kind | if is_sure { Self::SURE } else { 0 };
        RawFrame::new([
            kind << ADDRESS_BITS | function.shared,
            address,
            u64::from(function.identity) << 32 | u64::from(detail),
        ])
    }
}

impl From<RawFrame> for Frame {
    fn from(raw: RawFrame) -> Self {
        let [first, address, last] = raw.words();
        let (kind, detail) = (first >> ADDRESS_BITS, last as u32);
        let position = match (kind & !Self::SURE, address) {
            (0, 1) => return Self::WebAssembly,
            (0, 2) => return Self::RegularExpression,
            (2, bytecode) => Position::Interpreted { bytecode, offset: detail },
            (kind @ (3 | 4), pc) => {
                Position::Compiled { pc, is_behind_call: kind == 4, digest: detail }
            }
            _ => Position::Unknown,
        };
        let function =
            Function { shared: first & !(u64::MAX << ADDRESS_BITS), identity: (last >> 32) as u32 };
        Self::JavaScript { function, position, is_sure: kind & Self::SURE != 0 }
    }
}
