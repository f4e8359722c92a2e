name: conformance

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    container:
      image: debian:12
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - name: Use the commands that need no driver
        shell: bash
        run: |
          blendcheck explain --func src_alpha,one_minus_src_alpha
          blendcheck report tests/stored/release-1/run -o report.html
          blendcheck export --profile quick
      - name: Pass the quick profile on the platform's driver
        if: runner.os == 'macOS'
        run: blendcheck run --profile quick --allow-software
      - name: Exit 3 on the runner's OpenGL 1.1 driver
        if: runner.os == 'Windows'
        shell: bash
        run: |
          exit_status=0
          blendcheck run --profile quick 2>stderr.txt || exit_status=$?
          cat stderr.txt
          test "$exit_status" -eq 3
          grep -q 'OpenGL 3.3' stderr.txt

  shard:
    runs-on: ubuntu-latest
    container: debian:12 # The baselines list the failures of Debian 12's Mesa 22.3.6.
    strategy:
      fail-fast: false
      matrix:
        target: [llvmpipe-gl, llvmpipe-gles3, softpipe-gl, zink-gl]
        shard: [1, 2]
    env:
      TARGET: ${{ matrix.target }}
      SHARD: ${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v4
      - name: Run a shard
        shell: bash
        run: |
          source scripts/setup.sh
          install_packages mesa-vulkan-drivers
          set_up_virtualenv .
          driver=${TARGET%-*}
          export LIBGL_ALWAYS_SOFTWARE=1 GALLIUM_DRIVER=$driver
          flakes=()
          if [[ $driver == zink ]]; then
            export MESA_LOADER_DRIVER_OVERRIDE=zink
            flakes=(--flakes baselines/zink-flakes.txt)
          fi
          # The verdict job reports test failures. This step fails only if the shard writes no run.json.
          blendcheck run --api "${TARGET#*-}" --require-renderer "^$driver" --baseline "baselines/$TARGET.txt" \
            "${flakes[@]}" --shard "$SHARD/2" --out shard || test -f shard/run.json
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.target }}-${{ matrix.shard }}
          path: shard

  verdict:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [llvmpipe-gl, llvmpipe-gles3, softpipe-gl, zink-gl]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-${{ matrix.target }}-*
          path: shards
      - run: blendcheck merge shards/* --out results
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: blendcheck report results --format markdown >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.target }}
          path: results
