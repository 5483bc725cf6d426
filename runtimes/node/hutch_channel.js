/** The runtime's end of its channel to init. src/guest/protocol.h defines the numbers. */
"use strict";

const { Buffer } = require("node:buffer"); // a cell may replace the global
const { readSync, writeSync } = require("node:fs");

const CHANNEL_FD = 60;
const MAX_PAYLOAD = 65536;
const FRAME_RESULT = 1;
const FRAME_ERROR = 2;

/**
 * @typedef {object} Request
 * @property {string} file
 * @property {boolean} lenient
 * @property {Record<string, string>} env
 * @property {object | null} arguments
 */

/** Holds frames back, so that a fork can send them and its exit code in one write. */
class Channel {
  #readInto;
  /** @type {Buffer[]} */
  #frames = [];

  /** @param {(bytes: Buffer) => number} readInto the real channel, except in a rehearsal */
  constructor(readInto = (bytes) => readSync(CHANNEL_FD, bytes, 0, bytes.length, null)) {
    this.#readInto = readInto;
  }

  /** @returns {Request} */
  readRequest() {
    const size = this.#read(4).readUInt32LE(); // both supported architectures are little-endian
    return JSON.parse(this.#read(size).toString());
  }

  /**
   * @param {number} type
   * @param {string} text
   */
  add(type, text) {
    const payload = Buffer.from(text);
    for (let start = 0; start < payload.length; start += MAX_PAYLOAD) {
      const piece = payload.subarray(start, start + MAX_PAYLOAD);
      const header = Buffer.allocUnsafe(8);
      header.writeUInt32LE(type, 0);
      header.writeUInt32LE(piece.length, 4);
      this.#frames.push(header, piece);
    }
  }

  take() {
    return Buffer.concat(this.#frames.splice(0));
  }

  flush() {
    const frames = this.take();
    try {
      for (let sent = 0; sent < frames.length;) sent += writeSync(CHANNEL_FD, frames, sent);
    } catch {
      // The program closed the channel; its exit code still gets out.
    }
  }

  /** @param {number} size */
  #read(size) {
    const bytes = Buffer.allocUnsafe(size);
    for (let filled = 0; filled < size;) {
      const got = this.#readInto(bytes.subarray(filled));
      if (got === 0) throw new Error("the channel closed before the whole request arrived");
      filled += got;
    }
    return bytes;
  }
}

module.exports = { Channel, CHANNEL_FD, FRAME_ERROR, FRAME_RESULT };
