// Building elements, and putting numbers into words. The page's scripts are
// served as one module: this file, chart.js, overview.js, details.js, job.js, main.js.

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

// Addresses are relative to the page's, so that they hold behind a path prefix.
const PAGE = location.origin + location.pathname.replace(/\/+$/, "");
const JOB = PAGE.match(/\/-\/jobs\/([^/]+)$/)?.[1];
const ROOT = PAGE.replace(/\/-\/jobs\/[^/]+$/, "");

// The address holds all that the reader has chosen, so that Back, reload and a shared link show the same.
/** @type {(name: string) => string} */
const param = (name) => new URLSearchParams(location.search).get(name)?.trim() ?? "";

/** @type {(id: string) => string} */
const jobURL = (id) => `${ROOT}/-/jobs/${encodeURIComponent(id)}/`;
/** @type {(name: string) => string} */
const repoURL = (name) => `${ROOT}/?repo=${encodeURIComponent(name).replaceAll("%2F", "/")}`;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {<T extends Element>(node: T, attributes: Record<string, string | number>) => T} */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  return node;
}

// A string among the children becomes a text node, never markup.
/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// setText and setChildren leave alone what has not changed, so that a refresh
// takes away neither the reader's selection nor a screen reader's place.
/** @type {(id: string, text: string) => void} */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** @type {(id: string, nodes: Element[]) => void} */
function setChildren(id, nodes) {
  const parent = byId(id);
  const restoreFocus = noteFocus(parent);
  nodes.forEach((node, i) => {
    const old = parent.children[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild?.remove();
  restoreFocus();
}

// noteFocus returns a function that gives the keyboard's focus back after parent's children
// have been replaced: to the same link or button wherever it now is, or else to the one in its place.
/** @type {(parent: HTMLElement) => () => void} */
function noteFocus(parent) {
  const controls = () => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button")]);
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  const place = controls().indexOf(focused);
  return () => {
    if (place < 0 || focused.isConnected) return;
    const now = controls();
    const same = now.filter((control) => control.isEqualNode(focused));
    const target = same.find((control) => control === now[place]) ?? same[0] ?? now[place] ?? now.at(-1);
    target?.focus({ preventScroll: true });
  };
}

// showRows lists the first items, and returns a note on the rest.
/** @type {<T>(id: string, items: T[], listed: number, row: (item: T) => Element) => string} */
function showRows(id, items, listed, row) {
  setChildren(id, items.slice(0, listed).map(row));
  return items.length > listed ? `And ${number(items.length - listed)} more.` : "";
}

/** @type {(title: string, subtitle: string) => void} */
function setTitle(title, subtitle) {
  setText("title", spelled(title));
  setText("subtitle", spelled(subtitle));
  document.title = `${spelled(title)} · hfcache`;
}

// spelled spells out invisible characters, which could make one name look like another.
/** @type {(text: string) => string} */
const spelled = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
/** @type {(text: string) => HTMLElement} */
const nameOf = (text) => element("div", "name", spelled(text));
/** @type {(href: string, text: string) => HTMLElement} */
const link = (href, text) => withAttributes(element("a", "", spelled(text)), { href });
/** @type {(tone: string, text: string) => HTMLElement} */
const tag = (tone, text) => element("span", `tag ${tone}`, text);
/** @type {(...texts: (string | false)[]) => string} */
const sentences = (...texts) => texts.filter(Boolean).join(" ");

/** @type {(kind: string, share: number) => HTMLElement} */
function bar(kind, share) {
  const node = element("div", `bar ${kind}`);
  node.style.setProperty("--share", `${(100 * Math.min(1, share || 0)).toFixed(1)}%`);
  return node;
}

/** @type {(bytes: number) => string} */
function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1023.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${Number(bytes.toFixed(bytes < 100 ? 1 : 0))} ${units[unit]}`;
}

// percent says 0% and 100% only when that is exact.
/** @type {(share: number | null) => string} */
function percent(share) {
  if (share === null) return "–";
  const rounded = Math.round(share * 100);
  return `${share > 0 && share < 1 ? Math.min(99, Math.max(1, rounded)) : rounded}%`;
}

/** @type {(traffic: Traffic) => number | null} */
const hitRate = ({ hits, misses }) => (hits + misses > 0 ? hits / (hits + misses) : null);
/** @type {(n: number) => string} */
const number = (n) => n.toLocaleString("en-US");
/** @type {(n: number, one: string, many?: string) => string} */
const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
/** @type {(time: number) => string} */
const clock = (time) => new Date(time).toTimeString().slice(0, 5);

/** @type {(ms: number) => string} */
function duration(ms) {
  if (ms < MINUTE) return `${Math.max(0, Math.round(ms / 1000))} s`;
  if (ms < 2 * HOUR) return `${Math.floor(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.floor(ms / HOUR)} h` : `${Math.floor(ms / DAY)} days`;
}

/** @type {(s: number) => string} */
const seconds = (s) => (s < 10 ? `${Number(s.toFixed(1))} s` : duration(1000 * s));

/** @type {(time: string, now: number) => string} */
function ago(time, now) {
  const ms = now - Date.parse(time);
  return ms < MINUTE ? "just now" : `${duration(ms)} ago`;
}
