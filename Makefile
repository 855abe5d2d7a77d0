VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BUILD := -trimpath -ldflags "-s -w -X main.version=$(VERSION)"
TAGS := clients,allclients,live,browser,bucket,deploy,bench,cluster,vllm

# Programs that the slower checks install for themselves.
export TOOLS_DIR ?= $(CURDIR)/.tools

.PHONY: build install dist test lint fuzz chaos bench \
	test-race test-race-quick test-clients test-clients-all test-links test-links-quick test-live test-page test-bucket test-deploy test-deploy-quick test-cluster test-vllm

build:
	CGO_ENABLED=0 go build $(BUILD) -o bin/hfcache ./cmd/hfcache

install:
	CGO_ENABLED=0 go install $(BUILD) ./cmd/hfcache

dist:
	VERSION='$(VERSION)' deploy/dist.sh

# Needs only Go. Most tests wait more than they compute, so many run at once.
# -cpu adds threads, or a cache and its fake Hub would wait behind the few that compute, and time out on each other.
# Go would reuse the results of end-to-end tests after a change, since it does not see that they build the binary.
test:
	go test -count=1 -parallel 16 -cpu 6 $(TESTFLAGS) ./...

# By default the detector unmaps its notes on each large buffer, and spends half of its time on page faults.
RACE := GORACE=clear_shadow_mmap_threshold=67108864 CGO_ENABLED=1 go test -race -cpu 6 -vet=off

test-race:
	$(RACE) -count=1 -timeout 20m -parallel 4 $(TESTFLAGS) ./...

# The detector makes tests several times slower, so this leaves out the packages without concurrency, and most end-to-end tests.
# Those that it runs reach the goroutines of the commands, which no test in a package does.
COMMAND_TESTS := ^Test(Import|Verify|RunStartsItsOwnCache|RunForwardsSignals.*|NoWait(Starts|Fills).*|SIGTERMDrains.*)$$
test-race-quick:
	packages=$$(.ci/concurrent-packages) && $(RACE) -short -timeout 15m -parallel 8 $(TESTFLAGS) $$packages
	CGO_ENABLED=1 go build -race -buildvcs=false -o bin/hfcache-race ./cmd/hfcache
	CGO_ENABLED=0 E2E_BINARY='$(CURDIR)/bin/hfcache-race' go test -count=1 -vet=off -run '$(COMMAND_TESTS)' ./internal/testkit/e2e/disk ./internal/testkit/e2e/jobs ./internal/testkit/e2e/links ./internal/testkit/e2e/serve

lint:
	TAGS=$(TAGS) .ci/lint

test-clients:
	go test -count=1 -timeout 20m -tags clients $(TESTFLAGS) ./internal/testkit/e2e/clients

test-clients-all:
	go test -count=1 -timeout 60m -tags clients,allclients $(TESTFLAGS) ./internal/testkit/e2e/clients

# The same programs on a plain client cache and a linked one. Choose some as in TESTFLAGS='-programs onnx'.
# The quick part needs no torch; the rest shares the 7 GB of test-vllm.
test-links-quick:
	go test -count=1 -timeout 20m -short -tags clients ./internal/testkit/e2e/differential $(TESTFLAGS)

test-links:
	go test -count=1 -timeout 90m -tags clients -v ./internal/testkit/e2e/differential $(TESTFLAGS)

# The only target that talks to huggingface.co.
test-live:
	go test -count=1 -timeout 30m -tags live -v $(TESTFLAGS) ./internal/testkit/e2e/live

test-page:
	go test -count=1 -tags browser $(TESTFLAGS) ./internal/testkit/e2e/page

test-bucket:
	go test -count=1 -p 1 -tags bucket $(TESTFLAGS) ./storage/bucket ./internal/fetch ./internal/testkit/e2e/bucket

test-deploy-quick:
	go test -count=1 -short -tags deploy $(TESTFLAGS) ./internal/testkit/e2e/deploy

test-deploy:
	go test -count=1 -timeout 30m -tags deploy $(TESTFLAGS) ./internal/testkit/e2e/deploy

# Two real kubelets in namespaces of their own. Needs root, cgroup v1 and apt.
test-cluster:
	go test -count=1 -timeout 60m -tags cluster -v ./internal/testkit/e2e/cluster $(TESTFLAGS)

# Installs vLLM and SGLang, which takes 7 GB. Choose cases as in TESTFLAGS='-run TestJobs/offline'.
test-vllm:
	go test -count=1 -timeout 60m -tags vllm -v ./internal/testkit/e2e/vllm $(TESTFLAGS)

CHAOS_TIME ?= 2m
CHAOS_SEED ?= 1
chaos:
	go test -count=1 -timeout 0 -v ./internal/testkit/e2e/chaos -chaos.time=$(CHAOS_TIME) -chaos.seed=$(CHAOS_SEED)

FUZZ_TIME ?= 20s
fuzz:
	for target in FuzzParseRoute FuzzParseRange FuzzNextLink; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZ_TIME) ./internal/hub || exit 1; \
	done

bench:
	go run -tags bench ./internal/testkit/bench $(BENCHFLAGS)
