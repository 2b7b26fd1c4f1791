name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target:
          - test
          - test-adapters
          - test-availability
          - test-cli
          - test-clusters
          - test-examples
          - test-images
          - test-install
          - test-mounts
          - test-platform
          - test-programs
          - test-ray-data
          - test-sandbox
          - test-upgrade
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # test-upgrade takes the release from the history
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for torch
        run: sudo rm -rf /opt/ghc /usr/local/lib/android /usr/share/dotnet
      # Ubuntu confines user namespaces, and the sandbox is a cluster inside one.
      - name: Allow user namespaces
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the suite as root
        env:
          TARGET: ${{ matrix.target }}
        run: sudo env "PATH=$PATH" make "$TARGET"
