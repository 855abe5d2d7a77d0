// Polling the status, and showing it.

// Relative to the page, so that it holds behind a path prefix and in a job scope.
const STATUS_URL = `${location.origin}${location.pathname.replace(/\/+$/, "")}/-/status`;
const SCOPE = location.pathname.match(/\/-\/jobs\/([^/]+)\/*$/)?.[1];

const POLL_BUSY = 1500;
const POLL_IDLE = 4000;
const POLL_TIMEOUT = 10_000;
const LISTED_DOWNLOADS = 20;

const UPSTREAM_STATES = {
  unused: ["Not asked yet", "muted"],
  ok: ["Healthy", "good"],
  "rate-limited": ["Rate-limited", "warn"],
  down: ["Down", "bad"],
};

const chart = new Chart();

function bar(kind, share) {
  const node = element("div", `bar ${kind}`);
  node.style.setProperty("--share", `${(100 * Math.min(1, share || 0)).toFixed(1)}%`);
  return node;
}

function shellWord(text) {
  return /^[\w.:/%-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

function showTotals({ totals, disk }) {
  setText("rate", percent(hitRate(totals)));
  setText("rate-note", `${count(totals.hits, "hit")}, ${count(totals.misses, "miss", "misses")}`);
  setText("served", size(totals.bytes_served));
  setText("served-note", `${size(Math.max(0, totals.bytes_served - totals.bytes_fetched))} saved`);
  setText("fetched", size(totals.bytes_fetched));
  setText("fetched-note", count(totals.upstream_requests, "upstream request"));
  setText("disk", size(disk.used));
  setText("disk-note", `of ${size(disk.capacity)} usable`);
  setChildren("disk-bar", [bar(disk.used > disk.capacity ? "full" : "rate", disk.used / disk.capacity)]);
}

function showDownloads({ downloads }) {
  setChildren("downloads", downloads.slice(0, LISTED_DOWNLOADS).map((download) => {
    const share = download.size > 0 ? download.bytes / download.size : 0;
    const name = download.name ? nameOf(download.name) : element("div", "name withheld", "A private or gated file");
    const progress = withAttributes(bar("fetched", share), {
      role: "progressbar", "aria-label": name.textContent, "aria-valuenow": Math.floor(100 * share),
    });
    return element("li", "", name, element("span", "muted", element("b", "", percent(share)), ` of ${size(download.size)}`), progress);
  }));
  const more = downloads.length - LISTED_DOWNLOADS;
  if (downloads.length === 0) setText("downloads-note", "Nothing is being fetched.");
  else setText("downloads-note", more > 0 ? `And ${number(more)} more.` : "");
}

function showRepos({ repos, hidden_repos: hidden, hidden_bytes: hiddenBytes }, now) {
  setChildren("repos", repos.map((repo) => element("li", "",
    nameOf(repo.repo),
    element("span", "muted", `${count(repo.files, "file")} · ${ago(repo.last_used, now)} · `, element("b", "", size(repo.bytes))),
    bar("served", repo.bytes / repos[0].bytes))));
  if (hidden > 0) setText("repos-note", `Not named: ${count(hidden, "private or gated repo")}, ${size(hiddenBytes)}.`);
  else setText("repos-note", repos.length === 0 ? "Nothing is cached yet. Set HF_ENDPOINT as above and download a model." : "");
}

function showUpstreams({ upstreams, offline }) {
  setChildren("upstreams", upstreams.map(({ url, state }) => {
    const [label, tone] = offline ? ["Offline", "muted"] : UPSTREAM_STATES[state] ?? [state, "muted"];
    return element("li", "", nameOf(url), element("span", `pill ${tone}`, label));
  }));
  const failing = upstreams.length > 0 && upstreams.every(({ state }) => state === "down" || state === "rate-limited");
  if (offline) setText("upstreams-note", "The cache runs with --offline, and serves only what it has.");
  else setText("upstreams-note", failing ? "What is cached is still served." : "");
}

function showJobs({ jobs }, now) {
  byId("jobs-table").hidden = jobs.length === 0;
  setChildren("jobs", jobs.map((job) => withAttributes(element("tr", "",
    element("td", "", element("div", "job", nameOf(job.job), element("span", "muted", ago(job.last_used, now)))),
    element("td", "", number(job.hits)),
    element("td", job.misses > 0 ? "warn" : "", number(job.misses)),
    element("td", "", size(job.bytes_served)),
    element("td", "optional", size(job.bytes_fetched)),
  ), job.job === SCOPE ? { "aria-current": "true" } : {})));
  setText("jobs-note", jobs.length === 0 ? "No jobs yet. Start one with “hfcache run”, or end its HF_ENDPOINT in /-/jobs/ID." : "");
}

function show(status, now) {
  document.querySelector("main").hidden = false;
  setText("about", `${status.version} · up ${duration(now - Date.parse(status.started))}`);
  setText("export", `export HF_ENDPOINT=${shellWord(status.endpoint)}`);
  for (const section of [showTotals, showDownloads, showRepos, showUpstreams, showJobs]) section(status, now);
  chart.show(status.history, now);
}

function showConnection(trouble) {
  document.body.dataset.state = trouble ? "unreachable" : "live";
  byId("connection").className = `pill ${trouble ? "bad" : "good"}`;
  setText("connection", trouble ? "Unreachable" : "Live");
  byId("trouble").hidden = !trouble;
  setText("trouble", trouble);
}

let timer = 0;
let polling = false;
let lastShown = 0;

async function poll() {
  clearTimeout(timer);
  if (document.hidden || polling) return;
  polling = true;
  let delay = POLL_IDLE;
  let response;
  try {
    response = await fetch(STATUS_URL, { cache: "no-store", signal: AbortSignal.timeout(POLL_TIMEOUT) });
    if (!response.ok) throw new Error(response.statusText);
    const status = await response.json();
    // The times in the status are the server's, so its clock says how old they are.
    show(status, Date.parse(response.headers.get("Date")) || Date.now());
    showConnection("");
    lastShown = Date.now();
    if (status.downloads.length > 0) delay = POLL_BUSY;
  } catch {
    const cause = response ? `The cache's status cannot be read (HTTP ${response.status}).` : "The cache does not answer.";
    showConnection(`${cause} ${lastShown ? `These figures are from ${clock(lastShown)}. ` : ""}This page keeps trying.`);
  }
  polling = false;
  timer = setTimeout(poll, delay);
}

// Browsers offer navigator.clipboard only on HTTPS and localhost, and a cache
// on a cluster's network is neither. Copying a selection works everywhere.
async function copyExport() {
  try {
    await navigator.clipboard.writeText(byId("export").textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(byId("export"));
    return document.execCommand("copy");
  }
}

byId("copy").addEventListener("click", async () => {
  setText("copy", (await copyExport()) ? "Copied" : "Selected");
  setTimeout(() => setText("copy", "Copy"), 2000);
});
document.addEventListener("visibilitychange", poll);
poll();
