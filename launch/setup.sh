# shellcheck shell=bash
# What the other scripts share. Sourcing it moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the named Debian or Ubuntu packages that are missing.
need_packages() {
  local package missing=() sudo=()
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on, in the hope that these are there: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" ok installed" ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing missing packages: ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs Python packages into a virtual environment at the path given first, once.
need_wheels() {
  local folder=$1
  shift
  [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
  need_packages python3-venv
  echo "Installing into $folder: $*"
  python3 -m venv "$folder"
  "$folder/bin/pip" install -q --no-compile --disable-pip-version-check "$@"
  echo "$*" >"$folder/installed"
}

# Without a CUDA toolkit, takes the parts that the build uses from NVIDIA's Python packages.
need_cuda() {
  command -v nvcc >/dev/null || [[ -e ${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h ]] && return
  need_wheels build/cuda 'nvidia-cuda-nvrtc==13.5.*' 'nvidia-cuda-runtime==13.5.*' 'nvidia-cuda-crt==13.5.*' \
    'nvidia-cuda-cccl>=13.3,<14' 'nvidia-nvtx==13.5.*' 'nvidia-cublas>=13.11,<14' 'nvidia-cufft>=12.5,<13' \
    'nvidia-nccl-cu13>=2.32,<3'
  local packages=("$PWD"/build/cuda/lib/python3*/site-packages/nvidia)
  export CUDA_HOME=${packages[0]}/cu13 NCCL_HOME=${packages[0]}/nccl
}

# The headers that describe attention to cuDNN. They are of use only where cuDNN is installed.
need_cudnn_frontend() {
  [[ -e ${CUDNN_HOME:-${CUDA_HOME:-/usr/local/cuda}}/include/cudnn.h || -e /usr/include/cudnn.h ]] || return 0
  need_wheels build/cudnn --no-deps 'nvidia-cudnn-frontend>=1.35,<2'
  local packages=("$PWD"/build/cudnn/lib/python3*/site-packages)
  export CUDNN_FRONTEND_HOME=${packages[0]}
}

# GCC 16 and CMake 4.4 are the user's to install.
need_build_tools() {
  need_packages ninja-build libopenmpi-dev openmpi-bin nlohmann-json3-dev libcli11-dev \
    libopenblas-dev libkissfft-dev libucx-dev
  need_cudnn_frontend
}

need_test_tools() {
  need_build_tools
  need_packages libgtest-dev libgmock-dev libpcre2-dev python3
  need_cuda
}

# For the Python package and its tests.
need_python() {
  need_packages python3-dev graphviz iproute2
  need_wheels build/python 'nanobind>=3.1,<4' 'torch>=2.16,<3' 'numpy>=2.4,<3' 'jax>=0.10' 'mpi4py>=4.1,<5' \
    'matplotlib>=3.11,<4' 'mypy>=2.5,<3' 'pytest>=9.2,<10'
}
