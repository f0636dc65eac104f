// Lets a test work one of the official TypeScript clients. Orders arrive on stdin
// and reports leave on stdout, a line of JSON each: see gateway_clients_test.go.
import { createInterface } from "node:readline";

const { protocol, url, command } = JSON.parse(process.argv[2]);
const report = (kind, fields) => console.log(JSON.stringify({ kind, ...fields }));

const info = { name: "interop", version: "1" };
const options = {
  capabilities: { elicitation: { form: {} } },
  listChanged: { tools: { autoRefresh: false, debounceMs: 0, onChanged: () => report("changed") } },
};

let answer;
function ask() {
  report("question");
  return new Promise((resolve) => (answer = (content) => resolve({ action: "accept", content })));
}

// @modelcontextprotocol/sdk speaks up to 2025-11-25.
async function older() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport: Stdio } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { StreamableHTTPClientTransport: HTTP } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, options);
  client.setRequestHandler(ElicitRequestSchema, ask);
  return { client, Stdio, HTTP, call: (params, how) => client.callTool(params, undefined, how) };
}

async function newer() {
  const { Client, StreamableHTTPClientTransport: HTTP } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport: Stdio } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(info, { ...options, versionNegotiation: { mode: { pin: protocol } } });
  client.setRequestHandler("elicitation/create", ask);
  return { client, Stdio, HTTP, call: (params, how) => client.callTool(params, how) };
}

const { client, Stdio, HTTP, call } = await (protocol < "2026" ? older() : newer());
await client.connect(url ? new HTTP(new URL(url)) : new Stdio({ command: command[0], args: command.slice(1) }));
client.onclose = () => report("error", { error: "the connection closed" });

const onprogress = ({ progress }) => report("progress", { progress });
const fail = (error) => report("error", { error: String(error) });
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.call) {
    call(order.call, { onprogress }).then((result) => report("result", { result }), fail);
  } else if (order.answer) {
    answer(order.answer);
  } else {
    client.listTools().then(({ tools }) => report("tools", { tools }), fail);
  }
}
client.onclose = undefined;
await client.close();
