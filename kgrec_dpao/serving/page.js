// Every name reaches the page through textContent, so markup in it stays text.
const byId = (id) => document.getElementById(id);
const picked = new Map();
const latest = {};

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

async function ask(path, query, body) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, post);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Fills a part of the page, unless a later request for that part has been made meanwhile.
async function fill(part, request, toElements) {
  latest[part] = request;
  const answer = await request.catch((error) => ({ warnings: [error.message], failed: true }));
  if (latest[part] !== request) return;
  if (answer.warnings) byId("message").textContent = answer.warnings.join(" ");
  byId(part).replaceChildren(...(answer.failed ? [] : toElements(answer)));
}

async function reasons(row, history) {
  const { user, item } = row;
  const request = history ? ask("explain", {}, { history, item }) : ask("explain", { user, item });
  const answer = await request.catch((error) => ({ paths: [], summary: error.message }));
  const paths = element("ul");
  paths.append(...answer.paths.map(({ text, weight }) => element("li", weight < 0 ? `Against: ${text}` : text)));
  const depths = answer.depths ? ` Depths: user ${answer.depths.user}, item ${answer.depths.item}.` : "";
  return [paths, element("p", answer.summary + depths, { className: "quiet" })];
}

function showList(request, history) {
  fill("list", request, (answer) =>
    answer.recommendations.map((row) => {
      const [entry, details] = [element("li"), element("details")];
      const title = element("summary", row.label || row.item);
      title.append(element("span", " · why?", { className: "quiet" }));
      details.append(title);
      details.addEventListener("toggle", async () => details.append(...(await reasons(row, history))), { once: true });
      entry.append(details);
      return entry;
    }),
  );
}

function toggle(item, label) {
  if (!picked.delete(item)) picked.set(item, label);
  const chips = [...picked].map(([id, name]) => element("button", `${name} ×`, { onclick: () => toggle(id) }));
  byId("picked").replaceChildren(...chips);
  const history = [...picked.keys()];
  showList(ask("recommend", {}, { history }), history);
}

byId("user-form").onsubmit = (event) => {
  event.preventDefault();
  showList(ask("recommend", { user: byId("user").value }));
};
byId("item-form").onsubmit = (event) => event.preventDefault();
byId("search").oninput = () =>
  fill("found", ask("items", { search: byId("search").value }), (answer) =>
    answer.items.map(({ item, label }) => element("button", label, { onclick: () => toggle(item, label) })),
  );
ask("health").then((run) => {
  byId("about").textContent = `${run.backbone}, for ${run.users.toLocaleString()} users and ${run.items.toLocaleString()} items`;
  byId("user").placeholder = `Such as ${run.example_user}`;
});
