"""What each of two processes does in ``test_resume``."""

import os
import signal
from contextlib import redirect_stdout
from pathlib import Path

import torch

from kgrec_dpao import distributed
from kgrec_dpao.commands.main import main
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.testing.graphs import two_tastes
from kgrec_dpao.training import checkpoints
from kgrec_dpao.training.trainer import Trainer


def gradients():
    """Of one step on a batch of odd size, by a full pass and on blocks. Nothing is drawn."""
    data, found = two_tastes().training_graph(), []
    for execution in ("full", "sampled"):
        torch.manual_seed(0)
        settings = {"independence_weight": 0.1, "execution": execution, "fanout": -1}
        trainer = make_plan("kgin", False, settings).sized_for(data).trainer(data, "cpu")
        model = trainer.model
        model.constrain = lambda own=model: found.append([p.grad for p in own.parameters()])
        trainer.step(trainer.batches()[0][:101], model.constant_depths())
    assert [step[0].is_sparse for step in found] == [False, True]
    return [gradient.to_dense() for step in found for gradient in step]


def die_in_the_third_epoch():
    real, steps = Trainer.step, iter(range(10**6))

    def step(*arguments):
        if next(steps) == 23 and distributed.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)

    Trainer.step = step


def train_and_lose_a_worker(rank, command):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    meeting = Path("meeting").absolute().as_uri()
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    checkpoints._WORK_PER_WRITE = 0
    found = gradients()
    if rank == 1:
        torch.save(found, "gradients.pt")
    with Path("said").open("a") as said, redirect_stdout(said):
        main([*command, "--out", "whole"], standalone_mode=False)
    die_in_the_third_epoch()
    main([*command, "--out", "broken"])
