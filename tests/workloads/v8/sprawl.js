// Runs so many functions in turn that their code takes dozens of V8's pages.

const { hasTime } = require("./budget.js");

const body = "value = (value * 3 + 1) % 1009;".repeat(200);
const parts = Array.from({ length: 1500 }, (_, number) =>
  new Function(`return function part${number}(value) { ${body} return value; }`)(),
);

while (hasTime()) parts.reduce((value, part) => part(value), 1);
