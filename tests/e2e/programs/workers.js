const { once } = require("node:events");
const { isMainThread, parentPort, Worker, workerData } = require("node:worker_threads");

async function main() {
  const counter = new Int32Array(new SharedArrayBuffer(4));
  const workers = [1, 2].map(() => new Worker(__filename, { workerData: counter }));
  console.log(await Promise.all(workers.map((worker) => once(worker, "message"))), counter[0]);
  const endless = new Worker("for (;;);", { eval: true });
  await once(endless, "online");
  console.log(await endless.terminate());
}

if (isMainThread) {
  main();
} else {
  Atomics.add(workerData, 0, 21);
  parentPort.postMessage("added");
}
