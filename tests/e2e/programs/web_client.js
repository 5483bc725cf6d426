const http = require("node:http");

const server = http.createServer((request, response) => request.pipe(response));
server.listen(0, "127.0.0.1", async () => {
  const url = `http://127.0.0.1:${server.address().port}/`;
  console.log(await (await fetch(url, { method: "POST", body: "héllo" })).text());
  console.log(await require("node:dns/promises").lookup("localhost", 4));
  server.close();
  server.closeAllConnections();
});
