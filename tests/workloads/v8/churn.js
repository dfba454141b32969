// Compiles new code without end, in new closures, and has the collector free and move it all.
// `gateK` calls `outerN` calls `innerN`, in `N.js` from line N % 50 + 1 on, where K is N % 4.

const { hasTime } = require("./budget.js");
const vm = require("node:vm");

/** @type {((outer: () => number) => number)[]} */
const gates = [
  function gate0(outer) {
    return outer() + 0;
  },
  function gate1(outer) {
    return outer() + 1;
  },
  function gate2(outer) {
    return outer() + 2;
  },
  function gate3(outer) {
    return outer() + 3;
  },
];

/** @param {number} number */
function compile(number) {
  // Some run long enough to be optimized.
  const rounds = number % 29 === 0 ? 400000 : 3000;
  const source = `(() => function outer${number}() { const inner${number} = (value) =>
    [value, { value }].length + value % 7;
    let sum = 0; for (let i = 0; i < ${rounds}; i++) sum += inner${number}(i); return sum; })`;
  return vm.runInThisContext(source, { filename: `${number}.js`, lineOffset: number % 50 });
}

/** @type {(() => () => number)[]} */
const makers = [];
for (let number = 100000; hasTime(); number++) {
  makers[number % 64] = compile(number);
  gates[number % 4](makers[number % 64]());
  if (number % 100 === 0) globalThis.gc?.();
}
