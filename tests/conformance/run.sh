#!/usr/bin/env bash
# Runs every client scenario of the official conformance suite, and judges the result.
# With arguments it runs only the scenarios whose names hold one, and judges only those.
set -euo pipefail
cd "$(dirname "$0")/../.."

revisions=(2025-11-25 2026-07-28)
scenarios=48
least=42

cache=.cache/conformance
suite=$cache/node_modules/@modelcontextprotocol/conformance
results=$cache/results

die() { echo "conformance: $*" >&2; exit 1; }

install() {
	[[ $(uname) == Linux ]] || die "the suite runs only in a network namespace, which needs Linux"
	if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
		if [[ ! -x .cache/node-22/bin/node ]]; then
			command -v micromamba >/dev/null || die "needs Node.js 22 or later, or micromamba to install it"
			micromamba create --yes --quiet --prefix "$PWD/.cache/node-22" --channel conda-forge nodejs=22
		fi
		PATH=$PWD/.cache/node-22/bin:$PATH
	fi
	local pinned=tests/conformance/testdata/npm
	if ! cmp -s $pinned/package-lock.json $cache/installed.json; then
		mkdir -p $cache
		cp $pinned/package.json $pinned/package-lock.json $cache
		(cd $cache && npm ci --ignore-scripts --no-audit --no-fund && cp package-lock.json installed.json)
	fi
	go build -o $cache/client ./tests/conformance
}

# The suite listens on all interfaces and fetches URLs, so it gets loopback and nothing else.
if [[ ${1-} != --confined ]]; then
	install
	confine=(unshare --net)
	((EUID == 0)) || confine+=(--map-root-user)
	exec "${confine[@]}" tests/conformance/run.sh --confined "$@"
fi
shift
PATH=$PATH:/usr/sbin:/sbin
[[ $(ip -o link show up) == "" ]] || die "this is not a fresh network namespace"
ip link set lo up
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

required() { sed -n '/^client:/,/^[a-z]/s/^ *- //p' "$suite/requirements/$1.yaml"; }

log() { echo "$results/${1//\//-}.$2.log"; }

# A run passes if the suite says so and has seen a check succeed: it also approves of running none.
run() {
	local version=() file
	[[ $2 == default ]] || version=(--spec-version "$2" --force)
	file=$(log "$1" "$2")
	if node $suite/dist/index.js client --command $cache/client --scenario "$1" "${version[@]}" >"$file" 2>&1 &&
		grep -q '^Passed: [1-9]' "$file"; then
		echo "pass $1 $2"
	else
		echo "FAIL $1 $2 (see $file)"
	fi
}

# A scenario runs at each revision that requires it, or else at its own.
plan() {
	local name revision planned
	for name in $(node $suite/dist/index.js list --client | sed -n 's/^ *- \([^ ]*\).*/\1/p'); do
		planned=
		for revision in "${revisions[@]}"; do
			if grep -qxF "$name" <<<"$(required "$revision")"; then
				echo "$name $revision"
				planned=yes
			fi
		done
		[[ $planned ]] || echo "$name default"
	done
}

rm -rf $results
mkdir -p $results
summary=$results/summary.txt
export cache suite results
export -f run log
plan | grep -F "$(printf '%s\n' "$@")" | xargs -r -L 1 -P "$(nproc)" bash -c 'run "$@"' run | tee $summary

if (($#)); then
	! grep -q ^FAIL $summary
	exit
fi

ok=true
echo
for revision in "${revisions[@]}"; do
	want=$(required "$revision" | wc -l)
	got=$(grep -c "^pass .* $revision\$" $summary || true)
	echo "required for $revision: $got of $want"
	((want > 0 && got == want)) || ok=false
done
ran=$(cut -d ' ' -f 2 $summary | sort -u | wc -l)
failed=$(awk '$1 == "FAIL" { print $2 }' $summary | sort -u | wc -l)
echo "all scenarios: $((ran - failed)) of $ran"
((ran == scenarios && ran - failed >= least)) || ok=false
$ok || die "every required scenario must pass, and at least $least of $scenarios in all"
