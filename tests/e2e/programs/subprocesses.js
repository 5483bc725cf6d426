const { exec, execFileSync, fork } = require("node:child_process");

if (process.send) {
  process.send({ execArgv: process.execArgv }, () => process.exit(4));
} else {
  console.log(execFileSync("tr", ["a-z", "A-Z"], { input: "quiet", encoding: "utf8" }));
  exec("echo out; kill -TERM $$", (error, stdout) => {
    console.log(error.signal, stdout);
    fork(__filename)
      .on("message", (message) => console.log(message))
      .on("close", (code) => console.log("closed with", code));
  });
}
