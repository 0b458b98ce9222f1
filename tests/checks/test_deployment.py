"""The Compose file, the Kubernetes manifests and the launchd service."""

import json
import os
import plistlib
import re
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from gramway.cache import cache_folder
from gramway.cli import conda, main
from tests.support.processes import ROOT, process, run, until

DOCKERFILE = (ROOT / "Dockerfile").read_text()
KUBERNETES = ROOT / "deploy/kubernetes"


def variables_of(*commands):
    return {param.envvar for name in commands for param in main.commands[name].params}


def ours(names):
    return {name for name in names if name.startswith("GRAMWAY_")}


@pytest.fixture
def compose(tmp_path):
    """Reads the file in a folder with no secrets yet."""
    for name in ("docker-compose.yml", "Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    program = conda.installed("docker-compose", ">=2.24") / "docker-compose"
    return lambda *flags: json.loads(
        run(program, *flags, "config", "--format", "json", cwd=tmp_path, env={})
    )


def test_compose_has_no_default_password(compose, tmp_path):
    with pytest.raises(AssertionError, match=r"run make \.env"):
        compose()
    run("make", ".env", cwd=tmp_path)
    made = dict(line.split("=") for line in (tmp_path / ".env").read_text().split())
    assert [len(secret) for secret in set(made.values())] == [48] * 3
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    config = compose()
    assert config["services"]["gateway"]["environment"]["GRAMWAY_API_KEY"] in made.values()
    assert made["REDIS_PASSWORD"] in config["configs"]["redis.conf"]["content"]


def test_making_secrets_keeps_what_is_there(compose, tmp_path):
    (tmp_path / ".env").write_text("REDIS_PASSWORD=mine\nCPU_WORKERS=0")
    run("make", ".env", cwd=tmp_path)
    first = compose()
    run("make", ".env", cwd=tmp_path)
    assert compose() == first
    assert first["services"]["worker"]["scale"] == 0
    assert first["services"]["redis"]["environment"] == {"REDISCLI_AUTH": "mine"}


def test_compose_passes_settings_on(compose, tmp_path):
    settings = {"GRAMWAY_MODEL": "a/b", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "x", "HF_TOKEN": "y"}
    (tmp_path / "gramway.env").write_text("".join(f"{n}={v}\r\n" for n, v in settings.items()))
    run("make", ".env", cwd=tmp_path)
    services = compose("--profile", "cuda")["services"]
    for name in ("gateway", "worker", "worker-cuda"):
        assert settings.items() <= services[name]["environment"].items()


def test_composes_profiles_name_what_exists_and_publish_only_on_loopback(compose, tmp_path):
    run("make", ".env", cwd=tmp_path)
    default = {"gateway", "worker", "redis", "store"}
    assert set(compose()["services"]) == default
    assert set(compose("--profile", "cuda")["services"]) == default | {"worker-cuda"}
    services = compose("--profile", "cuda", "--profile", "monitoring")["services"]
    assert set(services) == default | {"worker-cuda", "prometheus", "jaeger", "grafana"}
    for name, service in services.items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        for mount in (v["source"] for v in service.get("volumes", ()) if v["type"] == "bind"):
            assert (ROOT / os.path.relpath(mount, tmp_path)).is_dir()
        if "build" in service:
            assert f" AS {service['build']['target']}\n" in DOCKERFILE
            assert ours(service["environment"]) <= variables_of(name.partition("-")[0])


def manifests(folder):
    return list(
        yaml.safe_load_all(run(conda.installed("kustomize", ">=5") / "kustomize", "build", folder))
    )


def pod_of(found, name):
    (deployment,) = (m for m in found if (m["kind"], m["metadata"]["name"]) == ("Deployment", name))
    pod = deployment["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


@pytest.mark.parametrize("components", [[], ["gpu", "keda", "shared-models", "prometheus"]])
def test_kubernetes_manifests_are_valid_with_and_without_components(tmp_path, components):
    folder = shutil.copytree(KUBERNETES, tmp_path / "kubernetes")
    top = yaml.safe_load((folder / "kustomization.yaml").read_text())
    (folder / "kustomization.yaml").write_text(yaml.dump(top | {"components": components}))
    found = manifests(folder)
    built_in = [each for each in found if not re.search(r"keda|coreos", each["apiVersion"])]
    assert len(found) - len(built_in) == (3 if components else 0)
    for manifest in built_in:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    pod, worker = pod_of(found, "worker")
    (volume,) = pod["volumes"]
    assert volume.keys() == {"name", "persistentVolumeClaim" if components else "emptyDir"}
    assert ("cuda" in worker["image"]) == ("limits" in worker["resources"]) == bool(components)


@pytest.mark.parametrize("name", ["gateway", "worker"])
def test_a_pod_has_time_to_drain_and_only_real_settings(name):
    pod, container = pod_of(manifests(KUBERNETES), name)
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert ours(env) <= variables_of(name)
    assert pod["terminationGracePeriodSeconds"] >= int(env["GRAMWAY_DRAIN_SECONDS"]) + 30
    assert pod["securityContext"]["runAsNonRoot"]
    assert not pod["enableServiceLinks"]
    assert re.search(rf"GRAMWAY_(PROBE_)?PORT={container['ports'][0]['containerPort']}", DOCKERFILE)


def test_neither_redis_evicts_or_grows_without_limit():
    found = [m for m in manifests(KUBERNETES) if m["kind"] in ("Deployment", "StatefulSet")]
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in found]
    commands = [" ".join(each["args"]) for each in containers if each["name"] == "redis"]
    limited = [re.search(r"--maxmemory \d+gb --maxmemory-policy noeviction", c) for c in commands]
    assert list(map(bool, limited)) == [True, True]


def test_keda_reads_the_queue_that_the_workers_serve(scripted):
    found = manifests(KUBERNETES)
    (settings,) = (each["data"] for each in found if each["kind"] == "ConfigMap")
    (scaled,) = (each for each in found if each["kind"] == "ScaledObject")
    trigger = scaled["spec"]["triggers"][0]["metadata"]
    field, model = trigger["valueLocation"].split(".")
    assert model == settings["GRAMWAY_SERVED_NAME"]
    assert scripted.http.get(trigger["url"].partition(":8000")[2]).json()[field] == {"m": 0}


def test_the_launchd_services_command_joins_a_fleet_and_leaves_it(fleet, tiny, tmp_path):
    service = plistlib.loads((ROOT / "deploy/launchd/gramway.worker.plist").read_bytes())
    stack, home = fleet.gateway(), tmp_path / "a home"
    for folder in ("Library/Logs", ".config/gramway", "gramway"):
        (home / folder).mkdir(parents=True)
    (home / "gramway/.venv").symlink_to(sys.prefix)
    settings = {"REDIS": fleet.url, "MODEL": tiny["hybrid"], "SERVED_NAME": "mac", "BACKEND": "mlx"}
    settings["CACHE"] = cache_folder()  # In an empty one, it would first compile the sampler.
    lines = (f"GRAMWAY_{name}='{value}'\n" for name, value in settings.items())
    (home / ".config/gramway/worker.env").write_text("".join(lines))
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    with process(service["ProgramArguments"], env=env, stdin=subprocess.DEVNULL) as worker:
        until(lambda: stack.http.get("/v1/models/mac").is_success)
        worker.terminate()
        assert worker.wait(service["ExitTimeOut"]) == 0
    assert "Serving mac" in (home / "Library/Logs/gramway-worker.log").read_text()
