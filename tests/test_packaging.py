"""Tests the wheel in a project whose packages have the same names as blendcheck's source directories."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

from conftest import ROOT, SOURCE_OVER_CASE, read_statuses

DIRECTORIES = ("conformance", "references", "reports", "runners")


def run_command(*command):
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""})
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_wheel_installs_one_top_level_package_and_shadows_no_user_package(tmp_path):
    run_command(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.partition("/")[0] for name in archive.namelist() if ".dist-info" not in name} == {"blendcheck"}

    venv.create("venv")
    python = tmp_path / "venv/bin/python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # Reuse this environment's dependencies. Its editable blendcheck is excluded, as nested .pth files are not read.
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run_command(python, "-c", "import blendcheck; print(blendcheck.__file__)").startswith(str(site_packages))

    for name in DIRECTORIES:
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("IS_USER_PACKAGE = True")
    (tmp_path / "conformance/test_user.py").write_text(
        "from reports import IS_USER_PACKAGE\ndef test(): assert IS_USER_PACKAGE\n"
    )
    assert "1 passed" in run_command(python, "-m", "pytest", "conformance")
    assert "3 passed" in run_command(python, "-m", "pytest", "conformance", f"--blendcheck={SOURCE_OVER_CASE}")
    run_command(tmp_path / "venv/bin/blendcheck", "run", SOURCE_OVER_CASE, "scene.rgba8.over.scissored")
    assert set(read_statuses(tmp_path / "blendcheck-results").values()) == {"Pass"}
    assert "corpus." in run_command(python, "-m", "blendcheck", "list", "--profile", "quick")


def test_clone_without_symlinks_builds_and_imports(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    for name in DIRECTORIES:
        # With core.symlinks=false, git checks out a symlink as a text file that contains the link target.
        link = clone / "src/blendcheck" / name
        link_target = os.readlink(link)
        link.unlink()
        link.write_text(link_target)
    run_command(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", "dist", clone)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as archive:
        archive.extractall("installed")
    for directory in ("installed", clone / "src"):
        script = (
            f"import sys; sys.path[0] = {str(directory)!r}; import blendcheck.references.gl as m; print(m.__file__)"
        )
        assert str(tmp_path) in os.path.abspath(run_command(sys.executable, "-c", script))
