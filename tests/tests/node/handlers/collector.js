// An OTLP collector behind TLS, for HTTP and gRPC. With CA set, it demands a client certificate.
const { readFileSync } = require("fs");
const { CERT, KEY, CA, HOST, PORT } = process.env;
const clients = CA ? { ca: readFileSync(CA), requestCert: true } : {};
const options = { cert: readFileSync(CERT), key: readFileSync(KEY), allowHTTP1: true, ...clients };

const server = require("http2").createSecureServer(options, async (request, response) => {
  const body = await require("stream/consumers").buffer(request);
  if (body.includes("publish t")) console.log(`span at ${request.url}`);
  if (request.httpVersionMajor === 1) return response.end();
  response.setHeader("content-type", "application/grpc");
  response.addTrailers({ "grpc-status": "0" });
  response.end(Buffer.alloc(5));
});
server.listen(Number(PORT), HOST, () => console.log("listening"));
