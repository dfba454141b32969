// Works under an optimized frame that has been told to deoptimize. Needs --allow-natives-syntax.

const { hasTime } = require("./budget.js");

/** @param {string} call */
const native = (call) => new Function("f", `return %${call}(f)`);
const deoptimize = native("DeoptimizeFunction");

/** @param {boolean} isLast */
function below(isLast) {
  if (isLast) {
    deoptimize(outer);
    while (hasTime());
  }
}

/** @param {boolean} isLast */
function first(isLast) {
  below(isLast); // @first
  return 1;
}

function second() {
  below(false);
  return 2;
}

/** @param {boolean} isLast */
function outer(isLast) {
  const one = first(isLast); // @outer
  return one + second();
}

native("NeverOptimizeFunction")(below);
for (const each of [outer, first, second]) native("PrepareFunctionForOptimization")(each);
for (let round = 0; round < 20; round++) outer(false);
native(process.argv[3])(outer);
outer(false);
outer(true);
