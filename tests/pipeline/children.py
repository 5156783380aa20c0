"""Processes forked from the studies' server, which has torch loaded. Each imports this file."""

import gc
import multiprocessing
import os
from importlib import import_module

from kgrec_dpao.commands.main import main

CONTEXT = multiprocessing.get_context("forkserver")


def started(target, *arguments):
    CONTEXT.set_forkserver_preload(["kgrec_dpao.studies.jobs", "optuna", "torch._dynamo"])
    child = CONTEXT.Process(target=_call, args=(dict(os.environ), target, arguments), daemon=True)
    child.start()
    return child


def _call(environment, target, arguments):
    gc.freeze()
    os.environ.update(environment)
    target(*arguments)


def run_command(arguments, is_ready):
    for module in ("kgrec_dpao.runs.train", "kgrec_dpao.graph.build"):
        import_module(module)  # so that a kill meets the work, and not its imports
    import_module("kgrec_dpao.training.checkpoints")._WORK_PER_WRITE = 0
    is_ready.set()
    main([str(argument) for argument in arguments])
