#!/usr/bin/env bash
# Installs the crystal-host that this action is part of, and checks the current folder.
set -euo pipefail

# `-P` keeps the checkout, which may hold a stranger's modules, off the import path.
venv=$RUNNER_TEMP/crystal-host
"$PYTHON" -P -m venv "$venv"
programs=$venv/bin
[ -d "$programs" ] || programs=$venv/Scripts
"$programs/python" -P -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH/../.."

arguments=(--format github "--since=$CHECK_SINCE" --)
while read -r path; do
    [ -z "$path" ] || arguments+=("$path")
done <<<"$CHECK_PATHS"
exec "$programs/crystal-host" check "${arguments[@]}"
