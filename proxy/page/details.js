// The page of one repo.

const LISTED_DETAILS = 100;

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
