/** Work for libuv's thread pool, and for V8's compiler and collector threads. */
const crypto = require("node:crypto");
const fs = require("node:fs/promises");
const { promisify } = require("node:util");
const zlib = require("node:zlib");

async function main() {
  await fs.writeFile("data.gz", await promisify(zlib.gzip)("squeezed ".repeat(3)));
  console.log(String(await promisify(zlib.gunzip)(await fs.readFile("data.gz"))));
  console.log(await promisify(crypto.pbkdf2)("a", "b", 1000, 8, "sha256"));
  console.log(await WebAssembly.compile(Uint8Array.of(0, 0x61, 0x73, 0x6d, 1, 0, 0, 0)));
  let kept = [];
  for (let index = 0; index < 2e6; index++) {
    if (kept.push({ index }) > 1e5) kept = kept.slice(-10);
  }
  console.log(kept.at(-1));
}

main();
