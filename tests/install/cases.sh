#!/usr/bin/env bash
# Usage: cases.sh packages|finding|consumer
# Installs tsched as a user would, and uses it from projects outside the checkout, in a path with spaces.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../..")
scratch=$(mktemp -d --suffix ' with spaces')
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset CMAKE_BUILD_TYPE CXXFLAGS

fail() { echo "$*" && exit 1; }

# Shows a command's output only if it fails.
quietly() { "$@" >log 2>&1 || { cat log && fail "Failed: $*"; }; }

# Installs with no build, no zlib and no CUDA, and then moves the copy.
install_tsched() {
  quietly cmake -S "$root" -B tsched -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON -DTSCHED_{CUDA,MPI}=OFF
  grep -q 'apt install zlib1g-dev' log || fail "The lack of zlib went unmentioned."
  quietly cmake --install tsched --prefix "$scratch/first place"
  mv "first place" prefix
}

case_packages() {
  install_tsched
  diff -r "$root/include/tsched" prefix/include/tsched
  ! grep -rlF -e "$root/" -e "$scratch" prefix/share/cmake || fail "These files hold a path of this machine."

  quietly cpack --config tsched/CPackConfig.cmake
  tar -xf tsched/tsched-*.tar.gz
  diff -r prefix tsched-*/
  command -v dpkg-deb >/dev/null || return 0
  dpkg-deb --extract tsched/libtsched-dev_*_all.deb deb
  diff -r prefix deb/usr
  [[ $(dpkg-deb --field tsched/*.deb Depends) == *librange-v3-dev*nlohmann-json3-dev* ]] || fail "Depends is wrong."
}

configure_user() { cmake -S "$here/user" -B user -DCMAKE_PREFIX_PATH="$scratch/prefix" "$@"; }

# Takes the sentence and find_package's arguments.
expect_refusal() {
  ! configure_user -DFIND="$2" "${@:3}" >log 2>&1 || fail "find_package(tsched $2) should fail."
  tr -s ' \n' ' ' <log | grep -qF "$1" || { cat log && fail "Expected: $1"; }
}

case_finding() {
  install_tsched
  quietly configure_user -DFIND='0.1;QUIET;COMPONENTS;precompiled;OPTIONAL_COMPONENTS;cuda;distributed'
  ! grep 'tsched: ' log || fail "QUIET is not quiet."
  quietly cmake --build user
  quietly user/user
  if grep -q '^TSCHED_nvrtc_builtins_LIBRARY.*=/' user/CMakeCache.txt; then
    [[ $(ldd user/user) == *'libnvrtc-builtins'*' => /'* ]] || fail "NVRTC would have to search for its built-in functions."
  fi

  expect_refusal 'compatible with requested version "99"' '99;REQUIRED'
  expect_refusal 'Component cdua: There is no such component' 'REQUIRED;COMPONENTS;cdua'
  expect_refusal 'Component cuda: TSCHED_CUDA is off' 'REQUIRED;COMPONENTS;cuda' -DTSCHED_CUDA=OFF
  local nothing=(-U 'TSCHED_*' -DCMAKE_FIND_ROOT_PATH="$scratch/empty" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY
    -DCMAKE_DISABLE_FIND_PACKAGE_{range-v3,nlohmann_json}"=ON")
  expect_refusal 'apt install librange-v3-dev' REQUIRED "${nothing[@]}"
  expect_refusal 'apt install nlohmann-json3-dev' REQUIRED
  expect_refusal 'libcudnn9-dev-cuda-13' 'REQUIRED;COMPONENTS;cuda' -DOWN_DEPENDENCIES=ON
  quietly configure_user -DFIND=REQUIRED
  mkdir -p old/include
  echo '#define CUDART_VERSION 11080' >old/include/cuda_runtime_api.h
  expect_refusal 'CUDA 13 (' 'REQUIRED;COMPONENTS;cuda' -DTSCHED_cuda_runtime_api_INCLUDE_DIR="$scratch/old/include"

  rm -r user
  quietly configure_user -DSOURCE="$root" -DTSCHED_MPI=OFF
  quietly cmake --build user
  quietly cmake --install user --prefix "$scratch/user's prefix"
  [[ -z $(find "user's prefix" -ipath '*/tsched*') ]] || fail "tsched installed itself with the user's project."
  ! grep -E '^(CMAKE_BUILD_TYPE:STRING=.|BUILD_TESTING|CPACK_|CMAKE_PROJECT_VERSION|TSCHED_(WERROR|SUITES))' user/CMakeCache.txt ||
    fail "These leaked into the user's cache."
  ! grep -E -e ' -(W|O)|ccache' user/compile_commands.json || fail "These flags leaked into the user's build."
}

# The installed copy is built and run. The fetched one is only configured, since it holds the same headers.
case_consumer() {
  install_tsched
  cp -r "$root/examples/consumer" .
  quietly cmake -S consumer -B installed -DCMAKE_PREFIX_PATH="$scratch/prefix" -DTSCHED_{CUDA,MPI}=OFF \
    -DCMAKE_CXX_FLAGS='-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wold-style-cast -Werror'
  quietly cmake --build installed
  (cd / && "$scratch/installed/consumer")

  command -v git >/dev/null || return 0
  mkdir origin
  cp -r "$root"/{CMakeLists.txt,cmake,include} origin
  git -C origin init --quiet --initial-branch=unusual
  git -C origin add .
  git -C origin -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false commit --quiet -m test
  quietly cmake -S consumer -B fetched -DTSCHED_GIT_URL=origin -DTSCHED_MPI=OFF
  diff -r "$root/include" fetched/_deps/tsched-src/include
}

"case_$1"
