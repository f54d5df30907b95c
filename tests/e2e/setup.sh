#!/usr/bin/env bash
# Put llama.cpp and a one-layer SmolLM2 into DIR. The model talks nonsense, but counts and caches like the whole one.
set -euo pipefail
dir=$1 python=$2 here=$(dirname "$0")
[ -f "$dir/smol.gguf" ] && exit 0
command -v micromamba >/dev/null || { echo "This needs micromamba, to install llama.cpp from conda-forge." >&2; exit 2; }
mkdir -p "$dir"
[ -x "$dir/llama/bin/llama-server" ] || micromamba create -q -y -p "$dir/llama" -c conda-forge 'llama.cpp=9222=cpu*'
"$python" -m pip install -q gguf huggingface_hub
"$python" "$here/make_gguf.py" "$dir/f16.gguf" 1
"$dir/llama/bin/llama-quantize" "$dir/f16.gguf" "$dir/partial.gguf" Q8_0 >/dev/null 2>&1
mv "$dir/partial.gguf" "$dir/smol.gguf"
