# What the default workload image offers: sh, curl, git, Python and pip.
set -eu
. /run/egress-build/build-settings.sh

missing=
command -v curl >/dev/null || missing="$missing curl"
command -v git >/dev/null || missing="$missing git"
python3 -m pip --version >/dev/null 2>&1 || missing="$missing python3-pip python3-venv"
# git pages its output with less, which a base that has all the rest may do without.
[ -z "$missing" ] || apt_install $missing less

command -v python >/dev/null || ln -s "$(command -v python3)" /usr/local/bin/python
# The container is thrown away, so pip need not protect the system's Python.
rm -f /usr/lib/python3*/EXTERNALLY-MANAGED
