// Choosing the view by the URL, and polling its data.

const POLL_BUSY = 1500;
const POLL_IDLE = 4000;
const POLL_TIMEOUT = 10_000;
const TYPING_PAUSE = 200;

const VIEWS = { overview: showOverview, search: showSearch, job: showJob, repo: showRepo };

/** @type {() => keyof typeof VIEWS} */
function currentView() {
  if (param("q")) return "search";
  if (param("repo")) return "repo";
  return JOB ? "job" : "overview";
}

class StatusError extends Error {}

// ask fetches one of the cache's routes. Any failure but the expected one throws.
/** @type {(route: string, expected?: number) => Promise<Response>} */
async function ask(route, expected) {
  const response = await fetch(PAGE + route, { cache: "no-store", signal: AbortSignal.timeout(POLL_TIMEOUT) });
  if (!response.ok && response.status !== expected) throw new StatusError(`HTTP ${response.status}`);
  return response;
}

/** @type {(text: string) => string} */
function shellWord(text) {
  return /^[\w.:/%-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** @type {(status: Status, view: keyof typeof VIEWS) => Promise<void>} */
async function show(status, view) {
  // The times in the status are the server's, so its clock says how old they are.
  const now = Date.parse(status.now);
  setText("about", `${status.version} · up ${duration(now - Date.parse(status.started))}`);
  // The browser knows the way here even if an ingress does not tell the cache its prefix.
  setText("export", `export HF_ENDPOINT=${shellWord(status.public_url ? status.endpoint : PAGE)}`);
  setChildren("alerts", status.alerts.map(({ severe, title, text }) =>
    element("p", severe ? "alert" : "alert mild", element("b", "", `${title}. `), spelled(text))));
  if (view === "overview") document.title = "hfcache";
  await VIEWS[view](status, now);
  for (const node of document.querySelectorAll("[data-view]")) node.classList.toggle("elsewhere", !node.getAttribute("data-view")?.split(" ").includes(view));
  document.getElementsByTagName("main")[0].hidden = false;
}

/** @type {(trouble: string, alert?: Alert) => void} */
function showConnection(trouble, alert) {
  document.body.dataset.state = trouble ? "unreachable" : "live";
  let [label, tone] = alert ? [alert.title, alert.severe ? "bad" : "warn"] : ["Live", "good"];
  if (trouble) [label, tone] = ["Unreachable", "bad"];
  byId("connection").className = `pill ${tone}`;
  setText("connection", label);
  byId("trouble").hidden = !trouble;
  setText("trouble", trouble);
}

let timer = 0;
let polling = false;
let lastShown = 0;

/** @type {() => Promise<void>} */
async function poll() {
  clearTimeout(timer);
  if (document.hidden || polling) return;
  polling = true;
  let delay = POLL_IDLE;
  const [view, address, search] = [currentView(), location.href, param("q")];
  try {
    /** @type {Status} */
    const status = await (await ask(`/-/status${search ? `?q=${encodeURIComponent(search)}` : ""}`)).json();
    if (location.href === address) await show(status, view);
    showConnection("", status.alerts[0]);
    // The browser has tried this while the page was still empty.
    if (!lastShown && history.state) scrollTo(0, history.state.scrollY);
    lastShown = Date.now();
    if (status.downloads.length > 0) delay = POLL_BUSY;
  } catch (error) {
    const answered = error instanceof StatusError || error instanceof SyntaxError;
    const cause = answered ? `The cache's status cannot be read (${error instanceof StatusError ? error.message : "it is not JSON"}).` : "The cache does not answer.";
    showConnection(`${cause} ${lastShown ? `These figures are from ${clock(lastShown)}. ` : ""}This page keeps trying.`);
  }
  polling = false;
  timer = setTimeout(poll, location.href === address ? delay : 0);
}

// navigate changes parameters of the address, and shows that view. An empty value removes
// its parameter. With replace, the change is no step for Back.
/** @type {(changes: Record<string, string>, replace?: boolean) => void} */
function navigate(changes, replace) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  if (url.href === location.href) return;
  if (replace) history.replaceState(history.state, "", url);
  else history.pushState(null, "", url);
  clearTimeout(timer);
  timer = setTimeout(poll, TYPING_PAUSE);
}

// Browsers offer navigator.clipboard only on HTTPS and localhost, and a cache
// on a cluster's network is neither. Copying a selection works everywhere.
/** @type {() => Promise<boolean>} */
async function copyExport() {
  try {
    await navigator.clipboard.writeText(byId("export").textContent ?? "");
    return true;
  } catch {
    getSelection()?.selectAllChildren(byId("export"));
    return document.execCommand("copy");
  }
}

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

byId("home").setAttribute("href", `${ROOT}/`);
searchBox.value = param("q");
searchBox.addEventListener("input", () => {
  const q = searchBox.value.trim();
  // A search is one step for Back, however many keys it takes.
  navigate({ q }, q !== "" && param("q") !== "");
});
addEventListener("popstate", () => {
  searchBox.value = param("q");
  poll();
});
addEventListener("scrollend", () => history.replaceState({ scrollY }, ""));
byId("copy").addEventListener("click", async () => {
  setText("copy", (await copyExport()) ? "Copied" : "Selected");
  setTimeout(() => setText("copy", "Copy"), 2000);
});
document.addEventListener("visibilitychange", poll);
poll();
