package shared

import (
	"testing"

	"hfcache/internal/testkit/e2e/shared/site"
)

func TestMain(m *testing.M) { site.Main(m) }
