//! Finds out what a file offers for stacks and names, the way the profiler would.

use super::name_client::{DebugSources, NameClient};
use crate::binary::{Binary, Description, Facts, OpenFile};
use crate::expendable::Expendable;
use crate::profile::Code;
use crate::reader::{Contents, Detail, NameReply, NameRequest};
use std::path::PathBuf;
use std::sync::Arc;

pub enum Examination {
    Elf { contents: Contents, facts: Facts, debug_file: Option<PathBuf> },
    Generated,
    Unreadable,
}

pub struct Examiner(NameClient);

impl Examiner {
    /// It looks for debug files in these folders too, and downloads none.
    pub fn new(max_heap: usize, expendable: &Expendable, folders: Vec<PathBuf>) -> Self {
        let sources = DebugSources { folders, debuginfod: None };
        Self(NameClient::new(max_heap, expendable.clone(), sources))
    }

    pub fn examine(&mut self, file: &Arc<OpenFile>) -> Examination {
        let examination = self.ask(file).unwrap_or(Examination::Unreadable);
        self.0.close_all();
        examination
    }

    fn ask(&mut self, file: &Arc<OpenFile>) -> Option<Examination> {
        let client = &mut self.0;
        let facts = match client.call(&NameRequest::Describe, client.descriptor(file)).ok()? {
            NameReply::Described(Description::Elf(facts)) => facts,
            NameReply::Described(Description::Generated) => return Some(Examination::Generated),
            _ => return None,
        };
        let binary = Binary { id: Code::fresh_id(), path: String::new(), facts };
        let debug_file = client.open(&binary, file, Detail::Lines).ok()?;
        let reply = client.call(&NameRequest::Examine(binary.id), None).ok()?;
        let NameReply::Examined(contents) = reply else { return None };
        Some(Examination::Elf { contents, facts: binary.facts, debug_file })
    }
}
