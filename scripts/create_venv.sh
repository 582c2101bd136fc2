#!/bin/sh
# Create a virtual environment with the Python version in .python-version, unless DIRECTORY already holds one.
# Usage: [PYTHON=INTERPRETER] scripts/create_venv.sh DIRECTORY
set -eu

venv_directory=$1
version=$(cat "$(dirname "$0")/../.python-version")

has_required_version() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

create_with_installed_python() {
  for interpreter in "${PYTHON:-python$version}" "python$version" python3; do
    if has_required_version "$interpreter" && "$interpreter" -m venv --clear "$venv_directory" >/dev/null 2>&1; then
      return 0
    fi
  done
  return 1
}

# uv downloads the interpreter. If uv is not installed, it is installed into a temporary environment.
create_with_uv() {
  if ! uv=$(command -v uv); then
    bootstrap_directory=$(mktemp -d)
    trap 'rm -rf "$bootstrap_directory"' EXIT
    # Outside the checkout, where .python-version does not redirect a pyenv shim to the missing version.
    (cd "$bootstrap_directory" && python3 -m venv . && bin/python -m pip install --retries 1 uv) || return 1
    uv=$bootstrap_directory/bin/uv
  fi
  "$uv" venv --clear --seed --python "$version" "$venv_directory"
}

if has_required_version "$venv_directory/bin/python" && [ -x "$venv_directory/bin/pip" ]; then
  exit 0
fi
if [ ! -f "$venv_directory/pyvenv.cfg" ] && [ -n "$(ls -A "$venv_directory" 2>/dev/null)" ]; then
  echo "VENV=$venv_directory holds files but no virtual environment: set VENV to another directory." >&2
  exit 1
fi
echo "Creating $venv_directory with Python $version."
if ! create_with_installed_python && ! create_with_uv >/dev/null 2>&1; then
  echo "fmlp requires Python $version, which is not installed and which uv could not download: install it and run make again." >&2
  exit 1
fi
