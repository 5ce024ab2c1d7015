name: Checks
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      # The last is python3. The other one runs the newest jax.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.11
      - name: Install nvcc, qemu and the Arm compiler
        run: |
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i cuda-keyring_1.1-1_all.deb
          rm cuda-keyring_1.1-1_all.deb
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends cuda-minimal-build-13-0 qemu-user g++-aarch64-linux-gnu
          echo /usr/local/cuda-13.0/bin >> "$GITHUB_PATH"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run ${{ github.event_name == 'schedule' && 'tests exhaustive' || '' }}
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install . flatbuffers pytest pytest-xdist
      - run: python -m pytest -n auto -m "(kernels or threads) and not (slow or extras or exhaustive)"
