package api

// MembersPath lists the addresses of a cache's fleet, which a lone cache has none
// of. After a slash and an address, a prefetch's routes are that member's.
const MembersPath = "/-/members"

// Members is the answer to MembersPath.
type Members struct {
	Members []string `json:"members"`
}
