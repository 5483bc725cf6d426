/** What a script can see of how it was started. */
const fs = require("node:fs");

console.log(require.main === module, module.id, __filename, __dirname, this === exports);
console.log(...process.argv.slice(1), process.execArgv, process.cwd(), fs.readdirSync("."));
console.log(process.pid === Number(fs.readlinkSync("/proc/self")), process.exitCode);
console.log(Object.keys(require.cache).filter((file) => file.includes("/hutch_")));
console.log(String(Math.random), process.stdout.isTTY, typeof process.send);
