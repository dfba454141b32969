//! Spends a moment in a method.

use std::hint::black_box;
use std::time::Instant;

struct Cart(u64);

impl Cart {
    #[inline(never)]
    fn total(&self) -> u64 {
        (0..self.0).map(black_box).sum()
    }
}

fn main() {
    let start = Instant::now();
    while start.elapsed().as_millis() < 300 {
        black_box(black_box(Cart(1_000_000)).total());
    }
}
