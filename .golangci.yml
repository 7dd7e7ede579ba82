version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        # A service may import nothing under services/ but its own folder. Each entry is a
        # prefix, so it also allows the service's own internal/ packages.
        order:
          list-mode: lax
          files: ["**/services/order/**"]
          allow: [example.com/payonce/services/order]
          deny: &services
            - pkg: example.com/payonce/services
              desc: services meet through topics and HTTP, and are wired together in cmd/payonce
        payment:
          list-mode: lax
          files: ["**/services/payment/**"]
          allow: [example.com/payonce/services/payment]
          deny: *services
        retry:
          list-mode: lax
          files: ["**/services/retry/**"]
          allow: [example.com/payonce/services/retry]
          deny: *services
        mockprovider:
          list-mode: lax
          files: ["**/services/mockprovider/**"]
          allow: [example.com/payonce/services/mockprovider]
          deny: *services
        audit:
          list-mode: lax
          files: ["**/services/audit/**"]
          allow: [example.com/payonce/services/audit]
          deny: *services
        console:
          list-mode: lax
          files: ["**/services/console/**"]
          allow: [example.com/payonce/services/console]
          deny: *services
        gateway:
          list-mode: lax
          files: ["**/services/gateway/**"]
          allow: [example.com/payonce/services/gateway]
          deny: *services
        notify:
          list-mode: lax
          files: ["**/services/notify/**"]
          allow: [example.com/payonce/services/notify]
          deny: *services
        foundations:
          list-mode: lax
          files: ["${base-path}/{provider,schemas,txkafka,retrytopic,internal}/**", "!$test"]
          deny:
            - pkg: example.com/payonce/services
              desc: shared packages know no service
        # The tests of schemas and avrojson compare our bytes with the library's.
        avro:
          list-mode: lax
          files: ["$all", "!**/internal/avrocodec/**", "!**/schemas/*_test.go", "!**/avrojson/*_test.go"]
          deny:
            - pkg: github.com/iskorotkov/avro
              desc: decode through the schemas package, which checks the bytes first
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: lax
    presets:
      # Errors of Close, Flush and printing.
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [example.com/payonce]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
