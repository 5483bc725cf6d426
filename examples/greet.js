// hutch run examples/greet.js --arg name=Grace

function main({ name }) {
  // The sandbox has its own process tree, so the pid is a small number.
  return { greeting: `Hello, ${name}!`, pid: process.pid, folder: process.cwd() };
}

module.exports = { main };
