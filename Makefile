TOOLS := .tools
PYTHON := $(TOOLS)/python/bin/python
GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

.PHONY: build demo test python lint bench

build:
	go build -o bin/steplens ./cmd/steplens

demo: build
	bin/steplens report testdata/captures/train-slow-compute/otlp.jsonl.gz

# Live jobs are timed by the clock, so they run last and alone. Outside CI, a
# machine on which Python cannot be installed skips the tests that need it.
test: export STEPLENS_TEST_BINARY = $(CURDIR)/bin/steplens
test: build
	$(MAKE) python $(if $(CI),,|| echo "The tests that need Python will be skipped.")
	go test $(GOTESTFLAGS) $$(go list ./... | grep -v /e2e$$)
	go test $(GOTESTFLAGS) -count=1 -timeout 15m ./e2e

python: $(TOOLS)/python/installed

$(TOOLS)/python/installed: scripts/python-env scripts/requirements.txt
	scripts/python-env "$(CURDIR)/$(TOOLS)/python"
	touch "$@"

lint: python $(GOLANGCI)
	go mod tidy -diff
	"$(GOLANGCI)" run
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

bench: build
	go run ./bench/speed
