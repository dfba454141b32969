// Calls `victim0` to `victim199` in turn, and has `vandal.c` damage them and then spin.
// Takes the addon, the kind of damage and a seed.

const vm = require("node:vm");

const addon = { exports: /** @type {Function} */ (() => {}) };
process.dlopen(addon, process.argv[2]);

/** @type {Function[]} */
const victims = [];
for (let number = 0; number < 200; number++) {
  const source = `(function victim${number}(next) { return next(${number + 1}) + 1; })`;
  victims.push(vm.runInThisContext(source, { filename: `victim${number}.js` }));
}

let isReady = false;
/** @param {number} number @returns {number} */
function next(number) {
  if (number < victims.length) return victims[number](next);
  return isReady ? addon.exports(Number(process.argv[3]), Number(process.argv[4]), ...victims) : 0;
}

// Leaves them interpreted, or compiled by whichever tiers the flags allow.
for (let round = 0; round < 2000; round++) next(0);
isReady = true;
next(0);
