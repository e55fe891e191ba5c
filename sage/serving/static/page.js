// Everything from the model reaches the page through textContent, so titles are never read as markup.
const $ = (id) => document.getElementById(id);
const state = { mode: "similar", item: null, history: [], user: "", where: "", asked: [], results: [] };
const turns = {};
let page, dots = [], view = { x: 0, y: 0, size: 1000 };

function make(tag, className, text, ...children) {
  const element = Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
  element.append(...children);
  return element;
}

function button(className, text, label, onclick, ...children) {
  return Object.assign(make("button", className, text, ...children), { title: label, onclick });
}

// Integer ids can be too large for a JavaScript number, so those keep their digits.
const exactly = (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? context.source : value);

async function ask(path, query = [], body) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}`, "Content-Type": "application/json" };
  const request = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, request);
  const answer = JSON.parse(await response.text(), exactly);
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

// Of overlapping requests for one panel, only the last is shown.
async function fill(panel, load, show) {
  const turn = (turns[panel] = (turns[panel] ?? 0) + 1);
  const [answer, problem] = await load().then((it) => [it, ""], (error) => [null, error.message]);
  if (turn !== turns[panel]) return;
  $(`${panel}-problem`).textContent = problem;
  show(answer);
}

const titleOf = (item) => String((page.title && item[page.title]) || item.id);

function row(item, reasons) {
  const others = page.columns.filter((name) => name !== page.title && item[name] != null);
  const details = others.map((name) => [item[name]].flat().map((it) => (typeof it === "object" ? JSON.stringify(it) : it)).join(", "));
  const lines = [make("span", "title", titleOf(item)), make("small", "", details.join(" · ").slice(0, 160))];
  if (reasons?.length) lines.push(make("small", "reasons", `Because of ${reasons.map(titleOf).join("; ")}`));
  const line = make("li", "", "", button("name", "", "Show its neighbours", () => change({ mode: "similar", item }), ...lines));
  if (item.rank) line.append(make("span", "score", item.score.toFixed(3)));
  const history = () => [...state.history.filter((it) => it.id !== item.id), item];
  if (page.user_type) line.append(button("add", "+", "Add to the history", () => change({ mode: "history", history: history() })));
  return line;
}

function search() {
  const show = (items) => $("found").replaceChildren(...(items?.length === 0 ? [make("li", "soft", "Nothing matches.")] : (items ?? []).map((it) => row(it))));
  return fill("found", () => ask("search", { q: $("search").value }), show);
}

async function answer() {
  const { mode, item, history, user, where } = state;
  const options = { k: 15, ...(where && { where }) };
  if (mode === "similar") return { asked: item ? [item] : [], results: item ? await ask("similar", [], { id: [item.id], ...options }) : [] };
  if (mode === "history" ? !history.length : !user) return { asked: [], results: [] };
  const asked = mode === "user" ? await ask("history", { for: user }) : history;
  const who = mode === "user" ? { for: [user] } : { history: history.map((it) => it.id) };
  const results = await ask("recommend", [], { ...who, ...options, reasons: true, exclude_seen: !$("seen").checked });
  const named = [...new Set(results.flatMap((it) => it.reasons))];
  const items = named.length ? await ask("items", named.map((id) => ["id", id])) : [];
  return { asked, results, reasons: new Map(items.map((it) => [it.id, it])) };
}

function heading({ mode, item, history, user }) {
  if (mode === "similar") return item ? `Near ${titleOf(item)}` : "Click an item to see its neighbours.";
  if (mode === "user") return user ? `For ${page.user_type} ${user}, whose latest items are` : `Enter the id of a ${page.user_type}.`;
  return history.length ? "For someone new who has" : "Press + beside items to build a history.";
}

function change(changes) {
  const { mode } = Object.assign(state, changes);
  for (const tab of $("modes").children) tab.ariaPressed = tab.dataset.mode === mode;
  $("who").hidden = mode !== "user";
  $("seen-option").hidden = mode === "similar";
  $("question").textContent = heading(state);
  const drop = (item) => change({ history: state.history.filter((it) => it.id !== item.id) });
  const chip = (item) => mode === "history"
    ? button("", `${titleOf(item)} ×`, "Take out of the history", () => drop(item))
    : button("", titleOf(item), "Show its neighbours", () => change({ mode: "similar", item }));
  return fill("results", answer, (found) => {
    const { asked, results, reasons } = found ?? { asked: mode === "history" ? state.history : [], results: [] };
    Object.assign(state, { asked, results });
    $("history").replaceChildren(...(mode === "similar" ? [] : asked).map((it) => make("li", "", "", chip(it))));
    $("results").replaceChildren(...results.map((it) => row(it, reasons && it.reasons.map((id) => reasons.get(id) ?? { id }))));
    if (found && asked.length && !results.length) $("results").append(make("li", "soft", "No item qualifies."));
    paint();
  });
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function drawMap(points) {
  const scaled = (axis) => {
    const values = points.map((it) => it[axis]), least = Math.min(...values), span = Math.max(...values) - least || 1;
    return values.map((it) => 50 + (900 * (it - least)) / span);
  };
  const [xs, ys] = [scaled("x"), scaled("y")];
  dots = points.map(({ item }, n) => ({ item, x: xs[n], y: ys[n], circle: shape("circle", { cx: xs[n], cy: ys[n] }) }));
  for (const { item, circle } of dots) {
    circle.onclick = () => change({ mode: "similar", item });
    circle.onpointerenter = () => Object.assign($("tip"), { hidden: false, textContent: titleOf(item) });
    circle.onpointerleave = () => ($("tip").hidden = true);
  }
  $("map-note").textContent = `The ${dots.length.toLocaleString()} most connected items; near ones have similar vectors. ` +
    "Orange is what you asked about, and green its results. Scroll to zoom, and drag to move.";
  paint();
}

function paint() {
  const [asked, results] = [state.asked, state.results].map((items) => new Set(items.map((it) => it.id)));
  const rank = ({ item }) => (asked.has(item.id) ? 2 : results.has(item.id) ? 1 : 0), zoom = view.size / 1000;
  const ordered = dots.toSorted((a, b) => rank(b) - rank(a)), labelled = [];
  for (const dot of ordered) {
    dot.circle.setAttribute("class", ["", "result", "asked"][rank(dot)]);
    const inside = Math.abs(dot.x - view.x - view.size / 2) < 0.38 * view.size && dot.y > view.y + 40 * zoom && dot.y < view.y + view.size;
    if (inside && labelled.every((it) => Math.abs(it.x - dot.x) > 290 * zoom || Math.abs(it.y - dot.y) > 70 * zoom)) labelled.push(dot);
  }
  const short = (text) => (text.length > 24 ? `${text.slice(0, 23)}…` : text);
  const labels = labelled.map(({ item, x, y }) => Object.assign(shape("text", { x, y: y - 15 * zoom }), { textContent: short(titleOf(item)) }));
  $("map").setAttribute("viewBox", `${view.x} ${view.y} ${view.size} ${view.size}`);
  $("map").style.setProperty("--zoom", zoom);
  $("map").replaceChildren(...ordered.reverse().map((it) => it.circle), ...labels);
}

function moveView(x, y, size) {
  view = { x: Math.max(0, Math.min(x, 1000 - size)), y: Math.max(0, Math.min(y, 1000 - size)), size };
  paint();
}

$("map").onwheel = (event) => {
  event.preventDefault();
  const box = $("map").getBoundingClientRect(), size = Math.max(40, Math.min(1000, view.size * 1.002 ** event.deltaY));
  const pull = (view.size - size) / box.width;
  moveView(view.x + (event.clientX - box.left) * pull, view.y + (event.clientY - box.top) * pull, size);
};
$("map").onpointermove = (event) => {
  const scale = view.size / $("map").clientWidth;
  if (event.buttons && view.size < 1000) moveView(view.x - event.movementX * scale, view.y - event.movementY * scale, view.size);
};

const onSubmit = (id, action) => ($(id).onsubmit = (event) => { event.preventDefault(); action(); });
onSubmit("sign-in", () => { sessionStorage.token = $("token").value; start(); });
onSubmit("who", () => change({ user: $("user").value.trim() }));
onSubmit("filter", () => change({ where: $("where").value.trim() }));
$("search").oninput = search;
$("seen").onchange = () => change({});
for (const tab of $("modes").children) tab.onclick = () => change({ mode: tab.dataset.mode });

async function start() {
  const info = await ask("info").catch((error) => error);
  $("sign-in").hidden = info.status !== 401;
  if (info instanceof Error) return void ($("about").textContent = info.status === 401 && !sessionStorage.token ? "" : info.message);
  page = info.page;
  const counts = Object.entries(info.nodes).map(([name, count]) => `${count.toLocaleString()} ${name}`);
  $("about").textContent = `Version ${info.version} · model ${info.model} · ${counts.join(", ")} nodes`;
  $("search").placeholder = page.title ? `Search by ${page.title} or id` : "Search by id";
  $("where").placeholder = `A SQL condition on ${["id", ...page.columns].join(", ")}`;
  $("user").placeholder = `An id, such as ${page.a_user}`;
  $("seen").checked = !page.exclude_seen;
  $("modes").hidden = !page.user_type;
  document.querySelector("main").hidden = false;
  await Promise.all([search(), change({})]);
  await fill("map", () => ask("map"), (points) => points && drawMap(points));
}
start();
