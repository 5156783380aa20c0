// The console. Its whole state is in the URL's query, so reloading, going back and sharing all work.
// Every name reaches the page as a text node, so markup in it stays text.
const CONTROLS = ["where", "max_per", "include_seen", "diversity", "k"];
const DEFAULTS = { k: "10", diversity: "0", include_seen: "" };
const HISTORY_LENGTH = 15;
const TYPING_PAUSE_MS = 120;
const TIMEOUT_MS = 30_000;
const OPERATORS = { "=": "is", "!=": "is not" };
const COMPARISONS = { "<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least" };
const CAP = "cap";

const byId = (id) => document.getElementById(id);
const state = () => new URLSearchParams(location.search);
const labels = new Map();
let attributes = [];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
const line = (className, text) => element("p", { className }, text);
const button = (text, onclick, more) => element("button", { type: "button", onclick, ...more }, text);

async function ask(path, query = []) {
  let response;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal });
  } catch {
    const message = "The server does not answer. Check that it is running, then try again.";
    throw Object.assign(new Error(message), { mayPass: true });
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error ?? `The server could not answer (status ${response.status}).`;
  throw Object.assign(new Error(message), { mayPass: !answer });
}

function nameOf({ item, label }) {
  labels.set(item, label || item);
  return labels.get(item);
}

async function lookUpName(item) {
  if (!labels.has(item)) await ask("item", { item }).then(nameOf, () => {});
  return labels.get(item) ?? item;
}

// The state

const only = (...keys) => [...state()].filter(([key]) => keys.includes(key));

function changed(change) {
  const next = state();
  change(next);
  return `?${next}`;
}

function go(url, scrolls = true) {
  if (url !== location.search) history.pushState(null, "", url);
  render();
  if (scrolls) revealResults();
}

function revealResults() {
  const { top } = byId("results").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("results").scrollIntoView();
}

function link(text, change, className = "") {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changed(change));
  };
  return element("a", { href: changed(change), onclick, className }, text);
}
const itemLink = (row) => link(nameOf(row), (next) => next.set("item", row.item), "name");

function addOnce(next, key, value) {
  next.delete(key, value);
  next.append(key, value);
}

// The two panels

// Empties the panel at once. An answer is dropped if the panel has moved on meanwhile.
async function fill(panel, heading, load) {
  const [title, status, list] = panel.children;
  const turn = (panel.turn = Symbol());
  title.textContent = heading;
  status.replaceChildren(line("quiet", "Loading…"));
  list.replaceChildren();
  Object.assign(panel, { hidden: false, ariaBusy: "true" });
  const shown = await load().catch((error) => {
    const retry = error.mayPass ? [button("Try again", start)] : [];
    return { notes: [line("error", error.message), ...retry], rows: [] };
  });
  if (panel.turn !== turn) return;
  title.textContent = shown.heading ?? heading;
  status.replaceChildren(...shown.notes);
  list.replaceChildren(...shown.rows);
  panel.ariaBusy = "false";
}

function rankedRow(row, action) {
  const rank = element("span", { className: "rank quiet" }, row.rank);
  const score = element("span", { className: "aside quiet", title: "Score" }, row.score.toFixed(3));
  return element("li", {}, rank, itemLink(row), score, action);
}

function ranked(rows, warnings, action) {
  const notes = warnings.map((warning) => line("notice", warning));
  if (!rows.length && !notes.length) notes.push(line("quiet", "No item is left to list."));
  return { notes, rows: rows.map((row) => rankedRow(row, action(row))) };
}

async function recommendations() {
  const answer = await ask("recommend", only("user", "history", ...CONTROLS));
  return ranked(answer.recommendations, answer.warnings, whyButton);
}

async function similarItems(item) {
  const request = ask("similar", only("item", "user", ...CONTROLS));
  const [answer, name] = await Promise.all([request, lookUpName(item)]);
  const add = (row) => button("Add", () => pick(row), { title: "Add it to the history" });
  const shown = ranked(answer.similar, answer.warnings, add);
  const back = link("← Back to the list", (next) => next.delete("item"));
  shown.notes.unshift(element("p", { className: "quiet" }, back));
  return { ...shown, heading: `Similar to ${name}` };
}

async function popularItems() {
  const { items } = await ask("items");
  const notes = [line("quiet", "Find a user, or add items for a new one. A title leads to similar items.")];
  const add = (row) => button("Add", () => pick(row), { title: "Add it to the history" });
  return { notes, rows: items.map((row) => element("li", {}, itemLink(row), add(row))) };
}

async function pastEvents(user, k) {
  const { history: events } = await ask("history", { user, k: Math.min(k + 1, 1000) });
  const hasKinds = events.some(({ event, role }) => event !== events[0].event || role !== "target");
  const rows = events.slice(0, k).map((row) => {
    const facts = [hasKinds && row.event, row.count > 1 && `×${row.count}`, row.time?.slice(0, 10)];
    const aside = element("span", { className: "aside quiet" }, facts.filter(Boolean).join(" · "));
    return element("li", {}, itemLink(row), aside);
  });
  const more = () => fill(byId("beside"), `History of ${user}`, () => pastEvents(user, 4 * k));
  if (events.length > k) rows.push(element("li", {}, button("Show more", more)));
  return { notes: rows.length ? [] : [line("quiet", "The run holds no event of this user.")], rows };
}

async function itemAttributes(item) {
  const answer = await ask("item", { item });
  const rows = Object.entries({ id: [answer.item], ...answer.attributes }).map(([name, values]) =>
    element(
      "li",
      {},
      element("span", { className: "name quiet" }, name),
      element("span", { className: "values" }, values.slice(0, 20).join(", ") + (values.length > 20 ? ", …" : "")),
    ),
  );
  return { heading: nameOf(answer), notes: [], rows };
}

function whyButton({ item }) {
  const query = [...only("user", "history"), ["item", item]];
  const reason = element("div", { className: "reason" });
  const why = button("Why?", toggle, { ariaExpanded: "false" });
  async function toggle() {
    why.ariaExpanded = String(!reason.isConnected);
    if (reason.isConnected) return reason.remove();
    reason.replaceChildren(line("quiet", "Loading…"));
    why.after(reason);
    const failed = (error) => [line("error", error.message)];
    reason.replaceChildren(...(await ask("explain", query).then(explanation, failed)));
  }
  return why;
}

function explanation({ sentence, reasons, paths, summary, signals, depths, intents }) {
  const others = reasons.filter(({ text }) => !sentence.includes(text)).map(({ text }) => line("quiet", text));
  const weighed = paths.map(({ text, weight }) => element("li", {}, `${text} (${weight.toPrecision(2)})`));
  const share = (intent) => `${Math.round(100 * intent.share)}% on ${intent.intent} (mostly ${intent.relations[0]?.name})`;
  const facts = [
    summary,
    signals?.length && `Signals: ${signals.map(({ signal, weight }) => `${signal} ${weight.toPrecision(2)}`).join(", ")}.`,
    depths && `The model looks ${depths.user} hops out from the user, and ${depths.item} from the item.`,
    intents?.length && `The user's attention on the intents: ${intents.map(share).join(", ")}.`,
  ].filter(Boolean);
  const details = [element("summary", {}, "Details"), element("ul", {}, ...weighed), ...facts.map((fact) => line("", fact))];
  return [line("sentence", sentence), ...others, element("details", {}, ...details)];
}

// The controls

function chip(text, key, value) {
  const remove = () => go(changed((next) => next.delete(key, value)), false);
  return button(`${text} ×`, remove, { ariaLabel: `Remove ${text}`, className: key });
}

function renderChips(now) {
  const users = now.getAll("user").map((user) => chip(`User ${user}`, "user", user));
  const picks = now.getAll("history").map((item) => {
    const shown = chip(labels.get(item) ?? item, "history", item);
    if (!labels.has(item)) lookUpName(item).then((name) => shown.replaceWith(chip(name, "history", item)));
    return shown;
  });
  const conditions = now.getAll("where").map((text) => chip(text, "where", text));
  const caps = now.getAll("max_per").map((text) => chip(text.replace(/(.*)=(.*)/s, "at most $2 per $1"), "max_per", text));
  const options = only("diversity", "include_seen").map(([key, value]) => {
    const seen = `seen items ${value === "true" ? "included" : "left out"}`;
    return chip(key === "diversity" ? `diversity ${value}` : seen, key, value);
  });
  byId("chips").replaceChildren(...users, ...picks, ...conditions, ...caps, ...options);
}

function render() {
  const now = state();
  const [user, item, hasPicks] = [now.get("user"), now.get("item"), now.has("history")];
  const [results, beside] = [byId("results"), byId("beside")];
  byId("item-label").textContent = user ? "Add items to their current visit" : "Or add items for a new user";
  for (const [key, usual] of Object.entries(DEFAULTS)) byId(key).value = now.get(key) ?? usual;
  renderChips(now);

  Object.assign(beside, { hidden: true, turn: null });
  if (item) {
    fill(results, `Similar to ${labels.get(item) ?? item}`, () => similarItems(item));
    fill(beside, labels.get(item) ?? item, () => itemAttributes(item));
  } else if (user || hasPicks) {
    const whom = user ? `${user}${hasPicks ? ", with this visit" : ""}` : "a new user";
    fill(results, `Recommendations for ${whom}`, recommendations);
    if (user) fill(beside, `History of ${user}`, () => pastEvents(user, HISTORY_LENGTH));
  } else {
    fill(results, "Popular items", popularItems);
  }
}

function pick(row) {
  nameOf(row);
  go(changed((next) => (addOnce(next, "history", row.item), next.delete("item"))));
}

function chooseUser(user) {
  go(changed((next) => (next.set("user", user), next.delete("item"), next.delete("history"))));
}

// `find` gives a name and an action for each match. Enter takes the first of them.
function searchBox(form, what, find) {
  const [, input, matches] = form.children;
  let latest, timer;

  function close() {
    clearTimeout(timer);
    [latest, matches.hidden] = [null, true];
  }
  function take(action) {
    input.value = "";
    close();
    document.activeElement.blur(); // which puts a phone's keyboard away
    action();
  }
  async function search(takesFirst) {
    clearTimeout(timer);
    const text = input.value.trim();
    const request = (latest = find(text));
    const found = await request.catch((error) => error);
    if (latest !== request) return;
    if (takesFirst && text && found.length) return take(found[0][1]);
    if (found instanceof Error) matches.replaceChildren(line("error", found.message));
    else if (!found.length) matches.replaceChildren(line("quiet", `No ${what} matches “${text}”.`));
    else matches.replaceChildren(...found.map(([name, action]) => button(name, () => take(action))));
    if (!text && found.length) matches.prepend(line("quiet", `Type to search, or choose one of these ${what}s.`));
    matches.hidden = false;
  }

  input.oninput = () => {
    close();
    timer = setTimeout(search, TYPING_PAUSE_MS);
  };
  form.onsubmit = (event) => (event.preventDefault(), search(true));
  form.onkeydown = (event) => {
    const stops = [input, ...matches.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") close();
    if (step) event.preventDefault(), stops[stops.indexOf(document.activeElement) + step]?.focus();
  };
  document.addEventListener("pointerdown", ({ target }) => form.contains(target) || close());
  document.addEventListener("focusin", ({ target }) => form.contains(target) || close());
}

const option = (value, text = value) => element("option", { value }, text);

function offerTests() {
  const { numeric } = attributes[byId("relation").selectedIndex];
  const tests = { ...(numeric ? COMPARISONS : {}), ...OPERATORS, [CAP]: "at most … per value" };
  byId("operator").replaceChildren(...Object.entries(tests).map(([sign, text]) => option(sign, text)));
  byId("value").value = "";
  offerValues();
}

function offerValues() {
  const { values, min, max } = attributes[byId("relation").selectedIndex];
  const test = byId("operator").value;
  const range = test === CAP ? "Such as 2" : `${min} to ${max}`;
  byId("value").placeholder = test in OPERATORS ? `Such as ${values[0]}` : range;
  byId("values").replaceChildren(...(test in OPERATORS ? values : []).map((value) => option(value)));
}

function addCondition(event) {
  event.preventDefault();
  const [relation, test, value] = ["relation", "operator", "value"].map((id) => byId(id).value);
  const [key, sign] = test === CAP ? ["max_per", "="] : ["where", test];
  byId("value").value = "";
  go(changed((next) => addOnce(next, key, relation + sign + value)));
}

async function describeRun() {
  const run = await ask("health");
  const saved = run.saved_at && `saved ${new Date(run.saved_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  const size = `${run.users.toLocaleString()} users, ${run.items.toLocaleString()} items`;
  byId("about").textContent = [run.run, run.backbone, size, saved].filter(Boolean).join(" · ");
  byId("user").placeholder = `An id, such as ${run.example_user}`;
  const notices = [run.swap_error && `A newer run was refused. ${run.swap_error}`, run.notice].filter(Boolean);
  Object.assign(byId("notice"), { textContent: notices.join(" "), hidden: !notices.length });

  ({ attributes } = await ask("attributes"));
  byId("relation").replaceChildren(...attributes.map(({ relation }) => option(relation)));
  byId("condition").hidden = !attributes.length;
  if (attributes.length) offerTests();
}

function start() {
  render();
  describeRun().catch(() => {}); // the results say what is wrong
}

// What was clicked has gone by a double click's second click, which would hit its neighbour.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("a, button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
searchBox(byId("user-search"), "user", async (search) => {
  const { users } = await ask("users", { search });
  return users.map(({ user }) => [user, () => chooseUser(user)]);
});
searchBox(byId("item-search"), "item", async (search) => {
  const { items } = await ask("items", { search });
  return items.map((row) => [nameOf(row), () => pick(row)]);
});
for (const [key, usual] of Object.entries(DEFAULTS)) {
  byId(key).onchange = ({ target }) => {
    if (!target.reportValidity()) return;
    go(changed((next) => (target.value === usual ? next.delete(key) : next.set(key, target.value))), false);
  };
}
byId("relation").onchange = offerTests;
byId("operator").onchange = offerValues;
byId("condition").onsubmit = addCondition;
addEventListener("popstate", render);
start();
