import { traffic } from "./charts.js";
import { h } from "./dom.js";
import { between, count, latency, link, number, percent, rate, span, sum } from "./format.js";

const mostCells = 2000, mostMatches = 5;
const worstFirst = ["failing", "changing", "healthy", "idle"];

export const pill = (health, words) => h(`span.pill.${health}`, words);

export const breaker = s => s.breaker !== "closed" && pill(s.breaker === "open" ? "failing" : "changing", `breaker ${s.breaker}`);

export function tree(status, view, steps) {
  return h("section.card.tree",
    h("header",
      h("h2", "Supervision tree"),
      h("span.legend",
        h("span.calls", "calls"), h("span.healthy", "up"), h("span.changing", "restart"), h("span.degraded", "partly down"), h("span.failing", "down"),
        `last ${span(steps * status.stepSeconds)}`)),
    h("div.root", "supervisor", h("span.dim", count(status.servers.length, "server"))),
    status.servers.length
      ? h("ul.servers", status.servers.map(server => branch(server, status, view, steps)))
      : h("p.empty", "No server has been added."));
}

function branch(server, status, view, steps) {
  const minute = server.lastMinute, keys = server.keys ?? [], all = [server.session, ...keys];
  const queued = sum(all, s => s.queued), inFlight = sum(all, s => s.inFlight), questions = sum(all, s => s.questions);
  const own = server.session;
  const facts = [
    server.keyedBy ? `one per ${server.keyedBy}` : own.generation > 0 && `gen ${own.generation}`,
    own.nextRetry ? `retry in ${span(between(status.now, own.nextRetry))}` : count(server.tools, "tool"),
    own.standby && "standby",
  ];
  return h(`li.server.${server.health}`, { "data-server": server.name },
    h("a.row", { href: link(server.name), "aria-current": view.server === server.name && "true" },
      h("div.who",
        h("div.title", h("bdi.name", server.name), pill(server.health, keys.length ? server.health : own.state), breaker(own)),
        h("div.dim", facts.filter(Boolean).join(" · "), server.warnings > 0 && [" · ", h("span.warned", count(server.warnings, "warning"))])),
      traffic(server, steps, status),
      figure(`${rate(server.perSecond)}/s`, minute.failed ? h("span.bad", `${percent(minute.failed, minute.calls)} failed`) : "calls"),
      figure(latency(minute.p95Seconds), "p95"),
      figure(`${number(inFlight)} + ${number(queued)}`, questions ? count(questions, "question") : "busy + queued")),
    keys.length > 0 && sessions(server, keys, view));
}

const figure = (value, label) => h("div.figure", h("b", value), h("span.dim", label));

// sessions shows every key as a cell, and in words the few that are worst off or match the search.
function sessions(server, keys, view) {
  const search = view.searches.get(server.name) ?? "";
  const matches = s => s.key.toLowerCase().includes(search.toLowerCase());
  const ranked = keys.filter(matches).sort((a, b) => worstFirst.indexOf(a.health) - worstFirst.indexOf(b.health));
  const few = keys.length <= mostMatches;
  const listed = few || search ? ranked : ranked.filter(s => s.health === "failing");
  const cells = keys.length > mostCells ? ranked.slice(0, mostCells) : keys;
  const busy = keys.filter(s => s.inFlight).length;
  const chosen = s => view.server === server.name && view.key === s.key;
  return h("div.sessions",
    h("div.census",
      h("b", count(keys.length, "session")),
      h("span.legend", worstFirst.map(health => {
        const n = keys.filter(s => s.health === health).length;
        return n > 0 && h(`span.${health}`, `${number(n)} ${health}`);
      }), busy > 0 && h("span.healthy.busy", `${number(busy)} busy`)),
      (!few || search !== "") && h("input", { type: "search", placeholder: `Find a ${server.keyedBy}`, "aria-label": `Find a ${server.keyedBy}`, "data-search": server.name })),
    // The cells are for a pointer. The search and the list do the same for a keyboard.
    h("div.cells", { "aria-hidden": "true" }, !few && cells.map(s =>
      h(`a.${s.health}${s.inFlight ? ".busy" : ""}${matches(s) ? "" : ".faded"}${chosen(s) ? ".chosen" : ""}`,
        { href: link(server.name, s.key), title: `${s.key}: ${s.state}`, tabindex: -1 }))),
    h("ul.keys", listed.slice(0, mostMatches).map(s => h("li",
      h("a", { href: link(server.name, s.key), "aria-current": chosen(s) && "true" },
        h("bdi.name", s.key), pill(s.health, s.state), breaker(s),
        h("span.dim.cut", s.health === "failing" ? s.lastError : `gen ${s.generation}`))))),
    listed.length > mostMatches && h("p.dim", `and ${number(listed.length - mostMatches)} more`),
    search !== "" && listed.length === 0 && h("p.dim", "No key matches."),
    cells.length < ranked.length && h("p.dim", `The cells are the ${number(mostCells)} that are worst off.`));
}
