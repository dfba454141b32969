//! The sampling thread: carries records, requests and answers between the engine and its edges.

use crate::clock::{self, SECOND};
use crate::engine::{Answer, Engine};
use crate::expendable::Expendable;
use crate::process::Inspector;
use crate::profile::{Schedule, Window};
use crate::reader::{Opened, RuleClient};
use crate::sampler::Sampler;
use crate::unwind::SharedTables;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TrySendError};

/// How long the last samples may wait for their files.
const LAST_WAIT: u64 = 4 * SECOND;

/// What woke the thread.
const SOMETHING: EventData = EventData::new_u64(0);
const CHOSEN_PROCESS_ENDED: EventData = EventData::new_u64(1);

enum Message {
    Answer(Answer),
    Opened(Opened),
}

/// How other threads reach the sampling thread.
pub struct Mailbox {
    messages: Sender<Message>,
    waker: OwnedFd,
    stop: AtomicBool,
}

impl Mailbox {
    fn wake(&self) {
        rustix::io::write(&self.waker, &1u64.to_ne_bytes()).ok();
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.wake();
    }
}

pub struct Sampling {
    sampler: Sampler,
    expendable: Expendable,
    inspector: Arc<Inspector>,
    epoll: OwnedFd,
    mailbox: Arc<Mailbox>,
    messages: Receiver<Message>,
}

impl Sampling {
    pub fn new(sampler: Sampler, expendable: Expendable) -> io::Result<(Self, Arc<Mailbox>)> {
        let (sender, messages) = mpsc::channel();
        let waker = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let mailbox = Arc::new(Mailbox { messages: sender, waker, stop: AtomicBool::new(false) });
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for source in sampler.wakers().chain([mailbox.waker.as_fd()]) {
            watch(&epoll, source, SOMETHING)?;
        }
        for process in sampler.chosen_processes() {
            watch(&epoll, process, CHOSEN_PROCESS_ENDED)?;
        }
        let inspector = Arc::default();
        Ok((
            Self { sampler, expendable, inspector, epoll, mailbox: mailbox.clone(), messages },
            mailbox,
        ))
    }

    /// Runs until the schedule ends, it is told to stop, or all chosen processes have ended.
    pub fn run(mut self, tables: SharedTables, schedule: Schedule, windows: SyncSender<Window>) {
        let mut engine = Engine::new(tables, schedule);
        let mailbox = self.mailbox.clone();
        let mut rules = RuleClient::new(self.expendable.clone(), move |opened| {
            mailbox.messages.send(Message::Opened(opened)).ok();
            mailbox.wake();
        });
        let mut behind = false;
        while !self.mailbox.stop.load(Ordering::Relaxed) && clock::now() < schedule.end {
            let horizon = self.turn(&mut engine, &mut rules);
            while let Some(window) = engine.close_window(horizon) {
                let full = matches!(
                    windows.try_send(self.with_losses(window)),
                    Err(TrySendError::Full(_))
                );
                if full && !behind {
                    log::warn!("dropping windows: naming and export do not keep up");
                }
                behind = full;
            }
            let due = if rules.has_answers() { 0 } else { engine.next_turn().min(schedule.end) };
            if self.sleep(due) && !self.sampler.forget_ended_processes() {
                log::info!("all chosen processes have ended");
                break;
            }
        }

        self.sampler.stop();
        let end = clock::now();
        while self.turn(&mut engine, &mut rules) < end + LAST_WAIT && engine.is_waiting() {
            self.sleep(engine.next_turn());
        }
        for window in engine.finish(end) {
            windows.send(self.with_losses(window)).ok();
        }
    }

    /// Returns the time up to which all has been taken in.
    fn turn(&mut self, engine: &mut Engine, rules: &mut RuleClient) -> u64 {
        // Answers are collected first, so that no event from before them can still be in a ring.
        let mut answers = Vec::new();
        for message in self.messages.try_iter() {
            match message {
                Message::Answer(answer) => answers.push(answer),
                Message::Opened(opened) => rules.opened(opened),
            }
        }
        answers.append(&mut rules.collect(clock::now()));
        let horizon = self.sampler.drain(engine);
        engine.settle(horizon, answers.into_iter());

        let requests = engine.requests();
        for inspection in requests.inspections.drain(..) {
            let (inspector, mailbox) = (self.inspector.clone(), self.mailbox.clone());
            self.expendable.spawn(move || {
                let report =
                    |found| drop(mailbox.messages.send(Message::Answer(Answer::Findings(found))));
                inspector.inspect(inspection, report);
                mailbox.wake();
            });
        }
        requests.questions.drain(..).for_each(|question| rules.ask(question, horizon));
        rules.flush(horizon, |socket| watch(&self.epoll, socket, SOMETHING));
        self.sampler.name_kernel_frames(engine);
        self.inspector.reacher.sweep(horizon);
        horizon
    }

    fn with_losses(&mut self, mut window: Window) -> Window {
        window.counts.lost = self.sampler.take_lost();
        if window.counts.lost > 0 {
            log::warn!("{} samples were lost to a full ring", window.counts.lost);
        }
        window
    }

    /// Returns whether a chosen process has ended.
    fn sleep(&self, until: u64) -> bool {
        let timeout = std::time::Duration::from_nanos(until.saturating_sub(clock::now()));
        let mut space = [const { std::mem::MaybeUninit::uninit() }; 64];
        let events =
            epoll::wait(&self.epoll, &mut space, Timespec::try_from(timeout).ok().as_ref());
        events.is_ok_and(|(events, _)| {
            events.iter().any(|event| { event.data } == CHOSEN_PROCESS_ENDED)
        })
    }
}

fn watch(epoll: &OwnedFd, source: BorrowedFd, data: EventData) -> io::Result<()> {
    Ok(epoll::add(epoll, source, data, EventFlags::IN | EventFlags::ET)?)
}
