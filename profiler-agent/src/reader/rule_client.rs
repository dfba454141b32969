//! Puts the engine's questions to the rule reader, without ever waiting for it.

use super::rule_server::{RuleReply, RuleRequest};
use super::{Child, Orders, Role};
use crate::binary::{Description, OpenFile};
use crate::clock::SECOND;
use crate::engine::{Answer, Question};
use crate::expendable::Line;
use crate::limits::Setback;
use foldhash::HashMap;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};

/// For opening a file, and for each reply.
const TIMEOUT: u64 = 3 * SECOND;
/// For a reader's own start, which is slow on a starved host and no file's doing.
const START_TIMEOUT: u64 = 10 * SECOND;
/// Few enough that sending never blocks.
const MAX_IN_FLIGHT: usize = 64;
const CLOSE_INTERVAL: u64 = 4 * SECOND;
/// A reader rests after so long without work. To come back from that costs more than most requests.
const IDLE: u64 = 2 * SECOND;
/// With more files than this, the reader only keeps those that are in use.
const MAX_IDLE_FILES: usize = 256;
/// A file is given up once the reader has died on it this often. Once may be chance.
const MAX_CRASHES: u8 = 2;

/// A file, and its descriptor if it could be opened.
pub type Opened = (Arc<OpenFile>, Option<File>);

enum State {
    Closed,
    Opening { since: u64 },
    Open,
}

struct Entry {
    file: Weak<OpenFile>,
    state: State,
    crashes: u8,
    last_use: u64,
}

enum Job {
    Open(Arc<OpenFile>, File),
    Ask(Question),
}

enum Sent {
    Open(u64),
    Ask(Question),
    Chore,
}

pub struct RuleClient {
    child: Option<Child>,
    /// Whether the reader has yet to answer its greeting.
    is_starting: bool,
    is_first_flush: bool,
    orders: Orders,
    line: Line,
    on_opened: Arc<dyn Fn(Opened) + Send + Sync>,
    files: HashMap<u64, Entry>,
    /// Questions whose file is being opened.
    parked: Vec<Question>,
    queue: VecDeque<Job>,
    in_flight: VecDeque<Sent>,
    /// When the oldest request in flight got its turn.
    turn_began: u64,
    last_close: u64,
    /// How many files the reader has been sent since then.
    newly_opened: usize,
    rest_at: Option<u64>,
    answers: Vec<Answer>,
}

impl RuleClient {
    /// What `on_opened` gets, on another thread, must be brought to [`Self::opened`]. The caller
    /// starts the line.
    pub fn new(
        max_heap: usize,
        line: Line,
        on_opened: impl Fn(Opened) + Send + Sync + 'static,
    ) -> Self {
        Self {
            child: None,
            is_starting: false,
            is_first_flush: true,
            orders: Orders { role: Role::Rules, max_heap },
            line,
            on_opened: Arc::new(on_opened),
            files: HashMap::default(),
            parked: Vec::new(),
            queue: VecDeque::new(),
            in_flight: VecDeque::new(),
            turn_began: 0,
            last_close: 0,
            newly_opened: 0,
            rest_at: None,
            answers: Vec::new(),
        }
    }

    pub fn ask(&mut self, question: Question, now: u64) {
        let file = question.file();
        let new = || Entry {
            file: Arc::downgrade(file),
            state: State::Closed,
            crashes: 0,
            last_use: now,
        };
        let entry = self.files.entry(file.serial).or_insert_with(new);
        entry.last_use = now;
        match entry.state {
            _ if entry.crashes >= MAX_CRASHES => return self.fail(question),
            State::Open => return self.queue.push_back(Job::Ask(question)),
            State::Opening { .. } => {}
            State::Closed => {
                entry.state = State::Opening { since: now };
                let (file, on_opened) = (file.clone(), self.on_opened.clone());
                self.line.push(move || (on_opened((file.clone(), file.open().ok())), true).1);
            }
        }
        self.parked.push(question);
    }

    pub fn opened(&mut self, (held, file): Opened) {
        let serial = held.serial;
        let questions: Vec<_> = self.parked.extract_if(.., |q| q.file().serial == serial).collect();
        match (self.files.get_mut(&serial), file) {
            (Some(entry), Some(file)) => {
                entry.state = State::Open;
                self.queue.push_back(Job::Open(held, file));
                self.queue.extend(questions.into_iter().map(Job::Ask));
            }
            (_, file) => {
                self.files.remove(&serial);
                file.into_iter().for_each(|file| self.line.close(file));
                questions.into_iter().for_each(|question| self.fail(question));
            }
        }
    }

    fn fail(&mut self, question: Question) {
        log::debug!("cannot read {:?}", String::from_utf8_lossy(&question.file().path));
        match question {
            Question::Describe(file) => {
                self.answers.push(Answer::Described(file, Description::Unreadable))
            }
            Question::Rules(_, stretches) => self.answers.push(Answer::Rules(stretches, vec![])),
        }
    }

    pub fn forget_failures(&mut self) {
        self.files.values_mut().for_each(|entry| entry.crashes = 0);
    }

    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    /// The answers that have come, and the failures that are certain by now.
    pub fn collect(&mut self, now: u64) -> Vec<Answer> {
        while let Some(child) = self.child.as_mut().filter(|_| !self.in_flight.is_empty()) {
            let timeout = if self.is_starting { START_TIMEOUT } else { TIMEOUT };
            match child.channel.receive() {
                Ok(reply) => self.take_reply(reply, now),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => self.restart(1, now),
                Err(_) if self.turn_began + timeout < now => {
                    Setback::FileOverdue.note();
                    self.restart(MAX_CRASHES, now);
                }
                Err(_) => break,
            }
        }
        let files = &self.files;
        let overdue = |question: &mut Question| {
            let state = files.get(&question.file().serial).map(|entry| &entry.state);
            matches!(state, Some(State::Opening { since }) if since + TIMEOUT < now)
        };
        let overdue: Vec<_> = self.parked.extract_if(.., overdue).collect();
        for question in overdue {
            Setback::FileOverdue.note();
            self.fail(question);
        }
        std::mem::take(&mut self.answers)
    }

    fn take_reply(&mut self, reply: RuleReply, now: u64) {
        self.turn_began = now;
        if std::mem::take(&mut self.is_starting) {
            return;
        }
        match (self.in_flight.pop_front(), reply) {
            (Some(Sent::Ask(Question::Describe(file))), RuleReply::Described(description)) => {
                self.answers.push(Answer::Described(file, description));
            }
            (Some(Sent::Ask(Question::Rules(_, stretches))), RuleReply::Rules(rules)) => {
                self.answers.push(Answer::Rules(stretches, rules));
            }
            (Some(Sent::Ask(question)), _) => self.fail(question),
            _ => {}
        }
    }

    /// Blames the file whose turn it was, and asks all open questions of a new reader.
    fn restart(&mut self, blame: u8, now: u64) {
        log::debug!("restarting the rule reader");
        self.child = None;
        let culprit = match self.in_flight.front() {
            Some(Sent::Open(serial)) => self.files.get_mut(serial),
            Some(Sent::Ask(question)) => self.files.get_mut(&question.file().serial),
            _ => None,
        };
        culprit.into_iter().for_each(|entry| entry.crashes += blame);
        for entry in self.files.values_mut().filter(|entry| matches!(entry.state, State::Open)) {
            entry.state = State::Closed;
        }
        for sent in std::mem::take(&mut self.in_flight) {
            if let Sent::Ask(question) = sent {
                self.queue.push_back(Job::Ask(question));
            }
        }
        for job in std::mem::take(&mut self.queue) {
            match job {
                Job::Ask(question) => self.ask(question, now),
                Job::Open(_, file) => self.line.close(file),
            }
        }
    }

    /// Sends what is queued. `watch` gets the socket of each new reader.
    pub fn flush(&mut self, now: u64, watch: impl Fn(BorrowedFd) -> io::Result<()>) {
        // It can start while the first samples are taken. If it fails to, the first question tries again.
        if std::mem::take(&mut self.is_first_flush) && self.reader(&watch).is_ok() {
            self.rest_at = Some(now + IDLE);
        }
        // A busy reader has to close files too, or it gets slower with each.
        if self.last_close + CLOSE_INTERVAL <= now || self.newly_opened > MAX_IDLE_FILES / 2 {
            let closed = self.take_unused(now);
            if self.child.is_some() && !closed.is_empty() {
                self.send(&RuleRequest::Close(closed), None, Sent::Chore, now, &watch);
                self.rest_at.get_or_insert(now);
            }
        }
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(job) = self.queue.pop_front()
        {
            self.rest_at = Some(now + IDLE);
            match job {
                Job::Open(held, file) => {
                    let request = RuleRequest::Open(held.serial, held.stamp());
                    self.send(&request, Some(&file), Sent::Open(held.serial), now, &watch);
                    self.line.close(file);
                    self.newly_opened += 1;
                }
                Job::Ask(question) => {
                    self.send(&request_for(&question, now), None, Sent::Ask(question), now, &watch)
                }
            }
        }
        if self.queue.is_empty()
            && self.rest_at.take_if(|time| *time <= now).is_some()
            && self.child.is_some()
        {
            self.send(&RuleRequest::Rest, None, Sent::Chore, now, &watch);
        }
    }

    /// Forgets the files that the reader can close, and returns their serials.
    fn take_unused(&mut self, now: u64) -> Vec<u64> {
        let since = std::mem::replace(&mut self.last_close, now);
        self.newly_opened = 0;
        for job in &self.queue {
            let file = match job {
                Job::Open(file, _) => file,
                Job::Ask(question) => question.file(),
            };
            self.files.entry(file.serial).and_modify(|entry| entry.last_use = now);
        }
        let crowded = self.files.len() > MAX_IDLE_FILES;
        let unused = self.files.extract_if(|_, entry| {
            let idle = matches!(entry.state, State::Open) && entry.last_use < since;
            entry.file.strong_count() == 0 || (crowded && idle)
        });
        unused.map(|(serial, _)| serial).collect()
    }

    /// Starts one if there is none.
    fn reader(&mut self, watch: &impl Fn(BorrowedFd) -> io::Result<()>) -> io::Result<&mut Child> {
        match &mut self.child {
            Some(child) => Ok(child),
            none => {
                let child = Child::start(self.orders, None, &self.line.threads)?;
                watch(child.channel.as_fd())?;
                // The answer to a request for nothing tells when it is ready.
                child.channel.send(&RuleRequest::Close(Vec::new()), None)?;
                self.is_starting = true;
                Ok(none.insert(child))
            }
        }
    }

    fn send(
        &mut self,
        request: &RuleRequest,
        file: Option<&File>,
        sent: Sent,
        now: u64,
        watch: &impl Fn(BorrowedFd) -> io::Result<()>,
    ) {
        if self.in_flight.is_empty() {
            self.turn_began = now;
        }
        self.in_flight.push_back(sent);
        if let Err(error) = self.reader(watch).and_then(|child| child.channel.send(request, file)) {
            log::debug!("cannot reach the rule reader: {error}");
            // A reader that died with nothing to do is no file's fault. One that cannot start is.
            let idle = self.child.is_some() && self.in_flight.len() == 1;
            self.restart(u8::from(!idle), now);
        }
    }
}

fn request_for(question: &Question, now: u64) -> RuleRequest {
    match question {
        Question::Describe(file) => RuleRequest::Describe(file.serial),
        Question::Rules(file, stretches) => RuleRequest::Rules {
            file: file.serial,
            offsets: stretches.iter().map(|key| key.0 as u32).collect(),
            sent_at: now,
        },
    }
}
