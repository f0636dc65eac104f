import { h, patch } from "./dom.js";
import { detail, login, masthead, tiles, timeline } from "./panels.js";
import { tree } from "./tree.js";

const pollEvery = 2000, patience = 10000, fewestSteps = 30;
const tokenName = `mcpvisor token ${location.pathname}`;

const view = { server: "", key: "", searches: new Map(), restart: {} };
let status, trouble, locked, timer, latest = 0;

function render() {
  const steps = Math.max(fewestSteps, ...(status?.servers ?? []).map(s => s.history.calls.length));
  patch(document.getElementById("app"), h(trouble ? "div.stale" : "div", { id: "app" },
    masthead(status, trouble),
    locked && login(sessionStorage.getItem(tokenName) !== null),
    status && [
      tiles(status, steps),
      h("main", h("div.column", tree(status, view, steps), timeline(status)), status.detail && detail(status, view)),
    ]));
}

function request(path, options = {}) {
  const token = sessionStorage.getItem(tokenName);
  return fetch(path, { ...options, headers: { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) } });
}

// load falls back from a key that has gone to its server, and from that to the server that is worst off.
async function load(server, key) {
  const response = await request("status.json" + (server ? "?" + new URLSearchParams({ server, key }) : ""), { signal: AbortSignal.timeout(patience) });
  if (response.status === 401) return null;
  if (response.status === 404 && server) return load(key ? server : "", "");
  if (!response.ok) throw new Error(await response.text());
  const loaded = await response.json();
  const worst = loaded.servers.find(s => s.health === "failing") ?? loaded.servers[0];
  return !server && worst ? load(worst.name, "") : loaded;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const [loaded, error] = await load(view.server, view.key).then(value => [value], error => [status, error]);
  if (turn !== latest) return;
  status = loaded;
  trouble = error && `No contact: ${error.message}`;
  locked = !error && !status;
  if (!error && status?.detail) choose(status.detail.server, status.detail.session.key ?? "");
  render();
  if (!locked) timer = setTimeout(() => document.hidden || refresh(), pollEvery);
}

function choose(server, key) {
  if (server !== view.server || key !== view.key) Object.assign(view, { server, key, restart: {} });
}

function follow() {
  const address = new URLSearchParams(location.hash.slice(1));
  choose(address.get("server") ?? "", address.get("key") ?? "");
  return refresh();
}

// restart acts on the session that is shown, which the one that is chosen may be ahead of.
async function restart() {
  const attempt = (view.restart = { stage: "working" });
  const body = JSON.stringify({ server: status.detail.server, key: status.detail.session.key });
  render();
  const failed = await request("restart", { method: "POST", headers: { "Content-Type": "application/json" }, body })
    .then(response => !response.ok && response.text(), error => error.message);
  Object.assign(attempt, { stage: "", failed, said: failed || "Restarted." });
  refresh();
}

addEventListener("click", ({ target }) => {
  const action = target.dataset.do;
  if (action === "restart") {
    restart();
  } else if (action) {
    view.restart = { stage: action === "ask" ? "asking" : "" };
    render();
  }
});
addEventListener("input", ({ target }) => {
  if (target.dataset.search === undefined) return;
  view.searches.set(target.dataset.search, target.value);
  render();
});
addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.setItem(tokenName, event.target.token.value.trim());
  refresh();
});
addEventListener("hashchange", () => follow().then(() => document.querySelector(".detail header")?.scrollIntoView({ block: "nearest" })));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
follow();
