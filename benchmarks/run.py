"""Times blendcheck, piglit and the draw-only lower bound (floor.py) in one run, and prints the ratios.

python benchmarks/run.py [native] [paths] [memory]      Needs Debian's piglit, time and chromium.
"""

import json
import os
import pickle
import shlex
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from measurement import (
    create_cache_environment,
    measure_commands,
    print_duration,
    print_ratio,
    print_row,
    sample_processes,
)
from PIL import Image
from playwright.sync_api import sync_playwright

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.cases.plan import plan_batches, select_shard_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.reports.store.journal import Journal
from blendcheck.runners.browser.launch import find_browser
from blendcheck.runners.stream.lowering import lower_script, lower_sweep

ROOT = Path(__file__).resolve().parents[1]
CORE_COUNT = len(os.sched_getaffinity(0))
PYTHON = shlex.quote(sys.executable)
BLENDCHECK = shlex.quote(str(Path(sys.executable).with_name("blendcheck")))
FLOOR_COMMAND = f"{PYTHON} {ROOT}/benchmarks/floor.py"
PIGLIT = next(Path("/usr/lib").glob("*/piglit/bin/gl-1.0-blend-func"), None)
PIGLIT_STATE_COUNT, TOTAL_STATE_COUNT = 27_552, 15**4 * 5**2
SOFTPIPE = {"GALLIUM_DRIVER": "softpipe"}
SOURCE_OVER_CASE = "blend.rgba8.add.src_alpha.one_minus_src_alpha.add.src_alpha.one_minus_src_alpha"


def build_floor_commands(run_directory):
    """Pickle the jobs of the `standard` profile into one file per core, and yield a floor.py command for each."""
    capabilities, batches = Journal(Path(run_directory)).capabilities, plan_batches(Selection())
    for core_index in range(CORE_COUNT):
        jobs = []
        for batch in (batches[index] for index in select_shard_batches(batches, core_index + 1, CORE_COUNT)):
            for row in [0] if isinstance(batch, SweepBatch) else range(len(batch)):
                try:
                    if isinstance(batch, SweepBatch):
                        sweeps = batch.iter_sweeps(np.arange(len(batch)), capabilities, 0)
                        jobs += [lower_sweep(sweep, capabilities).build_job() for _, sweep in sweeps]
                    else:
                        jobs.append(lower_script(batch.build_script(row, capabilities, 0), capabilities).build_job())
                except UnsupportedError:
                    continue
        Path(f"jobs{core_index}").write_bytes(pickle.dumps(jobs))
        yield f"{FLOOR_COMMAND} jobs{core_index}"


def measure_report_load(path):
    """Return the seconds needed to load the report at `path` and show the results of one search."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_browser("chromium", None)).new_page()
        start_time = time.perf_counter()
        page.goto(path.absolute().as_uri())
        page.fill("#search", "rgba8 dst_color")
        page.wait_for_selector("#hits li")
        return time.perf_counter() - start_time


def measure_native_runs():
    if not PIGLIT:
        sys.exit("piglit is not installed: sudo apt-get install piglit time")
    piglit_command = f"env PIGLIT_PLATFORM=surfaceless_egl {PIGLIT} -auto -fbo"
    caches = {name: create_cache_environment() for name in ("blendcheck", "piglit", "floor")}
    for label in ("empty", "warm"):
        trials = []
        # Interleave the three commands, so that variations in machine speed affect them equally.
        for _ in range(1 if label == "empty" else 3):
            caches = {name: create_cache_environment() for name in caches} if label == "empty" else caches
            standard_run = measure_commands(f"{BLENDCHECK} run --out standard", env=caches["blendcheck"])
            piglit_run = measure_commands(f"{piglit_command} --quick", env=caches["piglit"], allowed_statuses=[0])
            trials.append(
                (
                    standard_run,
                    piglit_run,
                    measure_commands(*build_floor_commands("standard"), env=caches["floor"], allowed_statuses=[0]),
                )
            )
        standard_run, piglit_run, floor_run = map(min, zip(*trials, strict=True))
        print_ratio(f"`standard`, llvmpipe, {label} cache", standard_run, piglit_run, "piglit --quick")
        print_ratio("the same", standard_run, floor_run, "the floor")
    print_duration(
        "`quick`, llvmpipe, empty cache",
        measure_commands(f"{BLENDCHECK} run --profile quick", env=create_cache_environment()),
    )

    exhaustive_command = f"{BLENDCHECK} run --profile exhaustive"
    exhaustive_run, piglit_run = (
        measure_commands(f"{exhaustive_command} --out all", env=SOFTPIPE, repeat_count=2),
        measure_commands(piglit_command, env=SOFTPIPE, repeat_count=2),
    )
    floor_commands = (f"{command} {core} {CORE_COUNT}" for core, command in enumerate(build_floor_commands("all")))
    throughput_ratio = TOTAL_STATE_COUNT / exhaustive_run.seconds / (PIGLIT_STATE_COUNT / piglit_run.seconds)
    print_row(
        "`exhaustive`, softpipe",
        f"{exhaustive_run.seconds:.2f} s",
        f"{throughput_ratio:.1f} x piglit's rate ({piglit_run.seconds:.2f} s)",
    )
    print_ratio(
        "the same",
        exhaustive_run,
        measure_commands(*floor_commands, env=SOFTPIPE, repeat_count=2, allowed_statuses=[0]),
        "the floor",
    )
    Path("zero.toml").write_text('[[limit]]\nmax_error = 0\nreason = "Fails every result that needs rounding"\n')
    failing_run = measure_commands(f"{exhaustive_command} --tolerances zero.toml --out failing", env=SOFTPIPE)
    print_ratio("the same, nearly all failing", failing_run, exhaustive_run, "the clean run")
    report_megabytes = Path("failing/report.html").stat().st_size / 1e6
    print_row("its `report.html`", f"{report_megabytes:.1f} MB")
    seconds = measure_report_load(Path("failing/report.html"))
    print_row("the same, opened and searched", f"{seconds:.2f} s")
    ten_formats = "rgba8 bgra8 rgb8 rg8 r8 rgb565 rgba4 rgb10_a2 rgba16f rgba32f"
    ten_format_run = measure_commands(
        f"{exhaustive_command} --out tenfold {' '.join(f'--format {name}' for name in ten_formats.split())}",
        env=SOFTPIPE,
    )
    for label, measurement in (
        ("`standard`", standard_run),
        ("`exhaustive`", exhaustive_run),
        ("nearly all failing", failing_run),
        ("ten formats", ten_format_run),
    ):
        print_row(f"Largest process, {label}", f"{measurement.megabytes:.0f} MB")

    fault_environment = {
        "PYTHONPATH": str(ROOT / "tests/planting"),
        "PLANTED_FAULT": "one_minus_dst_color_reads_source",
    }
    fail_fast_run = measure_commands(
        f"{BLENDCHECK} run --fail-fast", env=fault_environment | create_cache_environment(), allowed_statuses=[1]
    )
    print_duration("`--fail-fast` on a wrong factor, empty cache", fail_fast_run)
    print_duration("`--help`", measure_commands(f"{BLENDCHECK} --help", repeat_count=3))
    print_duration(
        "One named case", measure_commands(f"{BLENDCHECK} run {SOURCE_OVER_CASE}", env=create_cache_environment())
    )
    failing_case = Path("standard/failures.csv").read_text().partition(",")[0] or SOURCE_OVER_CASE
    print_duration(
        "`explain` of a failure, with case reduction",
        measure_commands(f"{BLENDCHECK} explain {failing_case} --run standard", env=caches["blendcheck"]),
    )
    for shard in (1, 2, 3):
        measure_commands(f"{exhaustive_command} --shard {shard}/3 --out shard{shard}", env=SOFTPIPE)
    for command in ("report all --format html", "compare all failing", "merge shard1 shard2 shard3 --out merged"):
        print_duration(f"`{command.split()[0]}`, exhaustive", measure_commands(f"{BLENDCHECK} {command}"))


def measure_chromium_cpu_shares():
    """Print the CPU time by process type. The renderer process includes Chromium's WebGL validation."""
    last_samples = {
        sample.pid: sample for sample in sample_processes(f"{BLENDCHECK} run --backend chromium", 0.2) if sample.command
    }
    cpu_seconds = Counter()
    for sample in last_samples.values():
        if "chromium" not in sample.command.split()[0]:
            cpu_seconds["blendcheck's Python"] += sample.cpu_seconds
        elif "--type=renderer" in sample.command:
            cpu_seconds["the page's process"] += sample.cpu_seconds
        else:
            cpu_seconds["the rest of Chromium"] += sample.cpu_seconds
    for component, component_seconds in sorted(cpu_seconds.items()):
        print_row(
            f"`standard` on Chromium: {component}",
            f"{component_seconds:.1f} s of CPU",
            f"{component_seconds / cpu_seconds.total():.0%}",
        )


def measure_backends():
    default_cache = {}  # No override: the user's shader cache, warmed by the first run of each profile.
    measure_commands(
        f"{BLENDCHECK} agent --out agent && cc -O2 agent/agent.c -o agent/agent -ldl", allowed_statuses=[0]
    )
    local_run = measure_commands(f"{BLENDCHECK} run -j 1", env=SOFTPIPE)
    remote_run = measure_commands(f"{BLENDCHECK} run --remote agent/agent", env=SOFTPIPE)
    print_ratio("`standard`, softpipe: the agent", remote_run, local_run, "one worker")
    delayed_run = measure_commands(
        f"{BLENDCHECK} run --remote '{PYTHON} {ROOT}/benchmarks/delay.py 20 agent/agent'", env=SOFTPIPE
    )
    print_ratio("the same, with 20 ms of delay each way", delayed_run, local_run, "one worker")
    hunt_run = measure_commands(f"{BLENDCHECK} hunt --seconds 15 --seed 1 --out hunt", env=SOFTPIPE)
    draw_rate = json.loads(Path("hunt/run.json").read_text())["draws"] / hunt_run.seconds / CORE_COUNT
    print_row("`hunt`, softpipe", f"{draw_rate:,.0f} checked draws per second per core")
    for profile in ("quick", "standard"):
        run_command = f"{BLENDCHECK} run --profile {profile}"
        alternative_commands = {
            "Chromium on SwiftShader": f"{run_command} --backend chromium",
            "Python API": f"{PYTHON} -c \"import blendcheck; blendcheck.run(profile='{profile}')\"",
            "pytest": f"{PYTHON} -m pytest -q --tb=no '--blendcheck=--profile {profile}'",
        }
        egl_run = measure_commands(run_command, env=default_cache, repeat_count=2)
        for label, command in alternative_commands.items():
            print_ratio(f"`{profile}`, warm: {label}", measure_commands(command, env=default_cache), egl_run, "EGL")
    measure_chromium_cpu_shares()
    for width, height in ((256, 256), (3840, 2160)):
        y, x = np.mgrid[:height, :width]
        noise = np.random.default_rng(0).integers(0, 8, (height, width, 4))
        for name, planes in (("a.png", (x, y, x + y, x - y)), ("b.png", (y, x - y, x, x + y))):
            Image.fromarray((np.stack(planes, axis=-1) // 9 + noise).astype(np.uint8)).save(name, compress_level=1)
        script = "from PIL import Image; Image.alpha_composite(*map(Image.open, ('a.png', 'b.png'))).save('c.png')"
        pillow_run = measure_commands(f'{PYTHON} -c "{script}"')
        for option in ("", " --on-driver"):
            measurement = measure_commands(
                f"{BLENDCHECK} blend a.png b.png{option}", env=default_cache, allowed_statuses=[0]
            )
            print_ratio(f"`blend{option}`, {width} x {height}", measurement, pillow_run, "Pillow's composite")
    for profile in ("quick", "exhaustive"):
        live_run = measure_commands(f"{BLENDCHECK} run 'blend.*' --profile {profile}", env=SOFTPIPE)
        export_run = measure_commands(
            f"{BLENDCHECK} export --profile {profile} --out export-{profile}", allowed_statuses=[0]
        )
        measure_commands(
            f"{PYTHON} {ROOT}/docs/examples/replay.py export-{profile} captures-{profile}",
            env=SOFTPIPE,
            allowed_statuses=[0],
        )
        print_ratio(f"`export`, {profile}", export_run, live_run, "a live run on softpipe")
        print_ratio(
            f"`judge`, {profile}",
            measure_commands(f"{BLENDCHECK} judge export-{profile} captures-{profile}"),
            live_run,
            "the same",
        )


def measure_memory():
    samples = list(sample_processes(f"{BLENDCHECK} hunt --seconds 600 --seed 1 --out hunt", 2, SOFTPIPE))
    early_megabytes, late_megabytes = (
        max(sample.megabytes for sample in samples if start <= sample.elapsed_seconds < start + 120)
        for start in (60, 480)
    )
    ratio_text = f"{late_megabytes / early_megabytes:.2f} x minutes 2 and 3 ({early_megabytes:.0f} MB)"
    print_row("Largest process, minutes 9 and 10 of a hunt", f"{late_megabytes:.0f} MB", ratio_text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="blendcheck-benchmark-") as work_directory:
        os.chdir(work_directory)
        print(f"{CORE_COUNT} cores\n\n| Work | Measured | Ratio |\n|---|---|---|")
        for part in sys.argv[1:] or ("native", "paths", "memory"):
            {"native": measure_native_runs, "paths": measure_backends, "memory": measure_memory}[part]()
