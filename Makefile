SYSTEMS := linux darwin windows
TAGS    := interop
NPM_DIR := tests/interop/testdata/npm

# The race detector needs a supported platform and, on most, a C compiler. The
# sure test is to run some program under it. `make test RACE=` turns it off.
RACE ?= $(shell go run -race cmd/gofmt </dev/null >/dev/null 2>&1 && echo -race)

LINT_VERSION := 2.15.0
LINT_CACHED  := $(CURDIR)/.cache/golangci-lint-$(LINT_VERSION)
LINT_FOUND    = $(shell for l in golangci-lint "$$(go env GOPATH)/bin/golangci-lint" "$(LINT_CACHED)/golangci-lint"; do \
	[ "$$("$$l" version --short 2>/dev/null)" = $(LINT_VERSION) ] && echo "$$l" && break; done)

.PHONY: help demo test lint typecheck interop conformance

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: ## Watch servers fail and recover; flags go in ARGS="--seed 7"
	go run ./cmd/demo $(ARGS)

test: ## Run the tests, under the race detector if it is available
	go test $(RACE) ./...

lint: ## Run golangci-lint for each system, installing it in .cache/ if need be
	$(if $(LINT_FOUND),,GOBIN="$(LINT_CACHED)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION))
	for os in $(SYSTEMS); do \
		GOOS=$$os "$(or $(LINT_FOUND),$(LINT_CACHED)/golangci-lint)" run --allow-serial-runners --build-tags $(TAGS) ./... || exit; \
	done

typecheck: ## Build and vet for Linux, macOS and Windows
	for os in $(SYSTEMS); do \
		GOOS=$$os go build ./... && GOOS=$$os go vet -tags $(TAGS) ./... || exit; \
	done

# The servers are outside what Go's test cache sees, hence -count=1.
interop: $(NPM_DIR)/node_modules/.package-lock.json ## Test against real servers; needs Node.js, npm and ps
	go test $(RACE) -tags interop -count=1 ./tests/interop

$(NPM_DIR)/node_modules/.package-lock.json: $(NPM_DIR)/package.json $(NPM_DIR)/package-lock.json
	cd $(NPM_DIR) && npm ci --ignore-scripts --no-audit --no-fund

conformance: ## Run the official client suite; needs Linux, npm, and Node.js 22 or micromamba
	tests/conformance/run.sh $(ARGS)
