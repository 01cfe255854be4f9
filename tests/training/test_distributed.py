"""Two real processes make the updates of one, also after both are killed."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from accelerate.commands.config.config_args import load_config_from_file

from tests.support.servers import free_port
from tests.support.tiny_leo import tiny_leo
from tests.support.tiny_training import EXACT, assert_same_weights, changed_parts, mixed_chats, record, run

SCRIPT = """
import json, os, signal, sys
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from leofusion import train
from leofusion.training.trainer import LeoTrainer

step = LeoTrainer.training_step

def mortal(trainer, *args):
    print("UPDATE", trainer.state.global_step, type(trainer.model_wrapped).__name__, flush=True)
    if trainer.state.global_step == kill_at:
        trainer.accelerator.wait_for_everyone()
        os.kill(os.getpid(), signal.SIGKILL)
    return step(trainer, *args)

# accelerate turns FSDP on only for GPUs, though PyTorch shards on CPUs too.
def sharding(state, *args, set_up=AcceleratorState.__init__, **kwargs):
    set_up(state, *args, **kwargs)
    if plugin := kwargs.get("fsdp_plugin"):
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP
        state.fsdp_plugin = plugin

LeoTrainer.training_step, AcceleratorState.__init__ = mortal, sharding
for kill_at, settings in json.loads(sys.argv[1]):
    os.environ["ACCELERATE_USE_FSDP"] = str(settings["out"].endswith("sharded"))
    train(**settings)
"""
# Seven rows in threes, one a pass: a process often has no image when the other has, and at times no row at all.
SHARED = {"batch_size": 3, "micro_batch_size": 1, "epochs": 2}
RUNS = {
    "align": {"stage": "align"},
    "unfrozen": {"stage": "instruct", "unfreeze": ["second"], "gradient_checkpointing": True},
    "lora": {"stage": "instruct", "lora_rank": 2, "merge": True},
    "sharded": {"stage": "instruct"},
    "killed": {"stage": "instruct", "save_minutes": 0},
}


def launch(folder, kills):
    """Each process's exit code and output. `kills` maps the runs to make to the update that they die in."""
    paths = {"model": str(tiny_leo()), "data": str(mixed_chats())}
    jobs = [(at, EXACT | SHARED | RUNS[name] | paths | {"out": str(folder / name)}) for name, at in kills.items()]
    port = free_port()
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "ACCELERATE_USE_CPU": "true"}
    group |= {
        "FSDP_VERSION": "2",
        "FSDP_AUTO_WRAP_POLICY": "TRANSFORMER_BASED_WRAP",
        "FSDP_RESHARD_AFTER_FORWARD": "true",
    }
    processes = []
    for rank in "01":
        environment = {**os.environ, **group, "RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"}
        with open(folder / f"{rank}.log", "w") as log:
            command = [sys.executable, "-c", SCRIPT, json.dumps(jobs)]
            processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
    try:
        return [(process.wait(400), (folder / f"{rank}.log").read_text()) for rank, process in enumerate(processes)]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_make_the_updates_of_one_and_go_on_after_a_kill(tmp_path):
    for code, output in launch(tmp_path, {"align": None, "unfrozen": None, "lora": None, "sharded": None, "killed": 4}):
        assert code == -signal.SIGKILL, output[-3000:]
        assert "DistributedDataParallel" in output and "FSDPLeo" in output
    for code, output in launch(tmp_path, {"killed": None}):
        assert code == 0 and "UPDATE 4" in output and "UPDATE 3" not in output, output[-3000:]
    for name, settings in RUNS.items():
        alone = run(tmp_path / f"{name}-alone", **(SHARED | settings | {"micro_batch_size": 3}))
        assert "second_projector" in changed_parts(tiny_leo(), alone) and record(tmp_path / name)["steps"] == 6
        assert_same_weights(tmp_path / name, alone, 1e-5)
        assert record(tmp_path / name)["mean_loss"] == pytest.approx(record(alone)["mean_loss"], rel=1e-5)


@pytest.mark.parametrize(("name", "kind"), [("ddp", "MULTI_GPU"), ("fsdp", "FSDP"), ("zero2", "DEEPSPEED")])
def test_accelerate_reads_the_launch_configs(name, kind):
    path = Path(__file__).parents[2] / "examples" / "accelerate" / f"{name}.yaml"
    assert load_config_from_file(str(path)).distributed_type == kind
