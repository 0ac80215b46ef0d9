#!/usr/bin/env bash
# Installs the outside servers, clients and validators that the tests talk to, into .peers/.
set -euo pipefail

PYTHON_PEERS=(sekmet-fhir==0.1.1 fhirkit-rs==0.1.0 fhirpy==2.3.1)
NODE_PEERS=(
    @medplum/core@5.2.13 @medplum/definitions@5.2.13 @medplum/fhir-router@5.2.13 @medplum/hl7@5.0.10
    fhir@4.12.0 oidc-provider@9.16.1
)
NODE_VERSION=22.22.3

peers="$(cd "$(dirname "$0")/../.." && pwd)/.peers"
# The path is part of the stamp because a virtual environment does not survive a move.
stamp="$peers ${PYTHON_PEERS[*]} ${NODE_PEERS[*]} node@$NODE_VERSION"
if [[ -f "$peers/installed" && "$(cat "$peers/installed")" == "$stamp" ]]; then
    exit 0
fi
rm -rf "$peers"
mkdir -p "$peers"
cd "$peers"

"${PYTHON:-python3}" -m venv python
python/bin/pip install --quiet --disable-pip-version-check "${PYTHON_PEERS[@]}"

if command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)'; then
    mkdir -p node/bin
    ln -s "$(node -p process.execPath)" node/bin/node
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$peers/node" --override-channels --channel conda-forge \
        "nodejs=$NODE_VERSION"
else
    echo "The outside peers need Node.js 22 or later with npm, or micromamba to install it." >&2
    exit 1
fi

echo '{"private": true}' >package.json
PATH="$peers/node/bin:$PATH" npm install --loglevel error --no-audit --no-fund --ignore-scripts --save-exact \
    "${NODE_PEERS[@]}"

echo "$stamp" >installed
