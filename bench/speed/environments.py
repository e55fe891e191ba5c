"""Environments for the peers that cannot share Sage's."""

import json
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from bench.speed.workspace import WORK

OWN = "sage"
_PACKAGES = {
    OWN: [
        *("sage-graph", "torch", "triton", "numpy", "numba", "pyarrow"),
        *("torch-geometric", "implicit", "faiss-cpu", "ray"),
    ],
    "dgl": ["dgl", "torch", "pandas"],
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
    """No peer here has a build for Sage's Python, and pyg-lib is not on PyPI."""
    conda, inside = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba"), python(name)
    from_conda = ["python=3.11", "pip", *(["pytorch=2.7.*=cpu_mkl*", "pyg-lib=0.4.0=cpu*"] if name == "pyg" else [])]
    wanted, imports = {
        # Sage's own environment has DGL 1.1.3 too, but without its Cython binding, which would slow the peer.
        "dgl": ([f"torch=={metadata.version('torch')}", "dgl==1.1.3", "pandas", "pyarrow", "safetensors"], "dgl"),
        "dgl2": (["torch==2.2.1", "dgl==2.1.0", "torchdata==0.7.1", "numpy<2", "pandas", "pydantic"], "dgl.graphbolt"),
        "pyg": (["torch-geometric==2.7.0", "scipy"], "pyg_lib, torch_geometric"),
        "walks": (["gensim==4.4.0", "pecanpy==2.0.9"], "gensim"),
    }[name]
    return [
        [
            conda,
            "create",
            "-q",
            "-y",
            "-p",
            str(_folder(name)),
            "--override-channels",
            "-c",
            "conda-forge",
            *from_conda,
        ],
        [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", inside, *wanted, "packaging", "pyyaml"],
        [inside, "-c", f"import {imports}"],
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
