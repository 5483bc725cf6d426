/** A typical program, run ahead of the request to touch the pages that the real one will. */
"use strict";

/** @param {{name: string, values: number[]}} args */
async function main({ name, values }) {
  const rows = (await values).map((value, index) => ({
    name: `${name} ${index}`,
    value: value * 2,
  }));
  return { rows, total: values.reduce((sum, value) => sum + value), empty: rows.length === 0 };
}

module.exports = { main };
