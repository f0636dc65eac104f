# What the scripts here share. They run from the repository's root.
set -euo pipefail

revisions=(2025-11-25 2026-07-28)
cache=.cache/conformance
suite=$cache/node_modules/@modelcontextprotocol/conformance
results=$cache/results

die() { echo "conformance: $*" >&2; exit 1; }

# required client|server REVISION lists the scenarios that a revision requires.
required() { sed -n "/^$1:/,/^[a-z]/s/^ *- //p" "$suite/requirements/$2.yaml"; }
