// Runs JavaScript above each other kind of frame, for the same time each.

const { Worker, isMainThread } = require("node:worker_threads");
const vm = require("node:vm");

/** @param {() => unknown} work */
function repeat(work) {
  const end = performance.now() + Number(process.argv[2]);
  while (performance.now() < end) work();
}

/** @param {number} rounds */
function burn(rounds) {
  let value = 1;
  for (let round = 0; round < rounds; round++) value = (Math.imul(value, 40503) + 1) % 1000003;
  return value;
}

function throughBuiltin() {
  return [3, 1, 2].sort(function compare(one, other) {
    return burn(20000) * 0 + one - other;
  });
}

function throughCpp() {
  return JSON.parse("[1]", function revive() {
    return burn(20000);
  });
}

const text = "ab".repeat(5000);
function inRegExp() {
  return /(a|b)*?c$/y.test(text);
}

// The runtime calls this expression itself, again for each match.
function inRegExpOfRuntime() {
  return text.replace(/(a|b){200}/g, "");
}

// (import "host" "call" (func $call))
// (func (export "run") (param $n i32) (loop (br_if 0 (local.tee $n (i32.sub (local.get $n) 1)))) (call $call))
const MODULE = [
  "0061736d01000000",
  "0108026000006001 7f00",
  "020d0104686f7374 0463616c6c0000",
  "03020101",
  "0707010372756e0001",
  "0a12011000 0340 2000 4101 6b 2200 0d00 0b 1000 0b",
];
const bytes = Buffer.from(MODULE.join("").replaceAll(" ", ""), "hex");
function fromWebAssembly() {
  burn(10000);
}
const imports = { host: { call: fromWebAssembly } };
const { run } = new WebAssembly.Instance(new WebAssembly.Module(bytes), imports).exports;
function throughWebAssembly() {
  return /** @type {Function} */ (run)(100000);
}

function* generate() {
  for (;;) yield burn(20000);
}

async function afterAwait() {
  await null;
  repeat(() => burn(20000));
}

function inWorker() {
  repeat(() => burn(20000));
}

// A name and a source of two bytes a character, with each way to end a line.
const source =
  "\r\n\r\u2028\n".repeat(600) + "(function größe世界(burn) { return burn(20000) + 1; })";
const wide = vm.runInThisContext(source, { filename: "wide.js", lineOffset: 100 });

if (isMainThread) {
  const generator = generate();
  const resume = () => generator.next();
  [throughBuiltin, throughCpp, inRegExp, inRegExpOfRuntime, throughWebAssembly, resume].forEach(
    repeat,
  );
  repeat(() => wide(burn));
  afterAwait().then(() => new Worker(__filename, { argv: process.argv.slice(2) }));
} else {
  inWorker();
}
