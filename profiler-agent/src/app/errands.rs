//! Carries the engine's requests to `/proc`, the files and the rule reader, and their answers back.

use crate::cli::reload::Tuning;
use crate::clock::WallClock;
use crate::engine::{Answer, Engine};
use crate::expendable::{Expendable, Line};
use crate::limits::{Budget, Recovery};
use crate::process::{Inspection, Inspector, Pods};
use crate::reader::{Opened, RuleClient};
use crate::snapshot::Order;
use crate::{clock, lock};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

enum Message {
    Answer(Answer),
    Opened(Opened),
}

/// Of each, only the latest counts.
#[derive(Default)]
pub struct News {
    pub pods: Option<Pods>,
    pub tuning: Option<Tuning>,
    /// Whether the open window should end now.
    pub split: bool,
    /// Of these, the first counts.
    pub snapshot: Option<Order>,
    /// Of these, all count.
    pub clock_steps: Vec<WallClock>,
}

/// How other threads reach the sampling thread.
pub struct Mailbox {
    messages: Sender<Message>,
    waker: OwnedFd,
    stop: AtomicBool,
    news: Mutex<News>,
}

impl Mailbox {
    fn wake(&self) {
        rustix::io::write(&self.waker, &1u64.to_ne_bytes()).ok();
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.wake();
    }

    pub fn tell(&self, add: impl FnOnce(&mut News)) {
        add(&mut lock(&self.news));
        self.wake();
    }
}

pub struct Errands {
    line: Line,
    inspector: Arc<Inspector>,
    rules: RuleClient,
    recovery: Recovery,
    epoll: OwnedFd,
    mailbox: Arc<Mailbox>,
    messages: Receiver<Message>,
}

impl Errands {
    pub fn new(budget: &Budget, expendable: Expendable) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let waker = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (stop, news) = Default::default();
        let mailbox = Arc::new(Mailbox { messages: sender, waker, stop, news });
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&epoll, mailbox.waker.as_fd(), false)?;
        let (line, shared) = (Line::new(expendable), mailbox.clone());
        let on_opened = move |opened| drop(shared.messages.send(Message::Opened(opened)));
        let rules = RuleClient::new(budget.rule_reader, line.clone(), on_opened);
        let (inspector, recovery) = Default::default();
        Ok(Self { line, inspector, rules, recovery, epoll, mailbox, messages })
    }

    pub(super) fn mailbox(&self) -> Arc<Mailbox> {
        self.mailbox.clone()
    }

    pub fn is_stopped(&self) -> bool {
        self.mailbox.stop.load(Ordering::Relaxed)
    }

    pub fn take_news(&self) -> News {
        std::mem::take(&mut lock(&self.mailbox.news))
    }

    /// Has the edges of a descriptor end [`Self::sleep`], which tells of those that are `marked`.
    pub fn watch(&self, source: BorrowedFd, marked: bool) -> io::Result<()> {
        watch(&self.epoll, source, marked)
    }

    /// `drain` hands the engine all that has happened up to a time. Both return that time.
    pub fn turn(&mut self, engine: &mut Engine, drain: impl FnOnce(&mut Engine) -> u64) -> u64 {
        // Answers are collected first, so that no event from before them can still be in a ring.
        let mut answers = Vec::new();
        for message in self.messages.try_iter() {
            match message {
                Message::Answer(answer) => answers.push(answer),
                Message::Opened(opened) => self.rules.opened(opened),
            }
        }
        answers.append(&mut self.rules.collect(clock::now()));
        let horizon = drain(engine);
        engine.settle(horizon, answers.into_iter());
        if self.recovery.is_due() {
            self.rules.forget_failures();
            engine.forget_failures();
        }

        let requests = engine.requests();
        requests.inspections.drain(..).for_each(|inspection| self.inspect(inspection));
        requests.questions.drain(..).for_each(|question| self.rules.ask(question, horizon));
        self.rules.flush(horizon, |socket| watch(&self.epoll, socket, false));
        let mailbox = self.mailbox.clone();
        self.line.start(move || mailbox.wake());
        self.inspector.reacher.sweep(horizon);
        horizon
    }

    fn inspect(&self, inspection: Inspection) {
        let (inspector, mailbox) = (self.inspector.clone(), self.mailbox.clone());
        self.line.push(move || {
            let is_awaited = inspection.is_urgent();
            let report =
                |found| drop(mailbox.messages.send(Message::Answer(Answer::Findings(found))));
            inspector.inspect(inspection, report);
            is_awaited
        });
    }

    /// Returns whether a marked descriptor ended the sleep.
    pub fn sleep(&self, until: u64) -> bool {
        let until = if self.rules.has_answers() { 0 } else { until };
        let timeout = std::time::Duration::from_nanos(until.saturating_sub(clock::now()));
        let mut space = [const { std::mem::MaybeUninit::uninit() }; 64];
        let events =
            epoll::wait(&self.epoll, &mut space, Timespec::try_from(timeout).ok().as_ref());
        events.is_ok_and(|(events, _)| events.iter().any(|event| { event.data }.u64() != 0))
    }
}

fn watch(epoll: &OwnedFd, source: BorrowedFd, marked: bool) -> io::Result<()> {
    Ok(epoll::add(
        epoll,
        source,
        EventData::new_u64(marked.into()),
        EventFlags::IN | EventFlags::ET,
    )?)
}
