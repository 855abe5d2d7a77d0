// What the page reads of the cache's JSON. internal/api defines it.

interface Traffic {
  hits: number;
  misses: number;
  bytes_served: number;
  bytes_fetched: number;
}

interface Flow {
  bytes: number;
  seconds: number;
}

interface Usage extends Traffic {
  sources: { mount?: Flow; peer?: Flow; bucket?: Flow; upstream?: Flow; limited_by?: { cause: string; bytes_per_second: number } };
  linked_files: number;
  failures: number;
  stale_answers: number;
  bytes_linked: number;
  bytes_saved: number;
  upstream_requests: number;
  upstream_wait_seconds: number;
}

interface Sample extends Usage {
  time: string;
}

interface Alert {
  severe: boolean;
  title: string;
  text: string;
}

interface Failure {
  repo?: string;
  path?: string;
  status: number;
  code?: string;
  error?: string;
  requests: number;
  last: string;
  job?: string;
}

interface Download {
  name: string;
  size: number;
  bytes: number;
  uncached?: boolean;
  bytes_per_second?: number;
  seconds_left?: number;
}

interface Status {
  version: string;
  endpoint: string;
  public_url: boolean;
  started: string;
  now: string;
  alerts: Alert[];
  totals: Usage;
  history: Sample[];
  disk: { used: number; capacity: number };
  offline: boolean;
  upstreams: { url: string; state: string; at?: string }[];
  downloads: Download[];
  failed: Failure[];
  repos: (Commit & { last_used: string; all_bytes: number })[];
  repos_found: number;
  jobs: (Usage & { job: string; last_used: string; waiting: number })[];
  jobs_found: number;
  hidden_repos: number;
  hidden_bytes: number;
  unconfirmed_repos: number;
}

interface Ref {
  repo: string;
  revision: string;
  commit: string;
}

interface Locked extends Ref {
  ignored?: boolean;
}

interface Wait {
  repo?: string;
  path?: string;
  source: string;
  seconds: number;
  size?: number;
  bytes?: number;
  prefetch?: boolean;
}

interface Miss {
  reason: string;
  at?: string;
  had?: string;
  from?: string;
}

interface JobReport extends Usage {
  started: string;
  last_used: string;
  missed: (Ref & { path: string; size: number; probed?: boolean; miss?: Miss })[];
  waiting: Wait[];
  repos: (Ref & { files: number })[];
  stale: Ref[];
  locked: Locked[];
  failed: Failure[];
  not_linked: string[];
  not_linked_repos?: { repo: string; reason: string }[];
  hidden_files: number;
  hidden_repos: number;
  truncated: boolean;
  silent_peers?: string[];
}

interface Commit {
  repo: string;
  commit: string;
  former_names?: string[];
  refs: string[];
  current: boolean;
  state: string;
  trusted?: boolean;
  unconfirmed?: boolean;
  files: number;
  total_files: number;
  complete: boolean;
  bytes: number;
  last_used?: string;
  pinned: boolean;
  kept_until?: string;
  linked_files: number;
  peers?: { address: string; files: number; complete: boolean }[];
}

interface Listing {
  commits?: Commit[];
  silent_peers?: string[];
}
