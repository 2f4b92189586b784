#!/bin/bash
# Follows docs/install.md in a clean Debian 12 root, with the two debs in build/install. Run it as root.
set -euo pipefail
# shellcheck source=tests/lab/roots.sh
. "$(dirname "$0")/roots.sh"

clean=$checkout/build/clean root=$checkout/build/clean-copy
bootstrap bookworm "$clean" ca-certificates
rm -rf --one-file-system "$root"
cp -a "$clean" "$root"
inside "$root" tests/lab/install-steps.sh
rm -rf --one-file-system "$root"
