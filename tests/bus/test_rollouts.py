"""What Kubernetes does to the only worker, with real processes and the manifests' settings."""

from concurrent.futures import ThreadPoolExecutor

import yaml

from tests.support.fleet import LONG, begun
from tests.support.jobs import decoding
from tests.support.processes import ROOT, until
from tests.support.scripted import TEMPLATE


def container(name):
    text = (ROOT / f"deploy/kubernetes/base/{name}.yaml").read_text()
    return next(yaml.safe_load_all(text))["spec"]["template"]["spec"]["containers"][0]


def setting(name, variable):
    return next(each["value"] for each in container(name)["env"] if each["name"] == variable)


def probe(stack, kind):
    return stack.http.get(container("gateway")[kind]["httpGet"]["path"]).is_success


def test_changing_the_only_workers_model_fails_no_request(fleet):
    env = {"GRAMWAY_WORKER_WAIT": setting("gateway", "GRAMWAY_WORKER_WAIT")}
    old = fleet.gateway("--drain-seconds", setting("gateway", "GRAMWAY_DRAIN_SECONDS"), env=env)
    worker = fleet.worker(drain_seconds=int(setting("worker", "GRAMWAY_DRAIN_SECONDS")))
    with ThreadPoolExecutor() as pool, begun(old) as streamed:
        whole = pool.submit(old.chat, "slow:", **LONG)
        until(lambda: decoding(fleet.keys) == 2)
        queued = old.chat("say:queued", stream=True)  # Both slots are taken.
        worker.terminate()
        worker.join(60)
        new = fleet.gateway(env=env)
        between = pool.submit(old.chat, "say:between")
        until(lambda: fleet.keys.zcard("gramway:preflight:m"))
        # The new gateway would refuse, so only the old one may be in the service.
        assert new.post().json()["error"]["code"] == "no_worker"
        assert (probe(new, "startupProbe"), probe(old, "readinessProbe")) == (False, True)

        fleet.worker(template=TEMPLATE + "{{ '' }}")  # Another fingerprint.
        assert probe(new, "startupProbe")
        old.process.terminate()
        assert streamed() == whole.result().choices[0].message.content
        assert "".join(chunk.choices[0].delta.content or "" for chunk in queued) == "queued"
        assert between.result().choices[0].message.content == "between"
    assert new.chat("say:after").choices[0].message.content == "after"
