const waiting = setTimeout(() => console.log("no signal came"), 30_000);
process.once("SIGTERM", (signal) => {
  console.log(signal);
  clearTimeout(waiting);
});
process.kill(process.pid, "SIGTERM");
