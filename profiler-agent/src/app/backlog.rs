//! The closed windows that wait for their names.

use crate::profile::Window;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

pub struct Sender {
    windows: mpsc::Sender<Window>,
    bytes: Arc<AtomicUsize>,
    max_bytes: usize,
}

pub struct Receiver {
    windows: mpsc::Receiver<Window>,
    bytes: Arc<AtomicUsize>,
    max_bytes: usize,
}

pub fn new(max_bytes: usize) -> (Sender, Receiver) {
    let ((sender, receiver), bytes) = (mpsc::channel(), Arc::<AtomicUsize>::default());
    (
        Sender { windows: sender, bytes: bytes.clone(), max_bytes },
        Receiver { windows: receiver, bytes, max_bytes },
    )
}

impl Sender {
    pub fn is_full(&self) -> bool {
        self.bytes.load(Relaxed) > self.max_bytes
    }

    pub fn send(&self, window: Window) {
        self.bytes.fetch_add(window.bytes(), Relaxed);
        self.windows.send(window).ok();
    }
}

impl Receiver {
    /// Whether samples will be dropped unless naming gets quicker.
    pub fn is_filling(&self) -> bool {
        self.bytes.load(Relaxed) > self.max_bytes / 2
    }

    pub fn next(&self) -> Option<Window> {
        let window = self.windows.recv().ok()?;
        self.bytes.fetch_sub(window.bytes(), Relaxed);
        Some(window)
    }
}
