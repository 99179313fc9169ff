#!/bin/bash
# Links the kqfold that runs the workflow into the new environment, so that jobs run that very code.
set -euo pipefail
ln -s "$KQFOLD_PACKAGE" "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/kqfold"
