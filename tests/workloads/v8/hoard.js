// Waits for half a second in one function, and takes 128 MiB in another.

const never = new Int32Array(new SharedArrayBuffer(4));

function waits() {
  Atomics.wait(never, 0, 0, 25);
}

function grows() {
  return Buffer.alloc(32 << 20, 1);
}

for (let turn = 0; turn < 100; turn++) Atomics.wait(never, 0, 0, 2);
const kept = [grows(), grows(), grows(), grows()];
for (let turn = 0; turn < 5 * kept.length; turn++) waits();
Atomics.wait(never, 0, 0, 100);
