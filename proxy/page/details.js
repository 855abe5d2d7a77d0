// The pages of one job and of one repo.

const LISTED_DETAILS = 100;

/** @type {(lock: Locked) => string} */
function lockSentence({ repo, revision, commit, ignored }) {
  return `A lock set ${repo}@${spelled(revision)} to ${commit.slice(0, 12)}${ignored ? ", but not for this job" : ""}.`;
}

// verdict says in a line why the job waited or failed.
/** @type {(report: JobReport) => string} */
function verdict(report) {
  const missed = report.missed.reduce((bytes, file) => bytes + (file.probed ? 0 : file.size), 0);
  return sentences(
    report.failures > 0 && `${count(report.failures, "request")} failed.`,
    report.misses > 0 && `${count(report.misses, "download")} missed the cache${missed > 0 && report.hidden_files === 0 ? ` (${size(missed)})` : ""}.`,
    report.stale_answers > 0 && `${count(report.stale_answers, "answer")} could not be confirmed by upstream.`,
    report.failures + report.misses === 0 && "Nothing missed the cache or failed.",
    (report.silent_peers ?? []).length > 0 && `No answer from ${report.silent_peers?.join(", ")}, so this may not be all.`,
    ...report.locked.slice(0, LISTED_DETAILS).map(lockSentence),
    ...report.not_linked.map((reason) => `Not linked: ${reason.replace(/\.$/, "")}.`));
}

/** @type {(report: JobReport) => void} */
function showMissed({ missed, misses, hidden_files: hidden }) {
  const files = missed.toSorted((a, b) => b.size - a.size);
  setText("missed-note", sentences(
    showRows("missed", files, LISTED_DETAILS, (file) => element("li", "",
      nameOf(`${file.repo}/${file.path}`),
      element("span", "muted", file.probed ? "the start of " : "", element("b", "", size(file.size))),
      bar("fetched", file.size / files[0].size))),
    misses === 0 && "Nothing.",
    misses > 0 && hidden > 0 && "Files of private or gated repos are not named."));
}

/** @type {(report: JobReport) => void} */
function showUsedRepos(report) {
  /** @type {(used: Ref) => boolean} */
  const isStale = (used) => report.stale.some(({ repo, commit }) => repo === used.repo && commit === used.commit);
  setText("used-note", sentences(
    showRows("used", report.repos, LISTED_DETAILS, (used) => element("li", "",
      element("div", "name", link(repoURL(used.repo), used.repo), " ",
        element("code", "muted", spelled(`${used.revision === used.commit ? "" : `${used.revision} `}${used.commit.slice(0, 7)}`)),
        ...(isStale(used) ? [" ", tag("warn", "stale")] : [])),
      element("span", "muted", used.files > 0 ? count(used.files, "file") : "metadata only"))),
    report.repos.length + report.hidden_repos === 0 && "None.",
    report.hidden_repos > 0 && `Not named: ${count(report.hidden_repos, "private or gated repo")}. “hfcache report” with the job's HF_TOKEN names them.`,
    report.truncated && "The job used more than a report lists."));
}

/** @type {(status: Status, now: number) => Promise<void>} */
async function showJob(_status, now) {
  const response = await ask("/-/report", 404);
  for (const id of ["figures", "job-failed-card", "job-files", "job-list"]) if (!response.ok) byId(id).hidden = true;
  if (!response.ok) return setTitle(`Job ${JOB}`, "The cache has no report of this job. It starts one with the first request to the endpoint below, and keeps it for a week.");
  /** @type {[JobReport, string]} */
  const [report, list] = await Promise.all([response.json(), ask("/-/list").then((answer) => answer.text())]);
  for (const id of ["figures", "job-files", "job-list"]) byId(id).hidden = false;
  const length = Date.parse(report.last_used) - Date.parse(report.started);
  setTitle(`Job ${JOB}`, `${verdict(report)} It used the cache for ${duration(length)}, until ${ago(report.last_used, now)}.`);
  showUsage(report);
  setText("waited", seconds(report.upstream_wait_seconds));
  byId("job-failed-card").hidden = report.failed.length === 0;
  setText("job-failed-note", showRows("job-failed", report.failed, LISTED_DETAILS, (failure) => failureRow(failure, now)));
  showMissed(report);
  showUsedRepos(report);
  setText("list", list.split("\n").map(spelled).join("\n"));
  byId("list-link").setAttribute("href", `${PAGE}/-/list`);
}

// stateTags say whether a commit is ready, each after a space.
/** @type {(commit: Commit) => (Node | string)[]} */
function stateTags({ state, trusted, unconfirmed }) {
  const tags = [" ", tag(state === "complete" ? "good" : "muted", state)];
  return trusted || unconfirmed ? [...tags, " ", tag("muted", trusted ? "trusted" : "unconfirmed")] : tags;
}

/** @type {(commit: Commit) => string} */
const fileCount = ({ files, total_files: total }) => (total > 0 ? `${number(files)} of ${count(total, "file")}` : count(files, "file"));
/** @type {(commit: Commit) => string} */
const formerNames = ({ former_names: names }) => (names ? `Also named ${names.join(", ")}.` : "");
/** @type {(text: string) => HTMLElement[]} */
const detail = (text) => (text ? [element("p", "detail muted", spelled(text))] : []);

// readiness answers whether a job would find all of a repo at its current commit.
/** @type {(commit: Commit) => string} */
function readiness(commit) {
  const at = `at its current commit, ${commit.commit.slice(0, 7)}`;
  if (commit.state === "unknown") return `Unknown ${at}: no client has listed its files yet, as “hfcache prefetch” would.`;
  return `${commit.complete ? "Complete" : "Partial"} ${at}: the cache has ${fileCount(commit)}.`;
}

/** @type {(commit: Commit, now: number) => HTMLElement} */
function commitRow(commit, now) {
  const tags = [
    commit.pinned && tag("good", "pinned"),
    commit.kept_until && tag("good", `kept for ${duration(Date.parse(commit.kept_until) - now)}`),
    commit.linked_files > 0 && tag("good", `${number(commit.linked_files)} linked`),
  ];
  const peers = (commit.peers ?? []).map((peer) => `${peer.address} (${peer.complete ? "complete" : count(peer.files, "file")})`);
  return element("li", "",
    element("div", "name", withAttributes(element("code", "", commit.commit.slice(0, 12)), { title: commit.commit }), " ",
      spelled(commit.refs.join(", ")), ...stateTags(commit), ...tags.flatMap((node) => (node ? [" ", node] : []))),
    element("span", "muted", `${fileCount(commit)} · ${commit.last_used ? `${ago(commit.last_used, now)} · ` : ""}`, element("b", "", size(commit.bytes))),
    ...(commit.total_files > 0 ? [bar("served", commit.files / commit.total_files)] : []),
    ...detail(peers.length > 0 ? `Also on ${peers.join(", ")}` : ""));
}

/** @type {(status: Status, now: number) => Promise<void>} */
async function showRepo(_status, now) {
  const response = await ask(`/-/repos?repo=${encodeURIComponent(param("repo"))}`, 400);
  /** @type {Listing} */
  const { commits = [], silent_peers: silent = [] } = await response.json();
  const unknown = "The cache holds nothing of this repo that anyone may see. “hfcache ls --endpoint” with HF_TOKEN lists private and gated repos.";
  const [first] = commits;
  if (first) setTitle(first.repo, sentences(first.current && readiness(first), formerNames(first)));
  else setTitle(param("repo"), unknown);
  byId("commits-card").hidden = commits.length === 0;
  setText("commits-note", sentences(
    showRows("commits", commits, LISTED_DETAILS, (commit) => commitRow(commit, now)),
    silent.length > 0 && `No answer from ${silent.join(", ")}.`));
}
