"""devices --json, --device-profile=FILE and dispatch --json."""

import json
from pathlib import Path

import pytest

import primlib as pl
from primlib.cl.profiles import profile_engine

SAVED = Path(__file__).with_name("saved") / "profile-v1.json"


def test_a_saved_profile_plans_as_its_device_does(primlib, tmp_path):
    (tmp_path / "device.json").write_text(primlib("devices --json")[1])
    assert profile_engine(f"{tmp_path}/device.json:0").backend.device == pl.Engine("opencl").backend.device
    here, there = (
        json.loads(primlib(f"dispatch --json --source {target} --matmul --dt=u8:s8:f32 64x64:64x64")[1])
        for target in ("--engine=opencl", f"--device-profile={tmp_path}/device.json")
    )
    assert here | {"engine": ""} == there | {"engine": ""} and "kernel" in here["source"]


def test_a_profile_of_version_1_supplies_the_answers_of_its_probes(primlib):
    status, out, _ = primlib(f"dispatch --json --device-profile={SAVED} --matmul --dt=bf16,f16,f4_e3m0 512x512:512x512")
    good, faulty, unbuilt = map(json.loads, out.splitlines())
    assert (status, good["version"], good["problem"]) == (1, 1, "--matmul --dt=bf16 512x512:512x512")
    [chosen] = [entry for entry in good["entries"] if entry["status"] == "chosen"]
    assert (good["impl"], chosen["plan_origin"]) == ("cl:matmul:mma_gpu", "heuristic")
    assert {"name": good["impl"], "status": "declined", "reason": "the f16 self-check disagrees"} in faulty["entries"]
    assert (unbuilt["impl"], unbuilt["reason"], unbuilt["entries"]) == (None, "the type f4_e3m0 is not implemented", [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version is 2"),
        ('"devices": [', '"devices": [], "old": [', "it has 0 devices"),
        ('"max_group": 1024,', "", "max_group is missing"),
        ('"compute_units": 108', '"compute_units": 0', "compute_units is 0"),
        ('"is_cpu": false', '"is_cpu": "no"', "is_cpu has type str"),
        ('"lanes": 1', '"lanes": 3', "lanes is '3'"),
        ("{", "", "is not a device profile"),
    ],
)
def test_a_bad_profile_is_a_usage_error(primlib, tmp_path, old, new, message):
    (tmp_path / "bad").write_text(SAVED.read_text().replace(old, new))
    status, _, err = primlib(f"dispatch --device-profile={tmp_path}/bad --eltwise 4")
    assert status == 2 and message in err
