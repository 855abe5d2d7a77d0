// The whole cache: totals, failures, downloads, upstream, repos and jobs.

const LISTED_DOWNLOADS = 20;
const LISTED_FAILURES = 5;

/** @type {Record<string, [label: string, tone: string]>} */
const UPSTREAM_STATES = {
  unknown: ["Unknown", "muted"],
  ok: ["Healthy", "good"],
  "rate-limited": ["Rate-limited", "warn"],
  down: ["Down", "bad"],
};

/** @type {Record<string, string>} */
const LIMITS = { mount: "the mount", peer: "a peer", bucket: "the bucket", disk: "the disk" };

const chart = new Chart();

// showUsage fills the figures that the cache and a job both have.
/** @type {(usage: Usage) => void} */
function showUsage(usage) {
  setText("rate", percent(hitRate(usage)));
  setText("rate-note", `${count(usage.hits, "hit")}, ${count(usage.misses, "miss", "misses")}`);
  setText("served", size(usage.bytes_served));
  setText("served-note", `${usage.linked_files > 0 ? `${size(usage.bytes_linked)} linked, ` : ""}${size(usage.bytes_saved)} saved by hits`);
  const { mount, peer, bucket, limited_by: limit } = usage.sources;
  const nearby = Object.entries({ mount, peer, bucket }).flatMap(([name, flow]) => (flow ? [{ name, ...flow }] : []));
  const origins = nearby.map((flow) => `${size(flow.bytes)} from ${flow.name}`);
  if (nearby.length > 0) origins.push(`${size(usage.bytes_fetched)} from upstream`);
  setText("fetched", size(nearby.reduce((sum, flow) => sum + flow.bytes, usage.bytes_fetched)));
  const limited = limit ? `; limited by ${LIMITS[limit.cause] ?? limit.cause}, at ${size(limit.bytes_per_second)}/s` : "";
  setText("fetched-note", [...origins, count(usage.upstream_requests, "upstream request")].join(", ") + limited);
}

/** @type {(status: Status) => void} */
function showDisk({ disk }) {
  setText("disk", size(disk.used));
  setText("disk-note", `of ${size(disk.capacity)} usable`);
  setChildren("disk-bar", [bar(disk.used > disk.capacity ? "full" : "rate", disk.used / disk.capacity)]);
}

/** @type {(failure: Failure, now: number) => HTMLElement} */
function failureRow(failure, now) {
  const name = [failure.repo, failure.path].filter(Boolean).join("/");
  const cause = `${failure.status}${failure.code ? ` ${failure.code}` : ""}${failure.error ? `: ${failure.error}` : ""}`;
  return element("li", "",
    name ? nameOf(name) : element("div", "name withheld", "A repo that is not known to be public"),
    element("span", "muted", ...(failure.job ? [link(jobURL(failure.job), failure.job), " · "] : []), `${count(failure.requests, "request")} · ${ago(failure.last, now)}`),
    element("p", "detail bad", spelled(cause)));
}

/** @type {(status: Status, now: number) => void} */
function showFailures({ failed }, now) {
  byId("failed-card").hidden = failed.length === 0;
  setText("failed-note", showRows("failed", failed, LISTED_FAILURES, (failure) => failureRow(failure, now)));
}

/** @type {(download: Download) => string} */
function pace({ bytes_per_second: speed, seconds_left: left }) {
  if (speed === undefined) return "";
  return left === undefined ? " · stalled" : ` · ${size(speed)}/s · ${duration(1000 * left)} left`;
}

/** @type {(status: Status) => void} */
function showDownloads({ downloads }) {
  const more = showRows("downloads", downloads, LISTED_DOWNLOADS, (download) => {
    const share = download.size > 0 ? download.bytes / download.size : 0;
    const name = download.name ? nameOf(download.name) : element("div", "name withheld", "A private or gated file");
    const progress = withAttributes(bar("fetched", share), {
      role: "progressbar", "aria-label": name.textContent ?? "", "aria-valuenow": Math.floor(100 * share),
    });
    return element("li", "", name, element("span", "muted", ...(download.uncached ? [tag("warn", "not cached"), " "] : []),
      element("b", "", percent(share)), ` of ${size(download.size)}${pace(download)}`), progress);
  });
  setText("downloads-note", downloads.length === 0 ? "Nothing is being fetched." : more);
}

/** @type {(listed: number, found: number) => string} */
const findMore = (listed, found) => (found > listed ? `${number(listed)} of ${number(found)} are listed. Search by name for the others.` : "");

/** @type {(status: Status, now: number) => void} */
function showRepos(status, now) {
  const { repos, hidden_repos: hidden, unconfirmed_repos: unconfirmed } = status;
  const search = param("q");
  const largest = Math.max(...repos.map((repo) => repo.all_bytes));
  setChildren("repos", repos.map((repo) => element("li", "",
    element("div", "name", link(repoURL(repo.repo), repo.repo), " ", element("code", "muted", repo.commit.slice(0, 7)), ...stateTags(repo)),
    element("span", "muted", `${fileCount(repo)} · ${ago(repo.last_used, now)} · `, element("b", "", size(repo.bytes))),
    bar("served", repo.bytes / largest),
    ...detail(sentences(formerNames(repo), repo.all_bytes > repo.bytes && `${size(repo.all_bytes)} with its other commits.`)))));
  const unnamed = [
    hidden > unconfirmed && count(hidden - unconfirmed, "private or gated repo"),
    unconfirmed > 0 && `${count(unconfirmed, "repo")} that upstream has not yet said to be public`,
  ].filter(Boolean);
  setText("repos-note", sentences(
    findMore(repos.length, status.repos_found),
    repos.length === 0 && search && "No repo has that in its name.",
    repos.length + hidden === 0 && !search && "Nothing is cached yet. Set HF_ENDPOINT as above and download a model.",
    hidden > 0 && `Not named: ${unnamed.join(" and ")}, ${size(status.hidden_bytes)}.`));
}

/** @type {(status: Status, now: number) => void} */
function showUpstreams({ upstreams, offline }, now) {
  setChildren("upstreams", upstreams.map(({ url, state, at }) => {
    const [label, tone] = offline ? ["Offline", "muted"] : UPSTREAM_STATES[state] ?? [state, "muted"];
    const seen = at ? `${duration(now - Date.parse(at))} ago` : "no recent answer";
    const age = offline ? [] : [element("span", "muted", seen), " "];
    return element("li", "", nameOf(url), element("span", "", ...age, element("span", `pill ${tone}`, label)));
  }));
  setText("upstreams-note", offline ? "The cache runs with --offline, and serves only what it has." : "");
}

/** @type {(status: Status, now: number) => void} */
function showJobs({ jobs, jobs_found: found }, now) {
  byId("jobs-table").hidden = jobs.length === 0;
  setChildren("jobs", jobs.map((job) => element("tr", "",
    element("td", "", element("div", "job", element("div", "name", link(jobURL(job.job), job.job)),
      ...(job.waiting > 0 ? [tag("warn", "waiting")] : []),
      ...(job.failures > 0 ? [tag("bad", `${number(job.failures)} failed`)] : []),
      ...(job.stale_answers > 0 ? [tag("warn", "stale")] : []),
      element("span", "muted", ago(job.last_used, now)))),
    element("td", "", number(job.hits)),
    element("td", job.misses > 0 ? "warn" : "", number(job.misses)),
    element("td", "", seconds(job.upstream_wait_seconds)),
    element("td", "optional", size(job.bytes_served)))));
  const none = param("q") ? "No job has that in its name." : "No jobs yet. Start one with “hfcache run”, or end its HF_ENDPOINT in /-/jobs/ID.";
  setText("jobs-note", jobs.length === 0 ? none : findMore(jobs.length, found));
}

/** @type {(status: Status, now: number) => void} */
function showOverview(status, now) {
  showUsage(status.totals);
  for (const section of [showDisk, showFailures, showDownloads, showRepos, showUpstreams, showJobs]) section(status, now);
  chart.show(status.history, now);
}

/** @type {(status: Status, now: number) => void} */
function showSearch(status, now) {
  setTitle(`“${param("q")}”`, `${count(status.repos_found, "repo")} and ${count(status.jobs_found, "job")} have this in their names.`);
  showRepos(status, now);
  showJobs(status, now);
}
