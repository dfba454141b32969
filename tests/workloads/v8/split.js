// Spends 70% of its time under `heavy` and 30% under `light`. The tests look for the marks.

const { hasTime } = require("./budget.js");

/** @param {number} value */
function mix(value) {
  return (Math.imul(value, 40503) + 1) % 1000003; // @mix
}

/** @param {number} rounds */
function spin(rounds) {
  let value = 1;
  for (let round = 0; round < rounds; round++) {
    value = mix(value); // @spin
  }
  return value;
}

/** @param {number} unit */
function heavy(unit) {
  const rounds = 7 * unit;
  return spin(rounds) + 1; // @heavy
}

class Scale {
  /** @param {number} unit */
  light(unit) {
    const rounds = 3 * unit;
    return spin(rounds) + 1; // @light
  }
}

const main = () => {
  const scale = new Scale();
  let sum = 0;
  while (hasTime()) {
    // Rounds of one length could keep step with the samples.
    const unit = 500 + Math.floor(1000 * Math.random());
    sum ^= heavy(unit); // @main-heavy
    sum ^= scale.light(unit); // @main-light
  }
  return sum;
};

main(); // @top
