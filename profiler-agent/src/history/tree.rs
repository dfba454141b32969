//! All stacks as one tree of calls, in which a stack is the number of its last node.

use super::texts::Texts;
use crate::symbolize::FrameType;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use indexmap::IndexSet;
use serde::{Serialize, Serializer};
use std::hash::BuildHasher;

pub const ROOT: u32 = 0;
/// Its children are the functions in which stacks that have lost their ends were running. Their
/// samples count a second time here, which keeps self times right.
pub const LEAVES: u32 = 1;
/// The function that stands for the end of such a stack.
pub const RARE: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Process,
    /// No function, such as `[cut]`.
    Mark,
    Code(FrameType),
}

#[derive(Serialize)]
pub struct Style {
    pub name: &'static str,
    pub hue: u16,
    pub saturation: u8,
}

impl Kind {
    pub fn style(self) -> Style {
        let (name, hue, saturation) = match self {
            Self::Process => ("process", 255, 45),
            Self::Mark => ("other", 220, 6),
            Self::Code(code @ FrameType::Native) => (code.name(), 32, 88),
            Self::Code(code @ FrameType::Kernel) => (code.name(), 208, 72),
            Self::Code(code @ FrameType::Go) => (code.name(), 160, 52),
            Self::Code(code @ FrameType::Runtime(id)) => (code.name(), id.runtime().hue(), 56),
        };
        Style { name, hue, saturation }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Function<Text> {
    pub name: Text,
    /// The name of its binary.
    pub module: Text,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    /// Lower than the node's own number, but for the root.
    pub parent: u32,
    pub function: u32,
}

pub struct Tree {
    texts: Texts,
    functions: IndexSet<Function<u32>, RandomState>,
    nodes: Vec<Node>,
    table: HashTable<u32>,
    hasher: RandomState,
}

impl Default for Tree {
    fn default() -> Self {
        let (texts, functions, nodes, table, hasher) = Default::default();
        let mut tree = Self { texts, functions, nodes, table, hasher };
        for name in ["all", "[rare calls]"] {
            let function = tree.add_function(Function { name, module: "", kind: Kind::Mark });
            tree.nodes.push(Node { parent: ROOT, function });
        }
        tree
    }
}

impl Tree {
    pub fn add_function(&mut self, Function { name, module, kind }: Function<&str>) -> u32 {
        let (name, module) = (self.texts.add(name), self.texts.add(module));
        self.functions.insert_full(Function { name, module, kind }).0 as u32
    }

    pub fn function(&self, id: u32) -> Function<&str> {
        let Function { name, module, kind } = self.functions[id as usize];
        Function { name: self.texts.get(name), module: self.texts.get(module), kind }
    }

    pub fn functions(&self) -> impl ExactSizeIterator<Item = Function<&str>> {
        (0..self.functions.len() as u32).map(|id| self.function(id))
    }

    pub fn child(&mut self, parent: u32, function: u32) -> u32 {
        let (Self { nodes, table, hasher, .. }, new) = (self, Node { parent, function });
        let entry = table.entry(
            hasher.hash_one(new),
            |id| nodes[*id as usize] == new,
            |id| hasher.hash_one(nodes[*id as usize]),
        );
        let add = || {
            nodes.push(new);
            nodes.len() as u32 - 1
        };
        *entry.or_insert_with(add).get()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Whether a node ends a stack, and is none of the [`LEAVES`].
    pub fn is_stack(&self, node: u32) -> bool {
        node != LEAVES && self.nodes[node as usize].parent != LEAVES
    }

    /// The functions of a stack, leaf first.
    pub fn stack(&self, node: u32) -> impl Iterator<Item = u32> {
        let path = std::iter::successors(Some(node), |id| Some(self.nodes[*id as usize].parent));
        path.take_while(|id| *id != ROOT).map(|id| self.nodes[id as usize].function)
    }

    /// For each node, its weight and that of all stacks below it.
    pub fn totals(&self, weights: &[u64]) -> Vec<u64> {
        let mut totals = weights.to_vec();
        for (id, node) in self.nodes.iter().enumerate().skip(1).rev() {
            if node.parent == LEAVES {
                totals[id] = 0;
            }
            totals[node.parent as usize] += totals[id];
        }
        totals
    }

    pub fn name_bytes(&self) -> usize {
        self.texts.bytes() + 36 * self.functions.len()
    }

    pub fn bytes(&self) -> usize {
        self.name_bytes() + size_of_val(&self.nodes[..]) + 6 * self.table.capacity()
    }
}

/// As the viewer reads it.
#[derive(Serialize)]
struct Columns<'a> {
    parents: Vec<u32>,
    calls: Vec<u32>,
    /// The name, the module and the index of the style.
    functions: Vec<(&'a str, &'a str, usize)>,
    styles: Vec<Style>,
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut kinds = IndexSet::<_, RandomState>::default();
        let functions = self.functions().map(|f| (f.name, f.module, kinds.insert_full(f.kind).0));
        let functions = functions.collect();
        let (parents, calls) = self.nodes.iter().map(|node| (node.parent, node.function)).unzip();
        let styles = kinds.into_iter().map(Kind::style).collect();
        Columns { parents, calls, functions, styles }.serialize(to)
    }
}
