version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Roots, sampling and logging are deprecated in 2026-07-28, and servers of both eras still use them.
      - linters: [staticcheck]
        text: 'SA1019: .*(roots|sampling|logging) feature is deprecated'
      # An error about a field begins with the field's name.
      - linters: [staticcheck]
        text: 'ST1005: error strings should not be capitalized'
formatters:
  enable:
    - gofmt
    - goimports
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
