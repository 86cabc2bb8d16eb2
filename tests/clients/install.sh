#!/usr/bin/env bash
# Installs the clients and servers pinned in package.json, a server written in Python, and a
# Node.js if the one on PATH is too old.
# They go in a hidden folder, which pytest, ruff and the packaging tests pass over.
set -euo pipefail
cd "$(dirname "$0")"

mkdir -p .installed
export PATH="$PWD/.installed/node/bin:$PATH"

is_recent='const [major, minor] = process.versions.node.split(".").map(Number);
process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)'
if ! node -e "$is_recent" 2>/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "The clients need Node.js 22.19 or newer. Install it, or micromamba to fetch it." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/.installed/node" -c conda-forge "nodejs>=22.19"
fi

cp package.json .installed/
cd .installed
# Other packages' install scripts fetch or compile native add-ons that no test uses.
# The date keeps later releases of indirect dependencies out. Move it when you raise a version.
npm install --before=2026-12-25T12:00:00Z --ignore-scripts --no-package-lock --no-audit --no-fund
npm rebuild @anthropic-ai/claude-code opencode-ai

# In an environment of its own, so that its version of `mcp` need not be ours.
[ -d git-server ] || python3 -m venv git-server
git-server/bin/pip install --quiet "mcp-server-git==2026.10.19"
