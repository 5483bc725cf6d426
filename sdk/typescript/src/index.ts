/** Run code, commands, plans and agents in Hutch's sandboxes. */

/// <reference lib="esnext.disposable" preserve="true" />

export * from "./agents.js";
export * from "./client.js";
export type { Answer, ModelEvent } from "./controller.js";
export * from "./errors.js";
export * from "./features.js";
export type * from "./options.js";
export * from "./plans.js";
export type * from "./results.js";
export * from "./sandbox.js";
