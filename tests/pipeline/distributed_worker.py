"""What each of two processes does under torchrun, in ``test_resume``."""

import os
import signal
import sys

import torch

from kgrec_dpao import distributed
from kgrec_dpao.commands.main import main
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.training import checkpoints
from kgrec_dpao.training.trainer import Trainer
from tests.support import two_tastes


def gradients():
    """Of one step on a batch of odd size. With all items as negatives, nothing is drawn."""
    data, found = two_tastes().training_graph(), []
    torch.manual_seed(0)
    trainer = (
        make_plan("kgin", False, {"independence_weight": 0.1}).sized_for(data).trainer(data, "cpu")
    )
    trainer._update_means = lambda: found.extend(p.grad.clone() for p in trainer.model.parameters())
    trainer.step(trainer.batches()[0][:101], trainer.model.constant_depths())
    return found


def die_in_the_third_epoch():
    real, steps = Trainer.step, iter(range(10**6))

    def step(*arguments):
        if next(steps) == 23 and distributed.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)

    Trainer.step = step


if __name__ == "__main__":
    stage, *command = sys.argv[1:]
    checkpoints._WORK_PER_WRITE = 0
    if stage == "second":
        main(["train", "--resume", "broken"])
    with distributed.process_group("cpu"):
        found = gradients()
        if distributed.rank() == 1:
            torch.save(found, "gradients.pt")
        main([*command, "--out", "whole"], standalone_mode=False)
        sys.stdout.flush()
        die_in_the_third_epoch()
        main([*command, "--out", "broken"])
