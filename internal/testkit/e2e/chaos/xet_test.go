package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"hfcache/internal/testkit/e2e/shared/site"
	"hfcache/proxy/xet"
)

// overXet downloads as a Xet client does: it asks how the file is made up, and then
// for all pieces at once, repeating those that fail. It checks no hash.
func overXet(m site.Model, endpoint chooser, r *rand.Rand) (completed, wrong bool) {
	var token struct{ AccessToken string }
	var plan xet.Reconstruction
	base := endpoint(r)
	if !getJSON(base+m.Repo.APIPath()+"/xet-read-token/main", "", &token) || !getJSON(base+"/-/xet/v1/reconstructions/"+m.XetHash(), token.AccessToken, &plan) {
		return false, false
	}
	// The files are smaller than a xorb, so each is cut here as a larger one would be.
	xorb, parts := plan.FetchInfo[plan.Terms[0].Hash][0], int64(3)
	size, pieces := xorb.URLRange.End+1, make([][]byte, parts)
	var all sync.WaitGroup
	for part := range parts {
		r := rand.New(rand.NewPCG(r.Uint64(), 0))
		all.Go(func() {
			for try := 0; try < attempts && pieces[part] == nil; try++ {
				time.Sleep(time.Duration(try) * upTo(r, 20*time.Millisecond))
				pieces[part] = get(endpoint(r)+strings.TrimPrefix(xorb.URL, base), "Range", fmt.Sprintf("bytes=%d-%d", size*part/parts, size*(part+1)/parts-1))
			}
		})
	}
	if all.Wait(); slices.ContainsFunc(pieces, func(piece []byte) bool { return piece == nil }) {
		return false, false
	}
	var content []byte
	for rest := slices.Concat(pieces...); len(rest) > 0; {
		n := int(rest[1]) | int(rest[2])<<8 | int(rest[3])<<16
		content, rest = append(content, rest[8:8+n]...), rest[8+n:]
	}
	return true, !bytes.Equal(content, m.Bytes())
}

// get returns the whole body of a successful response, or nil.
func get(url, header, value string) []byte {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return nil
	}
	request.Header.Set(header, value)
	request.Close = true
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	return body
}

func getJSON(url, token string, into any) bool {
	return json.Unmarshal(get(url, "Authorization", strings.TrimSpace("Bearer "+token)), into) == nil
}
