#!/usr/bin/env bash
# What `make demo` runs. It keeps its files in demo/, and serves until Ctrl-C.
set -euo pipefail
python=${PYTHON:-python3}
port=${PORT:-8000}
url=http://127.0.0.1:$port

has_display() {
    [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ] || { [ "$(uname)" = Darwin ] && [ -z "${SSH_CONNECTION:-}" ]; }
}

mkdir -p demo
[ -d demo/models/default ] || "$python" -m training.fit --loss asm_plus --store demo/models

: >demo/service.log
"$python" -m service --store demo/models --database sqlite:///demo/deferral.db --port "$port" 2>>demo/service.log &
service=$!
trap 'kill "$service" 2>/dev/null; wait "$service"' EXIT
until grep -q 'ready on' demo/service.log; do
    kill -0 "$service" 2>/dev/null || { cat demo/service.log; echo 'For another port: make demo PORT=8001'; exit 1; }
    sleep 0.2
done

pages="  The console:          $url/
  The reviewer's page:  $url/review"
printf '\n%s\n\n' "$pages"

# Arguments: method, path, JSON body. Python is here for certain, and curl isn't.
call() {
    "$python" -c 'import sys, httpx
method, url, body = sys.argv[1:]
reply = httpx.request(method, url, content=body, trust_env=False)
print(reply.text) if reply.is_success else sys.exit(f"{reply.text}\nTo start afresh, delete demo/.")' "$1" "$url$2" "${3:-}"
}

# A later run keeps the policy that you set, and the same rows sent again would narrow the intervals falsely.
stats=$(call GET /stats)
if [[ $stats != *'"requests":0,'* ]]; then
    echo 'The ledger has decisions from an earlier run. To start afresh, delete demo/.'
else
    call PATCH /policy '{"price": 0.25, "max_deferral_rate": 0.15, "audit_rate": 0.1,
        "max_consultations": {"count": 500, "per": "day", "pace": "none"}}' >/dev/null
    "$python" -m training.replay --url "$url" --answer --truth --save-sample demo/digit.png
    echo
    echo 'Now some rows whose cases are left for you to review.'
    "$python" -m training.replay --url "$url" --split validation --limit 150
fi

cat <<TRY

Deferral is serving.

$pages

In another terminal, try:

  curl --data-binary @demo/digit.png $url/predict
  curl -X PATCH -d '{"c0": 0.3}' $url/policy
  curl $url/stats

Ctrl-C stops it.
TRY
if has_display; then "$python" -m webbrowser -t "$url/" >/dev/null 2>&1 </dev/null & fi
wait "$service"
