.PHONY: help build demo test test-real lint docs snapshot

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-10s %s\n", $$1, $$2}' Makefile

build: ## Build bin/payonce
	go build -o bin/payonce ./cmd/payonce

demo: ## Run everything in one process
	go run ./cmd/payonce demo

test: ## Test on the embedded parts
	go test ./...

test-real: ## Test on Kafka and PostgreSQL; `scripts/parts.sh clean` ends them
	scripts/parts.sh start
	eval "$$(scripts/parts.sh env)" && go test -race -count=1 -timeout 15m ./...

# A cache per folder: a shared one replays findings under another clone's paths.
lint: ## Run golangci-lint and shellcheck
	GOLANGCI_LINT_CACHE="$${XDG_CACHE_HOME:-$$HOME/.cache}/payonce/lint$(CURDIR)" golangci-lint run ./...
	shellcheck scripts/*.sh

docs: ## Rewrite docs/configuration.md from the flags
	go test ./cmd/payonce -run TestConfigurationPage -update

snapshot: ## Build a release's archives in bin/release, and publish nothing; needs GoReleaser
	goreleaser release --snapshot --clean --skip=docker
