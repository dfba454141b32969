// Spends 70% of its time under `heavy` and 30% under `light`. The tests look for the comments.

const { hasTime } = require("./budget.js");

/** @param {number} value */
function mix(value) {
  return (Math.imul(value, 40503) + 1) % 1000003; // in mix
}

/** @param {number} rounds */
function spin(rounds) {
  let value = 1;
  for (let round = 0; round < rounds; round++) {
    value = mix(value); // spin calls
  }
  return value;
}

/** @param {number} unit */
function heavy(unit) {
  const rounds = 7 * unit;
  return spin(rounds) + 1; // heavy calls
}

class Scale {
  /** @param {number} unit */
  light(unit) {
    const rounds = 3 * unit;
    return spin(rounds) + 1; // light calls
  }
}

const main = () => {
  const scale = new Scale();
  let sum = 0;
  while (hasTime()) {
    // Rounds of one length could keep step with the samples.
    const unit = 500 + Math.floor(1000 * Math.random());
    sum ^= heavy(unit); // main calls heavy
    sum ^= scale.light(unit); // main calls light
  }
  return sum;
};

main(); // the top calls
