// The page of one job: what it waits for, what has failed, and why it has missed.

const PAGE_ROWS = 100;

/** @type {Record<string, string>} */
const SOURCES = { ...LIMITS, cache: "the cache or another process on its directory" };
/** @type {(source: string) => string} */
const sourceName = (source) => SOURCES[source] ?? source;

// showPage shows one page of a list. The address has its number, in a parameter named as the list's id.
/** @type {<T>(id: string, items: T[], row: (item: T) => Element) => void} */
function showPage(id, items, row) {
  const last = Math.max(1, Math.ceil(items.length / PAGE_ROWS));
  const page = Math.min(last, Math.max(1, Number.parseInt(param(id), 10) || 1));
  const [start, end] = [(page - 1) * PAGE_ROWS, Math.min(items.length, page * PAGE_ROWS)];
  setChildren(id, items.slice(start, end).map(row));
  /** @type {(label: string, to: number) => HTMLElement} */
  const button = (label, to) => withAttributes(element("button", "", label), {
    type: "button", "data-page": to, "aria-disabled": String(to === page),
  });
  const pager = byId(`${id}-pages`);
  pager.hidden = last === 1;
  setChildren(pager.id, [
    button("First", 1), button("Previous", Math.max(1, page - 1)),
    element("span", "", `${number(start + 1)} to ${number(end)} of ${number(items.length)}`),
    button("Next", Math.min(last, page + 1)), button("Last", last),
  ]);
  pager.onclick = ({ target }) => {
    const to = /** @type {HTMLElement} */ (target).dataset.page;
    if (to) navigate({ [id]: to === "1" ? "" : to });
  };
}

/** @type {(lock: Locked) => string} */
function lockSentence({ repo, revision, commit, ignored }) {
  return `A lock set ${repo}@${spelled(revision)} to ${commit.slice(0, 12)}${ignored ? ", but not for this job" : ""}.`;
}

/** @type {(report: JobReport, reason: string) => string} */
function unlinkedSentence({ not_linked_repos: unlinked = [] }, reason) {
  const repos = unlinked.filter((entry) => entry.reason === reason).map((entry) => entry.repo);
  return `Not linked: ${repos.length > 0 ? `${repos.join(", ")}: ` : ""}${reason.replace(/\.$/, "")}.`;
}

// verdict says in a line why the job waits, has waited or has failed.
/** @type {(report: JobReport) => string} */
function verdict(report) {
  const missed = report.missed.reduce((bytes, file) => bytes + (file.probed ? 0 : file.size), 0);
  const [longest] = report.waiting;
  return sentences(
    report.waiting.length > 0 && `It has been waiting on ${sourceName(longest.source)} for ${seconds(longest.seconds)}.`,
    report.failures > 0 && `${count(report.failures, "request")} failed.`,
    report.misses > 0 && `${count(report.misses, "download")} missed the cache${missed > 0 && report.hidden_files === 0 ? ` (${size(missed)})` : ""}.`,
    report.stale_answers > 0 && `${count(report.stale_answers, "answer")} could not be confirmed by upstream.`,
    report.waiting.length + report.failures + report.misses === 0 && "Nothing missed the cache or failed.",
    [...report.waiting, ...report.failed].some(({ repo, path }) => !repo && !path) &&
      "“hfcache report --dir” on the cache's host gives the names that are not shown.",
    (report.silent_peers ?? []).length > 0 && `No answer from ${report.silent_peers?.join(", ")}, so this may not be all.`,
    ...report.locked.slice(0, PAGE_ROWS).map(lockSentence),
    ...report.not_linked.map((reason) => unlinkedSentence(report, reason)));
}

/** @type {(wait: Wait) => HTMLElement} */
function waitRow({ repo, path, source, seconds: waited, size: whole = 0, bytes = 0, prefetch }) {
  const name = [repo, path].filter(Boolean).join("/");
  return element("li", "",
    name ? nameOf(name) : element("div", "name withheld", "A repo that is not known to be public"),
    element("span", "muted", element("b", "", seconds(waited)), ` on ${sourceName(source)}`,
      whole > 0 ? ` · ${size(bytes)} of ${size(whole)}` : " · no answer yet", prefetch ? " · by its prefetch" : ""),
    ...(whole > 0 ? [bar("fetched", bytes / whole)] : []));
}

/** @type {(miss: Miss | undefined, now: number) => string} */
function missReason({ reason, at = "", had = "", from } = { reason: "" }, now) {
  const when = at && `${ago(at, now)}, at ${clock(Date.parse(at))}`;
  /** @type {Record<string, string>} */
  const reasons = {
    never_seen: "Never seen before",
    new_commit: `A new commit, changed from ${had.slice(0, 12)}`,
    evicted: `Evicted ${when}`,
    removed: `Removed ${when}`,
    no_room: "It does not fit in the cache",
  };
  return (reasons[reason] ?? "Reason not recorded") + (from ? `; from ${sourceName(from)}` : "");
}

/** @type {(report: JobReport, now: number) => void} */
function showMissed({ missed, misses, hidden_files: hidden }, now) {
  const files = missed.toSorted((a, b) => b.size - a.size);
  showPage("missed", files, (file) => element("li", "",
    nameOf(`${file.repo}/${file.path}`),
    element("span", "muted", file.probed ? "the start of " : "", element("b", "", size(file.size))),
    bar("fetched", file.size / files[0].size),
    element("p", "detail muted", missReason(file.miss, now))));
  setText("missed-note", sentences(
    misses === 0 && "Nothing so far.",
    misses > 0 && hidden > 0 && "Files of private or gated repos are not named."));
}

/** @type {(report: JobReport) => void} */
function showUsedRepos(report) {
  /** @type {(used: Ref) => boolean} */
  const isStale = (used) => report.stale.some(({ repo, commit }) => repo === used.repo && commit === used.commit);
  showPage("used", report.repos, (used) => element("li", "",
    element("div", "name", link(repoURL(used.repo), used.repo), " ",
      element("code", "muted", spelled(`${used.revision === used.commit ? "" : `${used.revision} `}${used.commit.slice(0, 7)}`)),
      ...(isStale(used) ? [" ", tag("warn", "stale")] : [])),
    element("span", "muted", used.files > 0 ? count(used.files, "file") : "metadata only")));
  setText("used-note", sentences(
    report.repos.length + report.hidden_repos === 0 && "None.",
    report.hidden_repos > 0 && `Not named: ${count(report.hidden_repos, "private or gated repo")}. “hfcache report” with the job's HF_TOKEN names them.`,
    report.truncated && "The job used more than a report lists."));
}

/** @type {(status: Status, now: number) => Promise<void>} */
async function showJob(_status, now) {
  const response = await ask("/-/report", 404);
  for (const id of ["figures", "waiting-card", "job-failed-card", "job-files", "job-list"]) if (!response.ok) byId(id).hidden = true;
  if (!response.ok) return setTitle(`Job ${JOB}`, "The cache has no report of this job. It starts one with the first request to the endpoint below, and keeps it for a week.");
  /** @type {[JobReport, string]} */
  const [report, list] = await Promise.all([response.json(), ask("/-/list").then((answer) => answer.text())]);
  for (const id of ["figures", "job-files", "job-list"]) byId(id).hidden = false;
  const length = Date.parse(report.last_used) - Date.parse(report.started);
  setTitle(`Job ${JOB}`, `${verdict(report)} It used the cache for ${duration(length)}, until ${ago(report.last_used, now)}.`);
  showUsage(report);
  setText("waited", seconds(report.upstream_wait_seconds));
  setText("waited-note", `summed over requests, in ${seconds(length / 1000)} on the clock`);
  byId("waiting-card").hidden = report.waiting.length === 0;
  showPage("waiting", report.waiting, waitRow);
  byId("job-failed-card").hidden = report.failed.length === 0;
  showPage("job-failed", report.failed, (failure) => failureRow(failure, now));
  showMissed(report, now);
  showUsedRepos(report);
  setText("list", list.split("\n").map(spelled).join("\n"));
  byId("list-link").setAttribute("href", `${PAGE}/-/list`);
}
