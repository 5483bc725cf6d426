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
const TERMINATION_POLL_MS = 5;
const TERMINATION_POLLS = 80;
const [ANSWERS, SHIELDED, COMING, NEVER] = [0, 1, 2, 3];
const { add, load, notify, store, wait } = Atomics;

class Interrupts {
  #state = new Int32Array(new SharedArrayBuffer(4 * Int32Array.BYTES_PER_ELEMENT));

  /** @param {() => void} onInterrupt */
  constructor(onInterrupt) {
    // Until the worker takes the signal over. One that waited out a loop which the worker has since
    // broken must not end the cell, or the worker's own message would hit the next.
    process.on("SIGINT", () => this.isComing || onInterrupt());
    const options = { workerData: this.#state, env: {}, execArgv: [], stdout: true, stderr: true };
    const worker = new Worker(__filename, options);
    worker.on("error", () => {}); // the server kills a cell that cannot be stopped
    worker.on("message", (message) => {
      add(this.#state, ANSWERS, 1);
      notify(this.#state, ANSWERS);
      if (message !== "interrupt") return;
      store(this.#state, COMING, 0);
      onInterrupt();
    });
  }

  /** While it is, any JavaScript may be cut short, so no other cell must begin. */
  get isComing() {
    return load(this.#state, COMING) === 1;
  }

  /** @param {() => void} action must not be cut short */
  shield(action) {
    store(this.#state, SHIELDED, 1);
    try {
      action();
    } finally {
      store(this.#state, SHIELDED, 0);
    }
  }
}

/**
 * Whether the main thread answers in time.
 * @param {Int32Array} state
 * @param {number} patienceMs
 */
function ping(state, patienceMs) {
  const answers = load(state, ANSWERS);
  parentPort?.postMessage("ping");
  return wait(state, ANSWERS, answers, patienceMs) !== "timed-out";
}

/** @param {Int32Array} state */
function breakLoop(state) {
  if (ping(state, PATIENCE_MS) || load(state, SHIELDED)) return;
  // Connected only for the moment: Node would announce a debugger as it exits.
  const session = new (require("node:inspector").Session)();
  session.connectToMainThread();
  session.post("Runtime.terminateExecution");
  // If the loop has ended meanwhile, a ping is what gets terminated. Two answers show it is over.
  for (let polls = 0, answers = 0; answers < 2 && polls < TERMINATION_POLLS; polls++) {
    if (ping(state, TERMINATION_POLL_MS)) answers++;
  }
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
    // The signal, or a Node without an inspector.
  }
}

/** @param {Int32Array} state */
function watch(state) {
  for (;;) {
    // The outer watch keeps Node from restoring SIGINT's fatal default between the inner ones.
    untilSignal(() => {
      for (;;) {
        untilSignal(() => wait(state, NEVER, 0));
        store(state, COMING, 1);
        untilSignal(() => breakLoop(state));
        parentPort?.postMessage("interrupt");
      }
    });
  }
}

if (!isMainThread) watch(workerData);

module.exports = { Interrupts };
