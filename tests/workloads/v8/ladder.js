// Does little but call and return, so that samples fall where frames are half built. Each function
// calls the next in another way, on the line that is marked.

const { hasTime } = require("./budget.js");

/** @param {number} value */
function rung1(value) {
  return rung2(value, 1, 2, 3) + 1; // @rung1
}

/** @type {(value: number, ...surplus: number[]) => number} */
const rung2 = (value) => {
  return new rung3(value).value + 1; // @rung2
};

class rung3 {
  /** @param {number} value */
  constructor(value) {
    this.value = bound(value) + 1; // @rung3
  }
}

/** @param {number} value */
function rung4(value) {
  return [value].map(rung5)[0] + 1; // @rung4
}
const bound = rung4.bind(null);

/** @param {number} value */
function rung5(value) {
  return rung6.apply(null, [value]) + 1; // @rung5
}

/** @param {number} value @param {number} [missing] */
function rung6(value, missing) {
  return missing ?? value & 255;
}

function rung0() {
  let sum = 0;
  for (let round = 0; round < 2000; round++) {
    sum ^= rung1(round); // @rung0
  }
  return sum;
}

while (hasTime()) rung0();
