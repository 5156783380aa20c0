"""Which trainer a model takes."""

from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import TrainedModel
from kgrec_dpao.models.sequential import SequentialBackbone
from kgrec_dpao.training.attention import AttentionTrainer
from kgrec_dpao.training.config import BackboneTrainerConfig, PairTrainerConfig, TrainerConfig
from kgrec_dpao.training.next_item import NextItemTrainer
from kgrec_dpao.training.steps import BackboneTrainer, PairTrainer
from kgrec_dpao.training.trainer import Trainer


def make_trainer(model: TrainedModel, config: TrainerConfig) -> Trainer:
    if isinstance(model, LayeredBackbone) and isinstance(config, BackboneTrainerConfig):
        if isinstance(model, SequentialBackbone) and model.attends:
            return AttentionTrainer(model, config)
        return (NextItemTrainer if model.is_sequential else BackboneTrainer)(model, config)
    assert isinstance(config, PairTrainerConfig)
    return PairTrainer(model, config)
