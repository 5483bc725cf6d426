/**
 * Runs one JavaScript program, or one context, in a sandbox.
 *
 *   node hutch_guest.js                        in a Node that init has just started
 *   node hutch_guest.js --context              likewise, for a context
 *   node hutch_guest.js --template MODULE...   in each fork of this process
 *   node hutch_guest.js --standby MODULE...    in this process, started before there is a request
 *
 * A template needs --no-memory-reducer. V8 otherwise schedules a full collection for some seconds
 * after start-up, which every later fork finds overdue.
 *
 * A context needs --no-force-async-hooks-checks, or stopping a busy timer would abort Node.
 */
"use strict";

const { Channel } = require("./hutch_channel.js");
const { run } = require("./hutch_program.js");
const { Reporter } = require("./hutch_reporter.js");

/** Makes the module system look as if this runtime had never been loaded. */
function hideRuntime() {
  for (const file of Object.keys(require.cache)) {
    if (file.startsWith(`${__dirname}/hutch_`)) delete require.cache[file];
  }
  process.mainModule = undefined;
}

/** Node queues what a full pipe refuses, and process.exit would drop that queue. */
function makeOutputBlocking() {
  for (const stream of [process.stdout, process.stderr]) {
    Reflect.get(stream, "_handle")?.setBlocking(true);
  }
}

/** @param {import('./hutch_reporter.js').Finish} [finish] */
function answer(finish) {
  const channel = new Channel();
  const request = channel.readRequest();
  if ("folder" in request) serveContext(request);
  else run(request, new Reporter(channel, finish));
}

/** @param {any} [opening] */
function serveContext(opening) {
  require("./hutch_context.js").serve(opening);
  hideRuntime();
}

/** @param {string[]} preloads */
function standBy(preloads) {
  const STANDBY_FD = 62; // see src/guest/standby.h
  const fs = require("node:fs");
  for (const name of preloads) require(name);
  fs.writeSync(STANDBY_FD, "-\n");
  fs.readSync(STANDBY_FD, Buffer.alloc(1));
  fs.writeSync(STANDBY_FD, `${process.pid}\n`);
  fs.closeSync(STANDBY_FD);
}

const [mode, ...preloads] = process.argv.slice(2);
const fork = mode === "--template" ? require("./hutch_fork.js") : undefined;
hideRuntime();
makeOutputBlocking();
if (fork) {
  fork.becomeFork(preloads).then(answer);
} else if (mode === "--context") {
  serveContext();
} else {
  if (mode === "--standby") standBy(preloads);
  answer();
}
