import { spark } from "./charts.js";
import { h } from "./dom.js";
import { between, clock, count, latency, link, number, percent, rate, span, sum } from "./format.js";
import { breaker, pill } from "./tree.js";

export function masthead(status, trouble) {
  return h("header.masthead",
    h("img", { src: "icon.svg", alt: "", width: 30, height: 30 }),
    h("h1", "mcpvisor"),
    h("span.verdict", { role: "status" }, trouble ? pill("failing", trouble) : status && verdict(status)),
    status && h("span.dim.about", `${status.version} · up ${span(between(status.since, status.now))} · ${clock(status.now)}`));
}

function verdict({ servers, ready }) {
  const having = health => servers.filter(s => s.health === health).length;
  const sick = ["failing", "degraded", "changing"].filter(having);
  return [
    !ready && pill("changing", "not taking traffic"),
    sick.map(health => pill(health, `${count(having(health), "server")} ${health}`)),
    sick.length === 0 && servers.length > 0 && pill("healthy", "All servers healthy"),
  ];
}

export function tiles({ servers }, steps) {
  const across = (list, join) => Array.from({ length: Math.max(0, ...servers.map(s => s.history[list].length)) },
    (_, back) => join(servers.map(s => s.history[list].at(-1 - back) ?? 0))).reverse();
  const total = values => sum(values, v => v);
  const calls = sum(servers, s => s.lastMinute.calls), failed = sum(servers, s => s.lastMinute.failed);
  const slowest = servers.toSorted((a, b) => b.lastMinute.p95Seconds - a.lastMinute.p95Seconds)[0];
  const tile = (label, value, note, values, kind) =>
    h("div.card.tile", h("h2", label), h("b", value), h("span.dim.cut", note), spark(values, steps, kind, `${label} over time`));
  return h("section.tiles",
    tile("Calls", `${rate(sum(servers, s => s.perSecond))}/s`, `${number(sum(servers, s => s.total.calls))} in all`, across("calls", total), "calls"),
    tile("Slowest p95", latency(slowest?.lastMinute.p95Seconds), calls ? slowest.name : "no calls", across("p95Seconds", v => Math.max(...v)), "slow"),
    tile("Failed", percent(failed, calls), `${number(failed)} in the last minute`, across("failed", total), "failing"),
    tile("Restarts", number(sum(servers, s => s.total.restarts)), `${number(sum(servers, s => s.lastMinute.restarts))} in the last minute`, across("restarts", total), "changing"));
}

export function timeline({ events }) {
  return h("section.card.timeline",
    h("header", h("h2", "Timeline")),
    events.length === 0 && h("p.empty", "Nothing has happened yet."),
    h("ol", { tabindex: 0 }, events.map(e => h(`li.${e.health}`,
      h("time.dim", { datetime: e.time, title: new Date(e.time).toString() }, clock(e.time)),
      h("span.dot"),
      e.server && h("a.name.cut", { href: link(e.server, e.key), title: e.key ?? e.server }, h("bdi", e.server), e.key && h("bdi.dim", ` / ${e.key}`)),
      h("span.what", e.what, e.count > 1 && ` ×${number(e.count)}`),
      h("span.dim.cut", { title: e.why }, e.why)))));
}

export function detail(status, view) {
  const d = status.detail, s = d.session, server = status.servers.find(each => each.name === d.server);
  const minute = !s.key && server?.lastMinute;
  const facts = [
    ["Breaker", [s.breaker, s.nextTrial && `, ${span(between(status.now, s.nextTrial))} left`]],
    ["Generation", s.generation || "–"],
    s.nextRetry ? ["Next start", `in ${span(between(status.now, s.nextRetry))}`] : ["Process", s.pid ?? "–"],
    ["Protocol", s.protocol ?? "–"],
    ["Failures in a row", s.failures ?? 0],
    minute ? ["Restarts", number(server.total.restarts)] : ["Busy + queued", `${s.inFlight ?? 0} + ${s.queued ?? 0}`],
    ...(minute ? ["p50", "p95", "p99"].map(p => [`Latency ${p}`, latency(minute[p + "Seconds"])]) : []),
  ];
  return h("aside.card.detail",
    h("header",
      h("h2.title", h("bdi.name", d.server), s.key && h("bdi.name.dim", `/ ${s.key}`), pill(s.health, s.state), breaker(s)),
      restarter(view.restart)),
    h("div.notes",
      view.restart.said && h(`p.note.${view.restart.failed ? "failing" : "healthy"}`, { role: "status" }, view.restart.said),
      server?.keyedBy && !s.key && h("p.note.idle", `This session only discovers listings. Each ${server.keyedBy} has its own: choose one in the tree.`),
      s.lastError && h(`p.note.${s.health === "failing" ? "failing" : "idle"}`, h("b", "Last failure: "), s.lastError),
      d.warnings.map(warning => h("p.note.degraded", h("b", "Warning: "), warning))),
    h("dl", facts.map(([name, value]) => h("div", h("dt.dim", name), h("dd", value)))),
    h("h3", "stderr"),
    // The box stacks upwards, which keeps it scrolled to the end.
    h("div.stderr", { tabindex: 0 }, d.stderr ? h("pre", d.stderr.trimEnd()) : h("pre.quiet", "It has written nothing.")),
    h("h3", "Tools ", h("span.dim", number(d.tools.length + (d.moreTools ?? 0)))),
    h("ul.tools", { tabindex: 0 },
      d.tools.map(tool => h("li",
        h("div", h("code", tool.name), tool.hint && h(`span.tag${tool.hint === "withheld" ? ".warned" : ""}`, tool.hint)),
        tool.description && h("div.dim.cut", { title: tool.description }, tool.description),
        tool.warnings?.map(warning => h("div.warned", warning)))),
      d.moreTools > 0 && h("li.dim", `and ${number(d.moreTools)} more`)));
}

function restarter({ stage }) {
  if (stage === "asking") {
    return h("span.actions", h("button", { "data-do": "cancel" }, "Cancel"), h("button.danger", { "data-do": "restart" }, "Restart now"));
  }
  return h("span.actions", stage === "working" ? h("button", { disabled: "" }, "Restarting…") : h("button", { "data-do": "ask" }, "Restart"));
}

export function login(refused) {
  return h("form.card.login",
    h("label", { for: "token" }, "Admin token"),
    h("input", { id: "token", type: "password", required: "", autofocus: "", pattern: "\\s*[!-~]+\\s*" }),
    h("button", "Open"),
    h(refused ? "p.bad" : "p.dim", { role: "status" }, refused ? "That token was not accepted." : "It is kept in this tab only."));
}
