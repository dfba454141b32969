// An Express application. It takes its address, and answers any path that ends in `.txt`.

const express = require("express");
const { createHash } = require("node:crypto");

const products = Array.from({ length: 40 }, (_, id) => ({
  id,
  name: `product <${id}>`,
  price: (id * 7919) % 1000,
}));

const stored = JSON.stringify(products);

/** @param {string} text */
function escapeHtml(text) {
  return text.replace(/[<>&]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** @param {{ name: string, price: number }} product */
function renderRow({ name, price }) {
  return `<tr><td>${escapeHtml(name)}</td><td>${(price / 100).toFixed(2)}</td></tr>`;
}

const application = express();
application.use(function identify(request, response, next) {
  response.set("X-Request", createHash("sha1").update(request.url).digest("hex"));
  next();
});
application.get("/:page.txt", async function listProducts(request, response) {
  const copy = await Promise.resolve(/** @type {typeof products} */ (JSON.parse(stored)));
  const rows = copy.sort((one, other) => one.price - other.price).map(renderRow);
  response.json({ page: request.params.page, rows });
});

const [host, port] = process.argv[2].split(":");
application.listen(Number(port), host);
// Profilers inside Node write their results at the exit.
process.on("SIGTERM", () => process.exit());
