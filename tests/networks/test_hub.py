"""Pretrained weights from a mock of the hub, which each test starts on loopback."""

import errno
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

import archloom
from archloom import ArchloomError
from archloom.methods.assemble import zoo as zoo_module
from archloom.networks import hub as hub_module
from archloom.networks.donors import load_donor
from archloom.stages import teachers

COMMIT = "0123456789abcdef" * 2 + "01234567"
BUILT_IN, REPOSITORY = "test_resnet.r160_in1k", "someone/model"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.requests.append(self.path)
        repository, _, rest = self.path[1:].partition("/resolve/")
        file = Path(server.folders.get(repository, "nowhere"), rest.partition("/")[2])
        missing = (404, {"X-Error-Code": "EntryNotFound" if repository in server.folders else "RepoNotFound"})
        status, headers = (server.failures or [(200, {}) if file.is_file() else missing]).pop()
        content = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        usual = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(content).hexdigest(), "Content-Length": len(content)}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(zoo, tmp_path, monkeypatch):
    """Serves `folders` by repository, once it has answered with all its `failures`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folders, server.failures, server.requests = {f"timm/{BUILT_IN}": zoo[1], REPOSITORY: zoo[1]}, [], []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(hub_module, "_RETRY_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", [BUILT_IN, REPOSITORY, f"hf-hub:{REPOSITORY}@v2"])
def test_weights_come_with_their_commit_and_are_asked_for_once(hub, zoo, name):
    hub.failures = [(503, {})]  # one that passes
    donor = load_donor(name)
    hub.requests.clear()
    assert (donor.record.revision, load_donor(name).record, hub.requests) == (COMMIT, donor.record, [])
    assert torch.equal(
        donor.chain(32).units[0].model.conv1[0].weight, load_file(f"{zoo[1]}/model.safetensors")["conv1.0.weight"]
    )


def test_a_repository_may_hold_its_weights_in_the_older_form(hub, tmp_path):
    timm.models.save_for_hf(timm.create_model("test_resnet"), str(tmp_path / "old"), safe_serialization=False)
    hub.folders[REPOSITORY] = tmp_path / "old"
    assert load_donor(REPOSITORY).record.revision == COMMIT


@pytest.mark.parametrize("name", [BUILT_IN, REPOSITORY])
@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (404, {}, "not found, or is private. Check the name"),
        (401, {"X-Error-Code": "RepoNotFound"}, "not found, or is private"),
        (404, {"X-Error-Code": "EntryNotFound"}, "it has no (config.json|model.safetensors)"),
        (404, {"X-Error-Code": "RevisionNotFound"}, "no such revision"),
        (403, {"X-Error-Code": "GatedRepo"}, "gated. Accept its terms"),
        (401, {"X-Error-Code": "GatedRepo"}, "gated. Accept its terms"),
        (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "token is wrong"),
        (403, {}, "forbidden"),
        (429, {"Retry-After": "300"}, "too many requests"),
        (503, {}, r"server is failing \(503\)"),
    ],
)
def test_a_refusal_names_its_cause(hub, name, status, headers, message):
    hub.failures = [(status, headers)] * 9
    with pytest.raises(ArchloomError, match=message) as refusal:
        load_donor(name)
    assert "connection" not in str(refusal.value)
    assert len(hub.requests) <= 2


@pytest.mark.parametrize("name", [BUILT_IN, REPOSITORY])
def test_a_cause_on_this_machine_is_named(hub, name, monkeypatch):
    def fill_the_disk(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fill_the_disk)
    with pytest.raises(ArchloomError, match=r"hub is full. Make room"):
        load_donor(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ArchloomError, match="Unset HF_HUB_OFFLINE"):
        load_donor(name)


def test_an_outage_is_met_once_in_a_run_and_forgotten_after_it(hub, stripes):
    hub.failures = [(503, {})] * 99
    assert "(503)" in archloom.check(stripes, size=32).notes[0]
    assert len(hub.requests) == 2
    hub.failures = []
    assert load_donor(BUILT_IN).record.revision == COMMIT


@pytest.mark.slow
def test_a_run_falls_back_on_the_smaller_teacher_and_records_its_commits(
    hub, stripes, policy, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(teachers, "DEFAULT_TEACHERS", {BUILT_IN: 1e5, "test_byobnet.r160_in1k": 2e5})
    monkeypatch.setattr(zoo_module, "DEFAULT_ZOO", {BUILT_IN: 0})
    options = {
        "size": 32,
        "epochs": 1,
        "method": "finetune",
        "assemble": {"passes": 1},
        **policy("teacher.sizes = [32]"),
    }
    result = archloom.search(stripes, out=tmp_path / "run", **options)
    assert result.training.teacher.startswith(BUILT_IN)
    assert "without the teacher test_byobnet" in capsys.readouterr().err
    stored = json.loads((tmp_path / "run" / "architecture.json").read_text())
    assert [each["revision"] for each in (*result.donors, *stored["donors"])] == [COMMIT, COMMIT]
