// A handler on Node's own server. An event's type chooses the answer.
const answers = {
  unread(request, response) {
    response.writeHead(200, { connection: "close" }).end("thanks");
  },
  reads_late(request, response) {
    let bytes = 0;
    request.on("data", (data) => (bytes += data.length)).on("end", () => console.log(`read ${bytes}`));
    response.writeHead(202).end();
  },
  streams(request, response) {
    console.log(`work begins ${request.headers["ce-id"]}`);
    response.write(".".repeat(100_000));
    setTimeout(() => {
      console.log(`work ends ${request.headers["ce-id"]}`);
      response.end();
    }, 1000);
  },
  breaks(request, response) {
    response.write("half", () => response.destroy());
  },
  stalls(request, response) {
    response.write("half");
  },
  async structured(request, response) {
    const event = await require("stream/consumers").json(request);
    console.log(`attempt ${request.headers["millrace-attempt"]} has ${Object.keys(event).length} fields`);
    response.end();
  },
  hints(request, response) {
    response.writeProcessing();
    response.writeEarlyHints({ link: "</a.css>; rel=preload" });
    response.writeHead(200, { trailer: "checked" }).addTrailers({ checked: "yes" });
    response.end("done");
  },
  cookies(request, response) {
    response.setHeader("set-cookie", Array.from({ length: 200 }, (_, n) => `c${n}=x`)).end();
  },
};

const server = require("http").createServer({ maxHeaderSize: 8192 }, (request, response) => {
  answers[request.headers["ce-type"] ?? "structured"](request, response);
});
server.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
