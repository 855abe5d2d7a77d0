version: "2"

linters:
  default: standard
  enable: [depguard, errorlint, misspell, nilerr, nolintlint, unconvert]
  settings:
    errcheck:
      exclude-functions:
        # A write that matters is checked where its file is closed or synced.
        - (io.Closer).Close
        - (*os.File).Close
        - os.Remove
        - os.RemoveAll
    # Imports run downwards only, and each fixed library has one owner.
    depguard:
      rules:
        storage:
          files: ["**/storage/**/*.go", "**/storage/*.go", "!**/storage/migrate/*.go", "!$test"]
          deny:
            - { pkg: hfcache/proxy, desc: storage is below the proxy }
            - { pkg: hfcache/prefetch, desc: storage is below prefetch }
            - { pkg: hfcache/internal, desc: storage uses only the leaf packages of internal }
          list-mode: lax
          allow: [hfcache/internal/capacity, hfcache/internal/lru, hfcache/internal/retry, hfcache/internal/stall, hfcache/internal/worker]
        migrate:
          files: ["**/storage/migrate/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/catalog/access, hfcache/internal/catalog/records, hfcache/internal/hub, hfcache/storage, github.com/dgraph-io/badger]
        leaves:
          files: ["**/internal/capacity/*.go", "**/internal/lru/*.go", "**/internal/opens/*.go", "**/internal/plain/*.go", "**/internal/stall/*.go", "**/internal/worker/*.go", "**/storage/digest/*.go", "!$test"]
          deny:
            - { pkg: hfcache/, desc: a leaf package imports nothing of ours }
        dir:
          files: ["**/storage/dir/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/retry, golang.org/x/sys/unix]
        retry:
          files: ["**/internal/retry/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/stall, github.com/cenkalti/backoff]
        keyless:
          files: ["**/internal/keyless/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/retry]
        space:
          files: ["**/storage/space/*.go", "**/storage/layout/*.go", "**/storage/view/*.go", "**/storage/writeback/*.go", "!$test"]
          deny:
            - { pkg: hfcache/storage$, desc: the store asks for room and is never called back }
            - { pkg: hfcache/storage/fill, desc: fills are above the store }
            - { pkg: hfcache/storage/index, desc: the index is above the store }
        fill:
          files: ["**/storage/fill/*.go", "!$test"]
          deny:
            - { pkg: hfcache/storage/bucket, desc: a fill knows its sources only as Source }
            - { pkg: hfcache/storage/index, desc: a fill needs only files }
        hub:
          files: ["**/internal/hub/*.go", "**/internal/api/*.go", "!$test"]
          deny:
            - { pkg: hfcache/proxy, desc: the proxy is above }
            - { pkg: hfcache/prefetch, desc: prefetch is above }
            - { pkg: hfcache/internal/catalog, desc: the catalog is above }
            - { pkg: hfcache/storage, desc: clients store nothing }
        catalog:
          files: ["**/internal/catalog/*.go", "**/internal/usage/*.go", "!$test"]
          deny:
            - { pkg: hfcache/proxy, desc: the proxy is above }
            - { pkg: hfcache/prefetch, desc: prefetch is above }
        job:
          files: ["**/internal/job/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/api, hfcache/internal/catalog/records, hfcache/internal/hub, hfcache/internal/lru, hfcache/internal/peers, hfcache/storage$, hfcache/storage/index, golang.org/x/sys]
        records:
          files: ["**/internal/catalog/records/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/hub, hfcache/internal/lru, hfcache/storage$, hfcache/storage/digest, golang.org/x/sync]
        lookups:
          files: ["**/internal/catalog/lookups/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/capacity, hfcache/internal/hub, hfcache/internal/lru]
        access:
          files: ["**/internal/catalog/access/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/catalog/lookups, hfcache/internal/catalog/records, hfcache/internal/hub, hfcache/internal/lru, hfcache/internal/retry]
        inventory:
          files: ["**/internal/catalog/inventory/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/catalog/records, hfcache/internal/api, hfcache/internal/hub, hfcache/storage]
        importer:
          files: ["**/internal/importer/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/api, hfcache/internal/catalog, hfcache/internal/hub, hfcache/internal/report, hfcache/internal/retry, hfcache/storage, golang.org/x/sync]
        report:
          files: ["**/internal/report/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/api, hfcache/internal/hub, github.com/dustin/go-humanize]
        fetch:
          files: ["**/internal/fetch/*.go", "!$test"]
          deny:
            - { pkg: hfcache/proxy, desc: the proxy is above }
            - { pkg: hfcache/prefetch, desc: prefetch is above }
        mount:
          files: ["**/internal/mount/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/lru, hfcache/internal/retry, hfcache/internal/stall, hfcache/internal/worker, hfcache/storage/digest, hfcache/storage/fill, hfcache/storage/hfhome]
        peers:
          files: ["**/internal/peers/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/hub, hfcache/internal/lru, hfcache/internal/retry, hfcache/internal/stall, hfcache/storage$, hfcache/storage/digest, hfcache/storage/fill, golang.org/x/sync]
        link:
          files: ["**/internal/link/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/opens, hfcache/internal/api, hfcache/internal/hub, hfcache/internal/lru, hfcache/storage$, hfcache/storage/digest, hfcache/storage/dir, hfcache/storage/hfhome, hfcache/storage/view, golang.org/x/sys/unix]
        preload:
          files: ["**/internal/preload/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, hfcache/internal/api, hfcache/internal/catalog/inventory, hfcache/internal/hub, hfcache/internal/opens, hfcache/internal/retry, hfcache/prefetch/pick, hfcache/storage$, hfcache/storage/digest, hfcache/storage/hfhome, hfcache/storage/view, golang.org/x/sync, golang.org/x/sys/unix]
        node:
          files: ["$all", "!**/cmd/hfcache/*.go", "!$test"]
          deny:
            - { pkg: hfcache/internal/node, desc: only cmd opens a cache }
        proxy:
          files: ["**/proxy/**/*.go", "**/proxy/*.go", "!$test"]
          deny:
            - { pkg: hfcache/prefetch, desc: prefetch is a client of the proxy }
        prefetch:
          files: ["**/prefetch/**/*.go", "**/prefetch/*.go", "!$test"]
          deny:
            - { pkg: hfcache/proxy, desc: prefetch reaches the proxy only over HTTP }
            - { pkg: hfcache/internal/catalog, desc: prefetch reaches the catalog only over HTTP }
        fake-hub:
          files: ["**/internal/testkit/hubtest/*.go", "!$test"]
          deny:
            - { pkg: hfcache/, desc: the fake Hub shares no code with the product }
        fiber:
          files: ["$all", "!**/proxy/*.go"]
          deny:
            - { pkg: github.com/gofiber, desc: only proxy uses Fiber }
            - { pkg: github.com/valyala/fasthttp, desc: only proxy uses Fiber }
        badger:
          files: ["$all", "!**/storage/index/*.go", "!**/storage/migrate/*.go"]
          deny:
            - { pkg: github.com/dgraph-io/badger, desc: only storage/index uses Badger and storage/migrate reads its files }
        s3:
          files: ["$all", "!**/storage/bucket/s3*.go", "!**/internal/testkit/s3test/*.go"]
          deny:
            - { pkg: github.com/minio, desc: only storage/bucket uses the S3 client }
        cobra:
          files: ["$all", "!**/cmd/hfcache/*.go"]
          deny:
            - { pkg: github.com/spf13, desc: only cmd reads flags }
  exclusions:
    rules:
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(\)$'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
