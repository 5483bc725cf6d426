// The timer is set from here, since on a busy machine it could fall due first.
setImmediate(() => {
  const start = Date.now();
  console.log("immediate");
  setTimeout(() => console.log("timeout", Date.now() - start >= 49), 50);
});
Promise.resolve().then(() => console.log("promise"));
process.nextTick(() => console.log("tick"));
setTimeout(() => console.log("never"), 600_000).unref();
process.once("beforeExit", () => {
  let count = 0;
  const interval = setInterval(() => (++count < 3 ? console.log(count) : clearInterval(interval)));
});
process.on("exit", (code) => console.log("exit", code));
console.log("synchronous");
