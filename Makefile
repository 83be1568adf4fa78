SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

# The cloud SDKs must never leave loopback, even in a test that forgets to say so.
LOOPBACK := AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test GCE_METADATA_HOST=127.0.0.1:1
NO_SDKS := -tags noaws,nogce

.PHONY: help run build test test-unit test-e2e lint

help: ## List the targets
	@grep -h '^[a-z0-9-]*:.* ## ' $(MAKEFILE_LIST) | awk -F ':.* ## ' '{ printf "  %-12s %s\n", $$1, $$2 }'

run: ## Start a cluster on loopback with Ballast and a sample Service; FLAGS go to the daemon
	@assets=$$(scripts/control-plane); \
	echo "Building, without the cloud SDKs (a few minutes the first time)"; \
	go build -v $(NO_SDKS) -o .sandbox/bin/ ./cmd/... ./internal/cmd/sandbox 2>&1 | scripts/progress; \
	exec .sandbox/bin/sandbox -assets "$$assets" -bin .sandbox/bin -- $(FLAGS)

build: ## Build the daemon and the kubectl plugin into bin/
	go build -buildvcs=auto -o bin/ ./cmd/...

test: test-unit test-e2e ## Run the unit and end-to-end tests

test-unit:
	$(LOOPBACK) go test -race $$(go list ./... | grep -v '/ballast/test/')

test-e2e:
	assets=$$(scripts/control-plane); \
	$(LOOPBACK) KUBEBUILDER_ASSETS=$$assets go test -count=1 -p 1 -timeout 25m ./test/...
