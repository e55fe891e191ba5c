"""The files in deploy/, as far as they can be checked without a container engine, Kubernetes or a cloud."""

import importlib
import json
import re
import shlex
import tomllib
from pathlib import Path

import httpx
import pytest
import typer.main
import yaml
from packaging.requirements import Requirement

from sage.cli import app
from sage.cluster.session import ray_session
from sage.core.files import is_url
from sage.core.jobfile import load_job, path_slots
from tests.test_s3 import free_ports

ray = pytest.importorskip("ray")
ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text().lower(), re.MULTILINE))


def text(name):
    return (ROOT / "deploy" / name).read_text()


def options_of(program, line):
    """A command line as its program parses it, without running it."""
    _, name, *words = shlex.split(line)
    return program.commands[name].make_context(name, words).params


def test_the_image_is_built_from_files_that_exist_and_versions_that_are_pinned():
    steps = [shlex.split(line) for line in text("Dockerfile").splitlines() if re.match("COPY|RUN", line)]
    copied = {name for step in steps if step[0] == "COPY" for name in step[1:-1]}
    assert all((ROOT / name).exists() for name in copied)
    assert copied == set(re.findall(r"^!(.+)", text("Dockerfile.dockerignore"), re.MULTILINE))
    assert {"pyproject.toml", PROJECT["readme"], "sage"} <= copied
    python = re.search(r"^FROM python:([\d.]+)", text("Dockerfile"), re.MULTILINE)[1]
    assert python in Requirement(f"python{PROJECT['requires-python']}").specifier

    installs = [step for step in steps if step[1:3] == ["pip", "install"]]
    assert all("/src/constraints.txt" in step for step in installs)
    *_, package, other = installs[-1]
    extras = [PROJECT["optional-dependencies"][name] for name in Requirement(package.removeprefix("/")).extras]
    for need in map(Requirement, [*PROJECT["dependencies"], *(it for extra in extras for it in extra), other]):
        assert PINS[need.name] in need.specifier


def test_the_rayjob_runs_its_own_job_file_on_enough_workers():
    files, rayjob = yaml.safe_load_all(text("rayjob.yaml"))
    spec, cluster = rayjob["spec"], rayjob["spec"]["rayClusterSpec"]
    (path,) = map(Path, options_of(typer.main.get_command(app), spec["entrypoint"])["job"])
    pod = cluster["headGroupSpec"]["template"]["spec"]
    (mount,) = [it for it in pod["containers"][0]["volumeMounts"] if Path(it["mountPath"]) == path.parent]
    assert {"name": mount["name"], "configMap": {"name": files["metadata"]["name"]}} in pod["volumes"]

    settings = yaml.safe_load(files["data"][path.name])
    assert load_job(settings).train.workers == cluster["workerGroupSpecs"][0]["replicas"]
    assert {is_url(section[key]) for section, key in path_slots(settings)} == {True}  # pods share no disk
    assert cluster["rayVersion"] == PINS["ray"]
    sources = "".join(path.read_text() for path in (ROOT / "sage").rglob("*.py"))
    for variable in ray.runtime_env.RuntimeEnv(**yaml.safe_load(spec["runtimeEnvYAML"])).env_vars():
        assert variable in sources


def test_the_cluster_file_meets_rays_schema_and_rays_command_line():
    import jsonschema
    from ray.scripts.scripts import cli

    cluster = yaml.safe_load(text("cluster.yaml"))
    jsonschema.validate(cluster, json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text()))
    assert cluster["head_node_type"] in cluster["available_node_types"] and cluster["auth_mode"] == "token"
    head, worker = (options_of(cli, cluster[f"{kind}_start_ray_commands"][-1]) for kind in ("head", "worker"))
    assert head["head"] and worker["address"].endswith(f":{head['port']}")


@pytest.mark.parametrize("name", ["rayjob.yaml", "rayservice.yaml", "cluster.yaml"])
def test_the_image_named_is_of_this_version(name):
    assert set(re.findall(r"image: \S+/(\S+)", text(name))) == {f"{PROJECT['name']}:{PROJECT['version']}"}


def test_the_rayservice_serves_the_app_on_ray_serve(shop_model, monkeypatch):
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    (settings,) = ServeDeploySchema(
        **yaml.safe_load(yaml.safe_load(text("rayservice.yaml"))["spec"]["serveConfigV2"])
    ).applications
    module, name = settings.import_path.split(":")
    application = getattr(importlib.import_module(module), name)(
        settings.args | {"output": shop_model.published.output.url}
    )
    monkeypatch.setenv("SAGE_TOKEN", "sesame")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with (
        ray_session(1, False),
        httpx.Client(base_url=f"http://127.0.0.1:{(port := free_ports(1)[0])}", trust_env=False, timeout=120) as client,
    ):
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        try:
            serve.run(application)
            assert list(serve.status().applications["default"].deployments) == [settings.deployments[0].name]
            assert [client.get(path).status_code for path in ("/", "/health", "/similar?id=1")] == [200, 200, 401]
            found = client.get("/recommend?for=1", headers={"Authorization": "Bearer sesame"}).json()
        finally:
            serve.shutdown()
    assert [row["id"] for row in found] == shop_model.recommend([1])["id"].to_pylist()
