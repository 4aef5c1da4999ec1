# shellcheck shell=bash
# Sourced by every script: where things live, and how missing packages are installed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export NCCLSPY_BUILD=${NCCLSPY_BUILD:-$root/build}
export NCCLSPY_CACHE=${NCCLSPY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ncclspy}
# shellcheck disable=SC2034  # The set-up scripts read it.
torch_version=2.16.0

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "this step needs root and there is no sudo. Run as root: $*"
  fi
}

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
  command -v apt-get >/dev/null ||
    fail "set-up needs Debian or Ubuntu. Elsewhere, install the equivalents of these and use cmake: $*"
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  as_root apt-get -o DPkg::Lock::Timeout=300 update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
    --no-install-recommends "${missing[@]}" >/dev/null
}

# venv_install NAME REQUIREMENT...: installs into the cached environment $NCCLSPY_CACHE/NAME, once.
venv_install() (
  local venv=$NCCLSPY_CACHE/$1 stamp
  shift
  stamp=$venv/.installed-$(printf '%s\n' "$@" | cksum | cut -d' ' -f1)
  mkdir -p "$venv"
  exec 9<"$venv"
  flock 9 # Another script may be installing there.
  [[ -e $stamp ]] && return 0
  apt_install python3 python3-venv
  say "installing $* into $venv"
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check "$@"
  touch "$stamp"
)

# site_packages NAME: where the cached environment of that name keeps its packages.
site_packages() { "$NCCLSPY_CACHE/$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

# Python's garbage collector takes a third of the time to import PyTorch, which every test job does.
collect_garbage_seldom() {
  echo 'import gc; gc.set_threshold(200_000, 50, 50)' >"$(site_packages "$1")/seldom-gc.pth"
}

run_pytest() { (cd "$root" && "$NCCLSPY_CACHE/tools/bin/python" -m pytest "$@"); }

# describe_parts FOLDER [PREFIX]: lists a folder of scripts, each with its first comment line.
describe_parts() {
  local part
  for part in "$1"/*; do
    printf '  %-16s %s\n' "${2:-}${part##*/}" "$(sed -n '2s/^# //p' "$part")"
  done
}
