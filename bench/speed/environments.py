"""Environments for the peers that cannot share Sage's."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bench.speed.workspace import WORK

OWN = "sage"
_PIP = ["-m", "pip", "install", "--quiet", "--no-compile"]
_PACKAGES = {
    OWN: [
        *("sage-graph", "torch", "triton", "numpy", "numba", "pyarrow"),
        *("dgl", "torch-geometric", "implicit", "faiss-cpu", "pandas", "ray"),
    ],
    "dgl2": ["dgl", "torch"],
    "pyg": ["torch-geometric", "pyg-lib", "torch"],
}
_VERSIONS = """import sys, json, importlib.metadata as m
print(json.dumps({it: m.version(it) for it in sys.argv[1:] if any(m.distributions(name=it))}))"""


def _folder(name: str) -> Path:
    return WORK / "envs" / name


def python(name: str) -> str:
    return sys.executable if name == OWN else str(_folder(name) / "bin" / "python")


def _recipe(name: str) -> list[list[str]]:
    folder, inside = str(_folder(name)), python(name)
    if name == "dgl2":  # PyPI's torch 2.2.1 does not import without its CUDA libraries
        wanted = ["torch==2.2.1", "dgl==2.1.0", "torchdata==0.7.1", "numpy<2", "pandas", "pydantic", "pyyaml"]
        return [
            [sys.executable, "-m", "venv", folder],
            [inside, *_PIP, *wanted, "packaging"],
            [inside, "-c", "import dgl.graphbolt"],
        ]
    if name == "walks":  # PecanPy needs NumPy 1
        return [[sys.executable, "-m", "venv", folder], [inside, *_PIP, "gensim==4.4.0", "pecanpy==2.0.9"]]
    # pyg-lib is not on PyPI.
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
    wanted = ["python=3.11", "pytorch=2.7.*=cpu_mkl*", "pyg-lib=0.4.0=cpu*", "pip"]
    return [
        [conda, "create", "-q", "-y", "-p", folder, "--override-channels", "-c", "conda-forge", *wanted],
        [inside, *_PIP, "torch-geometric==2.7.0", "scipy"],
        [inside, "-c", "import pyg_lib, torch_geometric"],
    ]


def install(name: str) -> str | None:
    """Create an environment unless it exists. Returns why it would not install, or None."""
    ready = _folder(name) / "ready"
    if name == OWN or ready.exists():
        return None
    print(f"Installing {name} in {_folder(name)}", file=sys.stderr)
    shutil.rmtree(_folder(name), ignore_errors=True)
    for line in _recipe(name):
        try:
            subprocess.run(line, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            return f"would not install: it needs {Path(line[0]).name}"
        except subprocess.CalledProcessError as error:
            return f"would not install: {error.stderr.strip().rpartition(chr(10))[2]}"
    ready.touch()
    return None


def versions(name: str) -> dict[str, str]:
    return dict(json.loads(subprocess.check_output([python(name), "-c", _VERSIONS, *_PACKAGES[name]])))
