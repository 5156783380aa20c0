// The console. Its whole state is in the URL's query, so reloading, going back and sharing all work.
// Every name reaches the page as a text node, so markup in it stays text.
const RULES = { never: "ban", where: "where", boost: "boost", pin: "pin", reserve: "reserve" }; // with a file's keys
const CONTROLS = [...Object.keys(RULES), "max_per", "include_seen", "diversity", "k", "offset"];
const USER_VIEWS = { "for-you": "For you", "buy-again": "Buy again", "new-for-you": "New for you", cart: "Cart" };
const ITEM_VIEWS = { similar: "Similar", together: "Bought together", audience: "Audience" };
const DEFAULTS = { k: "10", diversity: "0", include_seen: "" };
const HISTORY_LENGTH = 15;
const TYPING_PAUSE_MS = 120;
const TIMEOUT_MS = 15_000;
const OPERATORS = { "=": "is", "!=": "is not" };
const COMPARISONS = { "<": "is below", "<=": "is at most", ">": "is above", ">=": "is at least" };
const CAP = "cap";
const PROMOTIONS = {
  boost: { text: "is … : boost it", mark: ":", amount: { ariaLabel: "Factor", value: 2, min: 0.01, step: "any" } },
  reserve: { text: "is … : keep a rank", mark: "@", amount: { ariaLabel: "Rank", value: 3, min: 1, step: 1 } },
};
// The second stage's signals and the graph's own relations, in a merchandiser's words.
const WORDS = {
  blend: "the overall match",
  closed_form: "what goes with their items",
  random_walks: "what similar users chose",
  graph: "links in the catalogue",
  trending: "what is popular lately",
  trend: "the item's recent growth",
  buy_again: "what they choose again",
  activity: "how active they are",
  transitions: "what usually comes next",
  attributes: "attributes shared with their items",
  text: "a similar description",
  own_events: "their past with this item",
  similar_text: "a similar description",
  similar_vector: "similar content",
};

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
    const headers = sessionStorage.apiKey ? { Authorization: `Bearer ${sessionStorage.apiKey}` } : {};
    response = await fetch(`${path}?${new URLSearchParams(query)}`, { signal, headers });
  } catch {
    const message = "The server does not answer. Check that it is running, then try again.";
    throw Object.assign(new Error(message), { mayPass: true });
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  if (response.status === 401) {
    byId("key-form").hidden = false;
    throw new Error(sessionStorage.apiKey ? "The server does not take that key." : "Enter the server's key above.");
  }
  const message = answer?.error ?? `The server could not answer (status ${response.status}).`;
  throw Object.assign(new Error(message), { mayPass: !answer || response.status === 503 });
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
  next.delete("offset");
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
const userLink = ({ user }) => link(user, (next) => setUser(next, user), "name");
const viewAmong = (views) => Object.keys(views).find((view) => view === state().get("view")) ?? Object.keys(views)[0];

function setUser(next, user) {
  next.set("user", user);
  for (const key of ["item", "history"]) next.delete(key);
}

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

function rankedRow(row, actions) {
  const rank = element("span", { className: "rank quiet" }, row.rank);
  const score = element("span", { className: "aside quiet", title: "Score" }, Number.isInteger(row.score) ? row.score.toLocaleString() : row.score.toFixed(3));
  const name = row.item === undefined ? userLink(row) : itemLink(row);
  const mark = row.promoted ? [element("span", { className: "promoted" }, "Promoted")] : [];
  const reason = row.reason && !row.promoted ? [element("span", { className: "facts quiet" }, row.reason)] : [];
  return element("li", {}, rank, name, ...mark, score, element("span", { className: "actions" }, ...actions), ...reason);
}

function pages(count) {
  const [offset, k] = [Number(state().get("offset")), Number(state().get("k") ?? DEFAULTS.k)];
  const to = (text, start) => link(text, (next) => start > 0 && next.set("offset", start));
  const links = [offset > 0 && to("← Previous", offset - k), count === k && to("Next →", offset + k)].filter(Boolean);
  return links.length ? [element("li", { className: "pages" }, ...links)] : [];
}

function ranked(rows, warnings, actions) {
  const notes = warnings.map((warning) => line("notice", warning));
  if (!rows.length && !notes.length) notes.push(line("quiet", "Nothing is left to list."));
  return { notes, rows: [...rows.map((row) => rankedRow(row, actions(row))), ...pages(rows.length)] };
}

const addButton = (row) => button("Add", () => pick(row), { title: "Add it to the visit or the cart" });

function ruleButtons({ item }) {
  const set = (key, value) => () => go(changed((next) => addOnce(next, key, value)), false);
  const rank = state().getAll("pin").length + 1;
  return [
    button("Pin", set("pin", `${item}@${rank}`), { title: `Try it at rank ${rank}` }),
    button("Ban", set("never", item), { title: "Try the list without it" }),
  ];
}

// A placement that leaves out or keeps the user's own items overrules the choice on seen items.
async function recommendations(view) {
  const isOwn = view === "for-you" || view === "cart";
  const query = only("user", "history", ...CONTROLS)
    .filter(([key]) => isOwn || key !== "include_seen")
    .map(([key, value]) => [key === "history" && view === "cart" ? "cart" : key, value]);
  if (view === "cart" && !state().has("history")) return { notes: [line("quiet", "The cart is empty. Add items above.")], rows: [] };
  if (!isOwn) query.push(["placement", view]);
  const saysWhy = view === "cart" || view === "buy-again";
  const { recommendations: rows, warnings } = await ask("recommend", saysWhy ? [...query, ["reasons", true]] : query);
  if (!saysWhy && rows[0]?.source === "popular" && !warnings.length) {
    const popular = link("the popular items", (next) => next.delete("user"));
    return { notes: [element("p", { className: "error" }, "Unknown user. The server would answer with ", popular, ".")], rows: [] };
  }
  return ranked(rows, warnings, (row) => [...(saysWhy ? [] : [whyButton(row)]), ...ruleButtons(row)]);
}

const itemHeading = (view, name) => `${{ similar: "Similar to", together: "Bought with", audience: "Customers for" }[view]} ${name}`;

async function itemList(view, item) {
  const isOfUsers = view === "audience";
  const seen = only("include_seen").map(([, value]) => ["include_buyers", value]);
  const query = isOfUsers ? [...only("item", "k", "offset"), ...seen] : only("item", "user", ...CONTROLS);
  const [answer, name] = await Promise.all([ask(view, [...query, ["reasons", true]]), lookUpName(item)]);
  const shown = ranked(answer[isOfUsers ? "users" : view], answer.warnings, (row) => (isOfUsers ? [] : [addButton(row), ...ruleButtons(row)]));
  const hasItemControls = only(...Object.keys(RULES), "max_per", "diversity").length > 0;
  if (isOfUsers && hasItemControls) shown.notes.push(line("notice", "The filters and rules above choose items, so they leave this list of users as it is."));
  const back = link("← Back to the list", (next) => next.delete("item"));
  shown.notes.unshift(element("p", { className: "quiet" }, back));
  return { ...shown, heading: itemHeading(view, name) };
}

async function popularItems() {
  const answer = await ask("popular", only(...CONTROLS));
  const shown = ranked(answer.popular, answer.warnings, (row) => [addButton(row), ...ruleButtons(row)]);
  shown.notes.unshift(line("quiet", "Find a user, or add items for a new one. A title leads to similar items."));
  return shown;
}

function eventRow(row) {
  const amount = row.value ?? 1;
  const facts = [
    row.role === "negative" ? `dislike (${row.event})` : row.event !== "interaction" && row.event,
    row.count > 1 && `${row.count} times`,
    amount !== 1 && amount !== row.count && `amount ${amount.toLocaleString()}`,
    row.time?.slice(0, 10),
  ];
  const className = `facts ${row.role === "negative" ? "error" : "quiet"}`;
  return element("li", {}, itemLink(row), element("span", { className }, facts.filter(Boolean).join(" · ")));
}

// Each page is longer than all before it, and ends with a button for the next.
async function pastEvents(user, offset = 0) {
  const k = Math.min(HISTORY_LENGTH + 3 * offset, 1000);
  const { history: events, total } = await ask("history", { user, k, offset });
  const [rows, end] = [events.map(eventRow), offset + events.length];
  const last = element("li", {}, button(`Show more (${(total - end).toLocaleString()} left)`, more));
  async function more() {
    const next = await pastEvents(user, end).catch((error) => ({ rows: [line("error", error.message), last] }));
    last.replaceWith(...next.rows);
    next.rows[0]?.querySelector("a")?.focus({ preventScroll: true });
  }
  const count = total ? `${total.toLocaleString()} in all, the latest first.` : "The run holds no event of this user.";
  return { notes: [line("quiet", count)], rows: end < total ? [...rows, last] : rows };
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
    why.closest("li").append(reason);
    const failed = (error) => [line("error", error.message)];
    reason.replaceChildren(...(await ask("explain", query).then(explanation, failed)));
  }
  return why;
}

const inWords = (name) => WORDS[name] ?? name.replaceAll("_", " ");

function tastes(intents) {
  const shares = new Map();
  for (const { share, relations } of intents) {
    for (const { name, weight } of relations) shares.set(name, (shares.get(name) ?? 0) + share * weight);
  }
  if (shares.size < 2) return []; // with one kind of link, everyone goes by it
  return [...shares].sort((a, b) => b[1] - a[1]).slice(0, 3).map(([name]) => inWords(name));
}

function explanation({ sentence, reasons, paths, signals = [], depths, intents = [] }) {
  const others = reasons.filter(({ text }) => !sentence.includes(text)).map(({ text }) => line("quiet", text));
  const links = paths.map(({ text, weight }) => element("li", {}, text + (weight < 0 ? " (counts against it)" : "")));
  const moving = (sign) => signals.filter(({ weight }) => sign * weight > 0).map(({ signal }) => inWords(signal));
  const listed = (lead, words) => words.length && `${lead}: ${words.slice(0, 3).join(", ")}.`;
  const steps = (count) => `${count} link${count === 1 ? "" : "s"}`;
  const facts = [
    listed("What moves it up most", moving(1)),
    listed("What moves it down most", moving(-1)),
    listed("What this user goes by most", tastes(intents)),
    depths && `The model looks up to ${steps(depths.user)} away from the user, and ${steps(depths.item)} from the item.`,
  ].filter(Boolean);
  const lead = links.length ? "How the user is linked to it, the strongest link first:" : "No short chain links the user to it.";
  const details = [line("", lead), element("ul", {}, ...links), ...facts.map((fact) => line("", fact))];
  return [line("sentence", sentence), ...others, element("details", {}, element("summary", {}, "Details"), ...details)];
}

// The controls

function chip(text, key, value) {
  const remove = () => go(changed((next) => next.delete(key, value)), false);
  return button(`${text} ×`, remove, { ariaLabel: `Remove ${text}`, className: key });
}

function itemChip(words, item, key, value) {
  const shown = chip(words(labels.get(item) ?? item), key, value);
  if (!labels.has(item)) lookUpName(item).then((name) => shown.replaceWith(chip(words(name), key, value)));
  return shown;
}

function renderChips(now) {
  const users = now.getAll("user").map((user) => chip(`User ${user}`, "user", user));
  const picks = now.getAll("history").map((item) => itemChip((name) => name, item, "history", item));
  const conditions = now.getAll("where").map((text) => chip(text, "where", text));
  const caps = now.getAll("max_per").map((text) => chip(text.replace(/(.*)=(.*)/s, "at most $2 per $1"), "max_per", text));
  const options = only("diversity", "include_seen").map(([key, value]) => {
    const seen = `seen items ${value === "true" ? "included" : "left out"}`;
    return chip(key === "diversity" ? `diversity ${value}` : seen, key, value);
  });
  const bans = now.getAll("never").map((item) => itemChip((name) => `ban ${name}`, item, "never", item));
  const pins = now.getAll("pin").map((text) => {
    const [, item = text, rank] = text.match(/(.*)@(.*)/s) ?? [];
    return itemChip((name) => `pin ${name} at ${rank}`, item, "pin", text);
  });
  const moves = only(...Object.keys(PROMOTIONS)).map(([key, text]) => chip(`${key} ${text}`, key, text));
  byId("chips").replaceChildren(...users, ...picks, ...conditions, ...caps, ...options, ...bans, ...pins, ...moves);

  // A JSON array of strings is also TOML.
  const lines = Object.entries(RULES).filter(([key]) => now.has(key)).map(([key, name]) => `${name} = ${JSON.stringify(now.getAll(key))}`);
  byId("rules").hidden = !lines.length;
  byId("rules-text").textContent = ["[[rule]]", ...lines].join("\n");
}

function renderViews(views) {
  const links = Object.entries(views).map(([view, text]) => {
    const tab = link(text, (next) => next.set("view", view));
    return Object.assign(tab, { ariaCurrent: view === viewAmong(views) ? "page" : null });
  });
  byId("views").replaceChildren(...links);
}

function render() {
  const now = state();
  const [user, item, hasPicks] = [now.get("user"), now.get("item"), now.has("history")];
  const [results, beside] = [byId("results"), byId("beside")];
  const views = item ? ITEM_VIEWS : user ? USER_VIEWS : hasPicks ? { "for-you": "For you", cart: "Cart" } : {};
  const view = viewAmong(views);
  const place = view === "cart" ? "the cart" : "their current visit";
  byId("item-label").textContent = user || view === "cart" ? `Add items to ${place}` : "Or add items for a new user";
  renderViews(views);
  for (const [key, usual] of Object.entries(DEFAULTS)) byId(key).value = now.get(key) ?? usual;
  renderChips(now);

  Object.assign(beside, { hidden: true, turn: null });
  if (item) {
    fill(results, itemHeading(view, labels.get(item) ?? item), () => itemList(view, item));
    fill(beside, labels.get(item) ?? item, () => itemAttributes(item));
  } else if (user || hasPicks) {
    const whom = user ? `${user}${hasPicks ? ", with this visit" : ""}` : "a new user";
    const title = view === "for-you" ? `Recommendations for ${whom}` : `${USER_VIEWS[view]}: ${whom}`;
    fill(results, view === "cart" ? `To complete the cart of ${user ?? "a guest"}` : title, () => recommendations(view));
    if (user) fill(beside, `History of ${user}`, () => pastEvents(user));
  } else {
    fill(results, "Popular items", popularItems);
  }
}

function pick(row) {
  nameOf(row);
  go(changed((next) => (addOnce(next, "history", row.item), next.delete("item"))));
}

function chooseUser(user) {
  go(changed((next) => setUser(next, user)));
}

// `find` gives each match's name and action, and whether the text names it exactly. Enter takes a
// match only if no other is exact too. A box with `open` acts on the text at once, and waits for nothing.
function searchBox(form, what, find, open) {
  const [, input, matches] = form.children;
  let latest, timer;

  function close() {
    clearTimeout(timer);
    [latest, matches.hidden] = [null, true];
  }
  function take(action) {
    input.value = "";
    close();
    if (matchMedia("(pointer: coarse)").matches) input.blur(); // which puts a phone's keyboard away
    else input.focus({ preventScroll: true });
    action?.();
  }
  async function search(isEntered) {
    clearTimeout(timer);
    const text = input.value.trim();
    if (isEntered && text) open?.(text);
    const request = (latest = find(text));
    const found = await request.catch((error) => error);
    if (latest !== request) return;
    const exact = found instanceof Error ? [] : found.filter((match) => match.exact);
    if (isEntered && text && exact.length === 1) return take(open ? null : exact[0].action);
    if (isEntered && text && open && !found.length) return close(); // the results say what is wrong
    if (found instanceof Error) matches.replaceChildren(line("error", found.message));
    else if (!found.length) matches.replaceChildren(line("quiet", `No ${what} matches “${text}”.`));
    else matches.replaceChildren(...found.map(({ name, action }) => button(name, () => take(action))));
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

async function findUsers(search) {
  const { users } = await ask("users", { search });
  return users.map(({ user }) => ({ name: user, exact: user === search, action: () => chooseUser(user) }));
}

async function findItems(search) {
  const { items } = await ask("items", { search });
  const name = (row) => nameOf(row) + (row.label === row.item ? "" : ` · id ${row.item}`);
  return items.map((row) => ({ name: name(row), exact: row.exact, action: () => pick(row) }));
}

const option = (value, text = value) => element("option", { value }, text);

function offerTests() {
  const { numeric } = attributes[byId("relation").selectedIndex];
  const tests = { ...(numeric ? COMPARISONS : {}), ...OPERATORS, [CAP]: "at most … per value" };
  for (const [key, { text }] of Object.entries(PROMOTIONS)) tests[key] = text;
  byId("operator").replaceChildren(...Object.entries(tests).map(([sign, text]) => option(sign, text)));
  byId("value").value = "";
  offerValues();
}

function offerValues() {
  const { values, min, max } = attributes[byId("relation").selectedIndex];
  const test = byId("operator").value;
  const range = test === CAP ? "Such as 2" : `${min} to ${max}`;
  const takesValue = test in OPERATORS || test in PROMOTIONS;
  Object.assign(byId("amount"), PROMOTIONS[test]?.amount, { hidden: !(test in PROMOTIONS), disabled: !(test in PROMOTIONS) });
  byId("value").placeholder = takesValue ? `Such as ${values[0]}` : range;
  byId("values").replaceChildren(...(takesValue ? values : []).map((value) => option(value)));
}

function addCondition(event) {
  event.preventDefault();
  const [relation, test, value] = ["relation", "operator", "value"].map((id) => byId(id).value);
  const [key, sign] = test === CAP ? ["max_per", "="] : test in PROMOTIONS ? [test, "="] : ["where", test];
  const amount = test in PROMOTIONS ? PROMOTIONS[test].mark + byId("amount").value : "";
  byId("value").value = "";
  go(changed((next) => addOnce(next, key, relation + sign + value + amount)));
}

const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function standingRule({ name, start, end, in_force, placements, actions }) {
  const listed = (value) => (typeof value !== "object" ? [value] : Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(" ")));
  const some = (values) => values.slice(0, 20).join(", ") + (values.length > 20 ? `, and ${values.length - 20} more` : "");
  const does = Object.entries(actions).map(([action, value]) => `${inWords(action)} ${some(listed(value))}`);
  const when = [in_force ? "In force" : "Not in force", start && `from ${moment(start)}`, end && `until ${moment(end)}`];
  const text = `${name}: ${does.join("; ")}. ${when.filter(Boolean).join(" ")}, for ${placements.join(", ")}.`;
  return element("li", { className: in_force ? "holds" : "" }, text);
}

async function describeRules() {
  const { rules } = await ask("rules");
  const [summary, list] = byId("standing").children;
  summary.textContent = `The server's standing rules: ${rules.filter((rule) => rule.in_force).length} of ${rules.length} in force`;
  list.replaceChildren(...rules.map(standingRule));
  byId("standing").hidden = !rules.length;
}

async function describeRun() {
  const run = await ask("health");
  if (!run.backbone) return; // without the key, it says no more than "ok"
  const saved = run.saved_at && `saved ${moment(run.saved_at)}`;
  const size = `${run.users.toLocaleString()} users, ${run.items.toLocaleString()} items`;
  byId("about").textContent = [run.run, run.backbone, size, saved].filter(Boolean).join(" · ");
  const refusals = [run.swap_error && `A newer run was refused. ${run.swap_error}`, run.rules_error && `The earlier rules still hold. ${run.rules_error}`];
  Object.assign(byId("notice"), { textContent: refusals.filter(Boolean).join(" "), hidden: !refusals.some(Boolean) });

  ({ attributes } = await ask("attributes"));
  byId("relation").replaceChildren(...attributes.map(({ relation }) => option(relation)));
  byId("condition").hidden = !attributes.length;
  if (attributes.length) offerTests();
}

function start() {
  render();
  Promise.allSettled([describeRun(), describeRules()]); // the results say what is wrong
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
searchBox(byId("user-search"), "user", findUsers, chooseUser);
searchBox(byId("item-search"), "item", findItems);
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.apiKey = byId("key").value.trim();
  event.target.reset();
  event.target.hidden = true;
  start();
};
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
