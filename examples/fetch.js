// hutch run examples/fetch.js --args '{"path": "/hello"}'
// A sandbox has no network by default, but it has a loopback of its own.

const { once } = require("node:events");
const http = require("node:http");
const axios = require("axios");

async function main({ path }) {
  const server = http.createServer((request, response) => response.end(`served ${request.url}`));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const { status, data } = await axios.get(`http://127.0.0.1:${server.address().port}${path}`);
    return { status, data };
  } finally {
    server.close();
  }
}

module.exports = { main };
