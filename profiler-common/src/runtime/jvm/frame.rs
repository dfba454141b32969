//! What the walker tells the agent of a frame.

use crate::runtime::RawFrame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// `bytecode` is the address of the one that is being run, or 0 before the first.
    Interpreted { method: u64, fingerprint: u64, bytecode: u64 },
    /// No two compilations have the same ID.
    Compiled { nmethod: u64, compile_id: u32, position: Position },
    /// `name` is the address of the blob's.
    Stub { name: u64, address: u64 },
    /// Stands for the callers of a virtual thread that have not been copied back to the stack.
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Entering or leaving the method.
    Edge,
    Within(u64),
    /// In the last byte of a call to Java, of which the compiler keeps a record.
    Call(u64),
}

const INTERPRETED: u64 = 0;
const AT_EDGE: u64 = 1;
const WITHIN: u64 = 2;
const IN_CALL: u64 = 3;
const STUB: u64 = 4;
const FROZEN: u64 = 5;
const KIND_BITS: u32 = 3;

impl Frame {
    #[inline(always)]
    pub fn raw(self) -> RawFrame {
        let (kind, mark, object, address) = match self {
            Self::Interpreted { method, fingerprint, bytecode } => {
                (INTERPRETED, fingerprint, method, bytecode)
            }
            Self::Compiled { nmethod, compile_id, position } => match position {
                Position::Edge => (AT_EDGE, compile_id.into(), nmethod, 0),
                Position::Within(address) => (WITHIN, compile_id.into(), nmethod, address),
                Position::Call(address) => (IN_CALL, compile_id.into(), nmethod, address),
            },
            Self::Stub { name, address } => (STUB, 0, name, address),
            Self::Frozen => (FROZEN, 0, 0, 0),
        };
        RawFrame::new([mark << KIND_BITS | kind, object, address])
    }

    pub fn of(raw: RawFrame) -> Self {
        let [first, object, address] = raw.words();
        let mark = first >> KIND_BITS;
        let compiled =
            |position| Self::Compiled { nmethod: object, compile_id: mark as u32, position };
        match first & ((1 << KIND_BITS) - 1) {
            INTERPRETED => {
                Self::Interpreted { method: object, fingerprint: mark, bytecode: address }
            }
            AT_EDGE => compiled(Position::Edge),
            WITHIN => compiled(Position::Within(address)),
            IN_CALL => compiled(Position::Call(address)),
            STUB => Self::Stub { name: object, address },
            _ => Self::Frozen,
        }
    }
}
