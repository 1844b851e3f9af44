#!/bin/sh
# Installs the servers that the yardstick compares with, into PEERS_VENV and TRITON_VENV.
set -eu
: "${PEERS_VENV:?name a folder for the peers}" "${TRITON_VENV:?name a folder for Triton}"

# The project's own torch and transformers, so that only the servers differ.
same=$(grep -E '^(torch|torchvision|transformers|captum)==' "$(dirname "$0")/../constraints.txt")

python3 -m venv "$PEERS_VENV"
"$PEERS_VENV/bin/pip" install $same psutil pyyaml onnx onnxscript onnxruntime \
    torchserve==0.12.0 torch-model-archiver==0.12.0 mosec==0.9.8 litserve==0.2.19

# Triton's Python backend needs NumPy 1.
python3 -m venv "$TRITON_VENV"
"$TRITON_VENV/bin/pip" install nvidia-pytriton==0.7.0 'numpy<2'
