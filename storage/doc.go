// Package storage keeps blobs named by digest, and small records, in the cache
// directory, and asks package space for the room. Any number of processes may use one
// directory at once. It knows no HTTP and no Hub.
//
// # The directory
//
// This is format 2:
//
//	format                      "hfcache format 2\n"
//	secret                      32 random bytes: the key of token hashes, unless a secret is given
//	usage                       the running total of disk use
//	blobs/KIND/XX/DIGEST        content; XX is the first two digits (package digest has the kinds)
//	blobs/KIND/XX/DIGEST.use    its last hash check and last use
//	partial/KEY.SIZE.DOMAIN/    a download under way: TERM.journal and ID.data (package fill)
//	records/                    what all processes must see
//	index/snap-N/, snap-N.lock  snapshots of one process's index (package index)
//	views/NAME/                 a linking job's lock, journal, socket and links (package view)
//	homes/HASH/hub/             a home that could not have links where it is (package hfhome)
//	tmp/                        files about to be renamed into place
//
// DOMAIN is a hash of the boot id and the device. Partial files are not synced, so only
// processes that share a page cache follow or resume each other.
//
// A directory is shared if its group may write the file format. Then, whatever the umask,
// folders are 2770, blobs 0444, partial data 0644, the secret 0640 and other files 0660, all
// in the group of the root. In a private one, folders are 0700, and the secret and other
// files 0600. Only hard-linked blobs keep their own modes. No token is stored anywhere.
//
// A release refuses a directory whose format is higher than its own, and writes nothing to
// it. The number rises only when an older release would misread the directory or damage it.
// A new JSON field or a new kind of record does not raise it, and unknown ones are ignored.
// Package migrate converts a lower format when the directory is opened.
// Every release must serve internal/testkit/e2e/shared/testdata/format1.
//
// # Blobs
//
// A blob is verified and synced before it is renamed into place. Its .use file holds
// "SIZE MTIME\n", in Unix nanoseconds, as of the last hash check, and that file's own
// modification time is the blob's last use. A blob that does not match it is hashed again
// before it is served, and dropped if it is bad. Once a job has linked the blob, a third field
// gives the octal mode that it had before. From then on, any mode but 0444 on a blob with
// other links counts as a change.
//
// Readers hold a shared flock on the blob, and eviction needs an exclusive one. NFS gives
// that only on a file that is open for writing, so there eviction asks with F_GETLK whether
// anyone holds a lock. A blob with a second hard link is never changed.
//
// The file usage is three little-endian 64-bit integers, changed in place under flock: bytes
// used, the sum of all increases, and the time of the last scan. A scan corrects it, and
// replaces it if it is missing or damaged.
//
// # Records
//
// Records are replaced by rename and, except for pins, not synced. One that does not decode
// counts as missing. They are JSON unless noted, and the Go types name their fields.
// H(a, b) is the first 32 hex digits of the SHA-256 of its arguments joined by NUL. TOKEN is
// the first 32 of the HMAC-SHA-256 of "token", NUL and the token. REPO is
// catalog/KIND@OWNER@NAME in lower case, such as catalog/models@openai-community@gpt2.
//
// Package catalog/records writes these:
//
//	REPO/access                          the canonical name, the Hub's id, and whether it is public
//	REPO/grants/TOKEN                    upstream's last decision on a token
//	REPO/grants/TOKEN-H(commit, item)    a grant of one file or listing
//	REPO/refs/H(revision)                a branch's or tag's commit
//	REPO/branches                        the Hub's list of refs
//	REPO/import                          what an import's source said, and upstream has not confirmed
//	REPO/commits/COMMIT/info             the Hub's repo info
//	REPO/commits/COMMIT/tree             binary: the listing
//	REPO/commits/COMMIT/imported/tree    binary: the files that an import's source had
//	REPO/commits/COMMIT/files/H(path)    one entry; with -unconfirmed, it may be a firewall's page
//	REPO/commits/COMMIT/on-H(revision)   the commit has been on that branch or tag
//	organizations/NAME                   the Hub's overview of a kernel's owner
//
// Records of access, grants, refs, branches and organizations name the upstreams of the process
// that wrote them. Only a process that has all of those uses them, and any uses one that names none.
//
// Other packages write these:
//
//	jobs/H(job)/scope     when it started; the folder's modification time is its last use
//	jobs/H(job)/H(started, repo, revision[, owner])
//	                      a binding; the first writer wins
//	pins/H(owner)         the keys of a pinned commit
//	keeps/H(id, keep_id)  a keep; without an id, H of its sorted keys and its job
//	homes/H(path)         a home, and whether it counts towards the size
//	upstreams/HASH        what an upstream is known to do, by which its answers are judged
//	limits                the last server's limits, for ls and import
//	server                its flags, without logins, with which run serves while it is stopped
//	auth-grace            text: its --auth-grace if that is over 30 days, so that grants are kept
//	departures            text: the blobs that have left the cache, which explains misses
//	collected             empty; its time is that of the last automatic collection
//	aliases/KEY           text: the key that the content is stored under
//	taints/KEY            empty; its time is when clients last saw bad bytes, or 1970 if theirs were only lost
//	unverified/KEY        empty; clients have unchecked bytes, and it becomes a taint if those are lost
//
// Upstreams in the record server, other than the Hub, count only if root, the directory's
// owner or the job's user wrote it.
//
// # The index and the bucket
//
// A process takes the lowest index/snap-N whose lock is free. On a network file system the
// folder is snap-DOMAIN-N, and where locks do not work nothing is saved. Reports and history
// are the sum over all folders of index/.
//
// Package bucket has the bucket's layout, which is the same in S3 and in a folder, so either
// can be copied to the other. Records have the same names there, except that the refs and
// commits of a private or gated repo lie under REPO@@H(id), so that a later repo of that
// name does not find them.
//
// # What is collected
//
//	a partial download                      after 24 hours unchanged, or 1 minute if its space is needed
//	a temporary file, a stray .use or alias after 1 hour
//	a keep, a view                          at its end
//	a job's scope                           48 hours after its last use
//	a home that is gone, an unused index    after 7 days
//	a grant                                 after 30 days, or the server's --auth-grace if that is longer
//	a commit without a blob or a pin        after 30 days, or 1 minute if inodes are short
//	a taint                                 never
package storage
