#!/usr/bin/env bash
# What `make demo` runs. It keeps its files in demo/, and serves until Ctrl-C.
set -euo pipefail
python=${PYTHON:-python3}
port=${PORT:-8000}
url=http://127.0.0.1:$port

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

"$python" -m training.replay --url "$url" --save-sample demo/digit.png

cat <<TRY

Deferral is serving on $url. In another terminal, try:

  curl --data-binary @demo/digit.png $url/predict
  curl -X PATCH -d '{"c0": 0.3}' $url/policy
  curl -d '{"reviewer": "me"}' $url/reviews/claim
  curl $url/stats

Ctrl-C stops it.
TRY
wait "$service"
