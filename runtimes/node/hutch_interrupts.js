/**
 * Hears SIGINT even while the main thread is in a busy loop, and breaks that loop.
 *
 * vm's own breakOnSigint reaches only a script's first turn, not what follows an await or a timer.
 * So a worker waits under it instead, and terminates the main thread's JavaScript through the
 * inspector if that does not answer.
 */
"use strict";

const { isMainThread, parentPort, Worker, workerData } = require("node:worker_threads");

const PATIENCE_MS = 50;
const [HEARD, SHIELDED, NEVER] = [0, 1, 2];
const { add, load, notify, store, wait } = Atomics;

/**
 * @param {() => void} onInterrupt
 * @returns {(action: () => void) => void} runs an action that must not be cut short
 */
function listen(onInterrupt) {
  const state = new Int32Array(new SharedArrayBuffer(3 * Int32Array.BYTES_PER_ELEMENT));
  const hear = () => {
    add(state, HEARD, 1);
    notify(state, HEARD);
    onInterrupt();
  };
  process.on("SIGINT", hear); // until the worker takes the signal over
  const options = { workerData: state, env: {}, execArgv: [], stdout: true, stderr: true };
  new Worker(__filename, options).on("message", hear).on("error", () => {});
  return (action) => {
    store(state, SHIELDED, 1);
    try {
      action();
    } finally {
      store(state, SHIELDED, 0);
    }
  };
}

/** @param {Int32Array} state */
function interrupt(state) {
  const heard = load(state, HEARD);
  parentPort?.postMessage(null);
  if (wait(state, HEARD, heard, PATIENCE_MS) !== "timed-out" || load(state, SHIELDED)) return;
  // Connected only for the moment: Node would announce a debugger as it exits.
  const session = new (require("node:inspector").Session)();
  session.connectToMainThread();
  session.post("Runtime.terminateExecution");
  wait(state, HEARD, heard, 10 * PATIENCE_MS);
  session.disconnect();
}

/**
 * Returns when SIGINT has ended the action.
 * @param {() => unknown} action
 */
function untilSignal(action) {
  Object.assign(globalThis, { action });
  try {
    require("node:vm").runInThisContext("action()", { breakOnSigint: true });
  } catch {
    // The signal, or a Node without an inspector, whose busy cells the server has to kill.
  }
}

/** @param {Int32Array} state */
function watch(state) {
  for (;;) {
    // The outer watch keeps Node from restoring SIGINT's fatal default between the inner ones.
    untilSignal(() => {
      for (;;) {
        untilSignal(() => wait(state, NEVER, 0));
        untilSignal(() => interrupt(state));
      }
    });
  }
}

if (!isMainThread) watch(workerData);

module.exports = { listen };
