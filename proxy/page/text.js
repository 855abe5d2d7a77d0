// Building elements, and putting numbers into words. The page's scripts are
// served as one module: this file, chart.js, main.js.

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const byId = (id) => document.getElementById(id);

function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// A string among the children becomes a text node, never markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// setText and setChildren leave alone what has not changed, so that a refresh
// takes away neither the reader's selection nor a screen reader's place.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function setChildren(id, nodes) {
  const parent = byId(id);
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

// nameOf spells out invisible characters, which could make one name look like another.
function nameOf(text) {
  const spelled = (c) => `\\u{${c.codePointAt(0).toString(16)}}`;
  return element("div", "name", text.replace(/[\p{Cc}\p{Cf}]/gu, spelled));
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1023.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${Number(bytes.toFixed(bytes < 100 ? 1 : 0))} ${units[unit]}`;
}

// percent says 0% and 100% only when that is exact.
function percent(share) {
  if (share === null) return "–";
  const rounded = Math.round(share * 100);
  return `${share > 0 && share < 1 ? Math.min(99, Math.max(1, rounded)) : rounded}%`;
}

const hitRate = ({ hits, misses }) => (hits + misses > 0 ? hits / (hits + misses) : null);
const number = (n) => n.toLocaleString("en-US");
const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
const clock = (time) => new Date(time).toTimeString().slice(0, 5);

function duration(ms) {
  if (ms < MINUTE) return `${Math.max(0, Math.round(ms / 1000))} s`;
  if (ms < 2 * HOUR) return `${Math.floor(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.floor(ms / HOUR)} h` : `${Math.floor(ms / DAY)} days`;
}

function ago(time, now) {
  const ms = now - Date.parse(time);
  return ms < MINUTE ? "just now" : `${duration(ms)} ago`;
}
