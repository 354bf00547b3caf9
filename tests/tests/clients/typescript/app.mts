// Publishes, receives and acks with the types that openapi-typescript generates.

import createClient from "openapi-fetch";

import type { components, paths } from "./millrace.js";

declare const process: { env: Record<string, string> };

function check(holds: boolean, seen: unknown): asserts holds {
  if (!holds) throw new Error(`unexpected: ${JSON.stringify(seen)}`);
}

const client = createClient<paths>({ baseUrl: process.env.MILLRACE_SERVER });
const topic = { path: { name: "t" } };
const subscription = { path: { name: "s" } };

const event: components["schemas"]["NewEvent"] = {
  specversion: "1.0",
  id: "a",
  source: "checkout",
  type: "order.placed",
  region: "eu",
  data: { total: 42 },
};
const one = await client.POST("/v1/topics/{name}/messages", {
  params: topic,
  headers: { "Content-Type": "application/cloudevents+json" },
  body: event,
});
check(one.response.status === 201, one.error);

const batch = await client.POST("/v1/topics/{name}/messages", {
  params: topic,
  headers: { "Content-Type": "application/cloudevents-batch+json" },
  body: [{ ...event, id: "b", data: [1, 2] }],
});
check(Array.isArray(batch.data) && batch.data[0].id === "b", batch);

const events = new Map<string, components["schemas"]["Event"]>();
while (events.size < 2) {
  const received = await client.POST("/v1/subscriptions/{name}/receive", {
    params: subscription,
    body: { wait: "30s" },
  });
  check(received.data !== undefined && received.data.messages.length > 0, received);
  received.data.messages.forEach((message) => events.set(message.event.id, message.event));
  const settled = await client.POST("/v1/subscriptions/{name}/ack", {
    params: subscription,
    body: { receipts: received.data.messages.map((message) => message.receipt) },
  });
  check(settled.data?.stale.length === 0, settled);
}

const seen = ["a", "b"].map((id) => [events.get(id)?.region, events.get(id)?.data]);
check(JSON.stringify(seen) === '[["eu",{"total":42}],["eu",[1,2]]]', seen);
