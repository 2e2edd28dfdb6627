// Keeps about argv[2] MiB alive, half in V8's heap and half in buffers, and prints a digest of it.
const { createHash } = require("crypto");
const { execFileSync } = require("child_process");

const entries = Number(process.argv[2]) * 64;
const table = new Map();
for (const step of [1, 3]) {
  for (let key = 0; key < entries; key += step) {
    const numbers = Array.from({ length: 1024 }, (_, index) => key * step + index / 8);
    table.set(key, { numbers, bytes: Buffer.alloc(8192, `${key}/${step}`) });
  }
  gc();
}
process.stdout.write(execFileSync("echo", ["forked"]));

const digest = createHash("sha256");
for (const { numbers, bytes } of table.values()) {
  digest.update(new Float64Array(numbers)).update(bytes);
}
console.log(digest.digest("hex"));
