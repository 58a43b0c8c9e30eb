#!/usr/bin/env bash
# A tour of Animus Gate in a temporary project. Set ANIMUS_BIN to skip the build.
# With --console, it ends by serving the console with a held call in it.
set -euo pipefail

if [[ -z "${ANIMUS_BIN:-}" ]]; then
    cd "$(dirname "$0")/.."
    cargo build --locked
    ANIMUS_BIN="${CARGO_TARGET_DIR:-target}/debug/animus"
fi
ANIMUS_BIN="$(realpath "$ANIMUS_BIN")"
project="$(mktemp -d)"
trap 'rm -rf "$project"' EXIT

say() { printf '\n== %s\n' "$*"; }

# Runs a command as a user of workspace-7, or as the operator.
quietly() {
    local -r who="$1"
    shift
    [[ "$who" == operator ]] || set -- "$@" --actor-json "{\"user_id\":\"$who\",\"tenant_id\":\"workspace-7\"}"
    "$ANIMUS_BIN" --project-root "$project" "$@" 2>&1
}

as() {
    printf '%s$ animus %s\n' "$1" "${*:2}"
    quietly "$@"
}

# Runs a command that must fail with the given exit code.
refused() {
    local -ri expected="$1"
    local -i code=0
    as "${@:2}" || code=$?
    ((code == expected))
}

say "Alice creates a task."
as alice subject create --title "Write the release notes" --priority p1

say "Bob is in the same tenant, and cannot find it."
refused 3 bob subject get --id TASK-001

say "The queue cannot keep actors apart, so a named policy refuses it."
refused 6 alice queue list

say "The audit trail explains all three."
as operator audit list

say "Alice runs a workflow for her task. It stops at a manual gate."
quietly operator init >/dev/null
as alice workflow execute --subject-id TASK-001
workflow="$(quietly alice workflow list | awk 'NR == 2 { print $1 }')"

say "Her agent may not approve the gate. She may."
refused 6 alice workflow phase approve --id "$workflow" --phase review --hop assistant
as alice workflow phase approve --id "$workflow" --phase review --feedback "Looks right" >/dev/null
for _ in {1..300}; do
    [[ "$(quietly alice workflow list --status completed)" == *"$workflow"* ]] && break
    sleep 0.1
done
as alice workflow list
as alice subject list

say "One policy makes her agents ask before they delete."
mkdir -p "$project/.animus/policies"
cat >"$project/.animus/policies/ask.cedar" <<'POLICY'
@id("agents-ask-to-delete")
@reason("An agent deletes a task only with a person's approval.")
forbid (principal, action == Action::"animus.subject.delete", resource)
when { context.via.model }
unless { context has approval };
POLICY
refused 6 alice subject delete --id TASK-001 --yes --hop assistant

if [[ "${1:-}" == --console ]]; then
    say "The call waits in her console. Press Ctrl-C to end the tour."
    as alice console
else
    say "Run this again with --console to decide that call in a browser."
fi
