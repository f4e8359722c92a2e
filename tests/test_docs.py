"""Runs the code examples in README.md and docs/."""

import os
import re
import subprocess
import sys

from conftest import NO_DRIVER, ROOT, SOFTPIPE, SOURCE_OVER_CASE, run_blendcheck, run_printed_command


def test_python_examples_print_the_documented_output(tmp_path):
    blocks = [
        block
        for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
        for block in re.findall(r"(?s)```python\n(.*?)```", page.read_text())
    ]
    assert blocks
    for block in blocks:
        (tmp_path / "example.py").write_text(block)
        stdout = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=True).stdout
        assert all(expected_text in stdout for expected_text in re.findall(r"print\(.*\)  # (.*)", block)), stdout


def test_toml_example_is_a_valid_tolerances_file(tmp_path):
    (tmp_path / "limits.toml").write_text(
        re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/vendors.md").read_text())[1]
    )
    assert (
        "Departs from"
        in run_blendcheck(
            "run", SOURCE_OVER_CASE, "--tolerances", "limits.toml", env=os.environ | SOFTPIPE, expected_status=0
        ).stdout
    )


def test_gitlab_script_ignores_stale_output_of_a_previous_job(tmp_path):
    script = re.search(r"(?s)  script: # The merge.*?\n(.*?)  artifacts", (ROOT / "docs/ci.md").read_text())[1]
    commands = [" ".join(command.removeprefix(">-").split()) for command in script.split("    - ")[1:]]
    (tmp_path / "fails.txt").touch()
    (tmp_path / "shards").mkdir()
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "shards/1", env=SOFTPIPE, expected_status=0)
    process = run_printed_command(
        "\n".join(["set -e", *commands]), NO_DRIVER | {"CI_NODE_INDEX": "1", "CI_NODE_TOTAL": "4"}
    )
    assert "EGL has no device" in process.stderr
    assert process.returncode == 1
