TOOLS := .tools
PYTHON := $(TOOLS)/python/bin/python
GOLANGCI_VERSION := 2.12.2
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint

.PHONY: web web-lint wheel package build notebooks demo test test-slow test-python python llama prometheus clickhouse lint bench

build:
	go build -o bin/steplens ./cmd/steplens

# The wheel and the package have the same portable binary, which takes micromamba, mamba or conda for its compiler.
wheel: $(TOOLS)/wheel/installed
	rm -f dist/*.whl
	$(TOOLS)/wheel/bin/python -m build --wheel --outdir dist .
	$(TOOLS)/wheel/bin/python scripts/check_wheel.py dist/*.whl

$(TOOLS)/wheel/installed: scripts/requirements-wheel.txt
	scripts/conda-env "$(CURDIR)/$(TOOLS)/wheel" python=3.10 pip
	$(TOOLS)/wheel/bin/python -m pip install --quiet --root-user-action ignore --requirement $<
	touch "$@"

package: VERSION ?= $(shell git describe --tags --always --dirty)
package: NAME = steplens-$(VERSION)-$(shell go env GOOS)-$(shell go env GOARCH)
package:
	rm -rf "dist/$(NAME)"
	scripts/portable-binary "dist/$(NAME)/steplens" "$(VERSION)"
	cp -R LICENSE README.md CHANGELOG.md docs deploy "dist/$(NAME)"
	tar -C dist -czf "dist/$(NAME).tar.gz" "$(NAME)"

# The demo has a data folder of its own, and takes no OTLP port from a real server.
demo: UI ?= 127.0.0.1:16686
demo: CAPTURES = $(filter-out %/truth.json,$(wildcard $(foreach job,train rl serve,testdata/captures/$(job)-*/*)))
demo: build
	bin/steplens report testdata/captures/train-slow-compute/otlp.jsonl.gz
	@rm -rf bin/demo-data
	@echo && bin/steplens import --data bin/demo-data $(CAPTURES)
	@printf '\nThis run and the other captures are at http://$(UI)/ until Ctrl-C.\n\n'
	@bin/steplens serve --data bin/demo-data --otlp-grpc off --otlp-http off --ui $(UI)

# The viewer's bundle is committed, so only a change under web/ needs Node.
web: web/node_modules
	cd web && npm run --silent build

web-lint: web/node_modules
	cd web && npm run --silent lint

web/node_modules: web/package-lock.json
	cd web && npm ci --ignore-scripts --no-audit --no-fund
	touch "$@"

# Live jobs are timed by the clock, so they run last and alone. Outside CI, a
# machine on which Python cannot be installed skips the tests that need it.
#
# GOTESTFLAGS, such as -race, spares the tests of the built binary, and the slow
# ones of simulations, parsers and SQL: the command's own run the same code.
SLOW_PACKAGES = /bench/|/internal/(analysis/|store/clickhouse/.*sql|(query/clickhousesql|receive/tracefile|record|record/otlpjson|report/terminal|support/stats|store/local/part)$$)
SLOW_TESTS = TestEveryCaptureGivesTheSameReport|TestContractOnTwoShards|TestAnyCuts|TestALongLifeEnds|TestALongPickle
# Vetting is left to `make lint`. Here it would go through every dependency again.
GOTEST = go test -vet=off
test: export STEPLENS_TEST_BINARY = $(CURDIR)/bin/steplens
test: build
	$(MAKE) python $(if $(CI),,|| echo "The tests that need Python will be skipped.")
	$(MAKE) notebooks $(if $(CI),,|| echo "The tests that need Jupyter or a tracker will be skipped.")
	$(MAKE) wheel $(if $(CI),,|| echo "The tests of the wheel will be skipped.")
	$(MAKE) llama $(if $(CI),,|| echo "The tests that need llama.cpp will be skipped.")
	$(MAKE) prometheus $(if $(CI),,|| echo "The tests that need Prometheus will be skipped.")
	$(MAKE) clickhouse $(if $(CI),,|| echo "The tests that need ClickHouse will be skipped.")
	$(GOTEST) $(GOTESTFLAGS) -skip '$(SLOW_TESTS)' $$(go list ./... | grep -Ev '/e2e$$|$(SLOW_PACKAGES)')
	$(MAKE) --jobs 2 test-slow test-python
	$(GOTEST) -count=1 -timeout 15m ./e2e

test-slow:
	$(GOTEST) $$(go list ./... | grep -E '$(SLOW_PACKAGES)')
	$(GOTEST) -run '$(SLOW_TESTS)' $$(grep -rlE --include '*_test.go' 'func ($(SLOW_TESTS))' ./internal | xargs -n 1 dirname | sort -u)

test-python:
	if [ -e $(TOOLS)/python/installed ]; then cd python && ../$(PYTHON) -m pytest -q; fi

python: $(TOOLS)/python/installed

$(TOOLS)/python/installed: scripts/python-env scripts/requirements.txt
	scripts/python-env "$(CURDIR)/$(TOOLS)/python"
	touch "$@"

notebooks: $(TOOLS)/notebooks/installed

$(TOOLS)/notebooks/installed: $(TOOLS)/python/installed scripts/requirements-notebooks.txt
	$(PYTHON) -m venv --clear --system-site-packages $(TOOLS)/notebooks
	$(TOOLS)/notebooks/bin/python -m pip install --quiet --no-compile --requirement scripts/requirements-notebooks.txt
	touch "$@"

llama: $(TOOLS)/llama/installed

$(TOOLS)/llama/installed:
	scripts/conda-env "$(CURDIR)/$(TOOLS)/llama" 'llama.cpp=9222=cpu*'
	touch "$@"

prometheus: $(TOOLS)/prometheus/installed

$(TOOLS)/prometheus/installed: scripts/prometheus-env
	scripts/prometheus-env "$(CURDIR)/$(TOOLS)/prometheus"
	touch "$@"

clickhouse: $(TOOLS)/clickhouse/installed

$(TOOLS)/clickhouse/installed: $(wildcard scripts/clickhouse*)
	scripts/clickhouse-env "$(CURDIR)/$(TOOLS)/clickhouse"
	touch "$@"

# golangci-lint caches results with their absolute paths. Those of another checkout
# would escape this one's exclusions, so each checkout has a cache of its own.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/$(TOOLS)/golangci-cache
lint: web-lint python $(GOLANGCI)
	go mod tidy -diff
	"$(GOLANGCI)" run
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy
	cd python && ../$(PYTHON) -m mypy

# conda-forge has it built; building it takes minutes.
$(GOLANGCI):
	scripts/conda-env "$(CURDIR)/$(dir $(@D))" golangci-lint=$(GOLANGCI_VERSION) || \
		GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

bench: build
	go run ./bench/speed
