#!/bin/sh
# Packages a sentiment model, serves it on free ports, prints some predictions and stops.
# It needs mserve and Python on the PATH, and leaves only the model in Hugging Face's cache.
set -eu

work=$(mktemp -d)
finish() {
    mserve stop || true
    cd /
    rm -rf "$work"
}
cd "$work"
# mserve finds its servers under TMPDIR, so this keeps `mserve stop` away from any other.
export TMPDIR="$work"
trap finish EXIT
trap 'exit 1' HUP INT PIPE TERM

mkdir model_store
mserve-archive --model-name sentiment --export-path model_store --archive-format zip-store \
    --hf-model distilbert/distilbert-base-uncased-finetuned-sst-2-english

cat > config.properties <<END
inference_address=http://127.0.0.1:0
management_address=http://127.0.0.1:0
metrics_address=http://127.0.0.1:0
enable_grpc=false
END
mserve start --model-store model_store --models sentiment=sentiment.mar \
    --ts-config config.properties --ncs --disable-token-auth | tee started.txt

python3 - <<'END'
import json
import re
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

address = re.search(r"http://\S+/predictions/sentiment", Path("started.txt").read_text())
if address is None:
    sys.exit("The model did not start. The cause is above.")
client = build_opener(ProxyHandler({}))
print()
for text in ("A quietly wonderful film.", "Two hours that I will never get back."):
    with client.open(address[0], text.encode(), timeout=60) as reply:
        best = json.load(reply)[0][0]
    print(f"{best['label']}  {best['score']:.4f}  {text}")
print()
END
