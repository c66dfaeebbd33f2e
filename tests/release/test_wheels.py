"""The source distribution builds a wheel that works, on each Python that pyproject.toml names."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.wheels

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSIONS = re.findall(r"Python :: (3\.\d+)", "\n".join(PROJECT["classifiers"]))
OLDEST_DEPENDENCIES = [each.replace(">=", "==") for each in PROJECT["dependencies"]]


def run(*command, **keywords):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, check=True, env=environment, **keywords)


def interpreter(version):
    """The one on the PATH. If that is a shim of pyenv's, the variable tells it what to run."""
    if name := shutil.which(f"python{version}"):
        command = [name, "-c", "import ensurepip, sys; print(sys.executable)"]
        environment = os.environ | {"PYENV_VERSION": version}
        found = subprocess.run(command, capture_output=True, text=True, env=environment)
        if found.returncode == 0:
            return found.stdout.strip()
    pytest.skip(f"no wheel was tested on Python {version}: no python{version} with pip is on PATH")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The source distribution, unpacked."""
    folder = tmp_path_factory.mktemp("source")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, ROOT)
    (archive,) = folder.iterdir()
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder / archive.name.removesuffix(".tar.gz")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_wheel_passes_the_smoke_test(version, source, tmp_path):
    run(interpreter(version), "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    run(python, "-m", "pip", "install", "--quiet", wheel)
    run(python, source / "tests/release/smoke.py")
    # This front end reads syntax trees and code objects, which differ between versions.
    run(python, "-m", "pip", "install", "--quiet", "pytest>=9")
    if version != sysconfig.get_python_version():  # which `make test` covers
        run(python, "-m", "pytest", "--quiet", "tests/frontends/python", cwd=source)
    if version == VERSIONS[0]:
        run(python, "-m", "pip", "install", "--quiet", *OLDEST_DEPENDENCIES)
        run(python, source / "tests/release/smoke.py")
    if version == VERSIONS[-1]:  # NumPy's newest releases leave out the oldest Python
        run(python, "-m", "pip", "install", "--quiet", "--upgrade", "numpy")
        run(python, "-m", "pytest", "--quiet", "tests/frontends/numpy", cwd=source)
