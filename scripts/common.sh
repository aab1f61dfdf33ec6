# shellcheck shell=bash
# What scripts/test, scripts/train and .ci/run share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$(realpath -m "${TSCHED_BUILD_DIR:-$root/build}")
jobs=${TSCHED_JOBS:-$(nproc)}

has_program() { command -v "$1" >/dev/null; }

# Looks where the compiler does, and in the folders that CMake takes from the environment.
has_header() {
  local prefixes=${CMAKE_PREFIX_PATH:-}
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    CPATH="${CPATH:-}:${CMAKE_INCLUDE_PATH:-}:$prefixes:${prefixes//://include:}/include" \
      "${CXX:-c++}" -E -x c++ - &>/dev/null
}

# Installs Debian packages, or says what to install and fails.
install_packages() {
  (($#)) || return 0
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if has_program apt-get && has_program "${apt[0]}"; then
    echo "Installing $*"
    # One unreachable source need not stop the rest.
    [[ ${TSCHED_APT_IS_UPDATED:-} ]] || "${apt[@]}" update || true
    export TSCHED_APT_IS_UPDATED=1
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null && return
  fi
  echo "Please install these Debian packages, or your system's equivalents: $*" >&2
  return 1
}

# Installs what the build lacks, and any packages given.
install_dependencies() {
  local missing=("$@")
  has_program "${CXX:-c++}" || missing+=(g++)
  has_program cmake || missing+=(cmake)
  has_program ninja || missing+=(ninja-build)
  has_header range/v3/version.hpp || missing+=(librange-v3-dev)
  has_header nlohmann/json.hpp || missing+=(nlohmann-json3-dev)
  has_header doctest/doctest.h || missing+=(doctest-dev)
  has_header zlib.h || missing+=(zlib1g-dev)
  install_packages "${missing[@]}"
  has_header openblas_config.h || has_header openblas/cblas.h || install_packages libopenblas-dev ||
    echo "Going on without OpenBLAS: the host backend will be slower." >&2
  pkg-config --exists libzip 2>/dev/null || install_packages libzip-dev pkgconf ||
    echo "Going on without libzip: exported PyTorch models will not load." >&2
}

# What only some tests need. Without it, they are skipped or left out.
install_test_tools() {
  has_program mpicxx && has_program mpirun || install_packages libopenmpi-dev openmpi-bin ||
    echo "Going on without MPI: there will be one rank only." >&2
  has_program clang++-19 || install_packages clang-19 ||
    echo "Going on without Clang: the headers will not be compiled alone." >&2
  has_program chromium || install_packages chromium ||
    echo "Going on without Chromium: the plan's page will not be run." >&2
}

# Takes CMake's options. A build folder that exists keeps its generator.
configure() { CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S "$root" -B "$build" -DBUILD_TESTING=ON "$@"; }

compile() { cmake --build "$build" --parallel "$jobs" "$@"; }

# An attribute of the suite in pytest's report.
suite_count() { grep -oP "<testsuite [^>]*\b$1=\"\K[0-9]+" "$2"; }

# Prints the last line of a run, from CTest's report. The argument counts failures outside CTest.
summarize() {
  local all=0 passed=0 skipped=0 report=$build/ctest.xml
  if [[ -f $report ]]; then
    all=$(grep -c '<testcase ' "$report" || true)
    passed=$(grep -c '<testcase .*status="run"' "$report" || true)
    skipped=$(grep -c '<skipped message="SKIP_' "$report" || true)
  fi
  # A file of Python tests counts as its cases.
  local file cases bad left_out
  for file in "$build"/pytest/*.xml; do
    [[ -f $file ]] || continue
    cases=$(suite_count tests "$file") left_out=$(suite_count skipped "$file")
    bad=$(($(suite_count failures "$file") + $(suite_count errors "$file")))
    all=$((all + cases - 1)) skipped=$((skipped + left_out))
    passed=$((passed + cases - bad - left_out - (bad == 0)))
  done
  echo "$passed passed, $((all - passed - skipped + ${1:-0})) failed, $skipped skipped"
}
