"""The models, by the names that ``--backbone`` takes."""

from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.models.base import Model
from kgrec_dpao.models.ease import EASE
from kgrec_dpao.models.itemknn import ItemKNN
from kgrec_dpao.models.kgat import KGAT
from kgrec_dpao.models.kgin import KGIN
from kgrec_dpao.models.lightgcn import LightGCN
from kgrec_dpao.models.pop import Pop

MODELS: dict[str, type[Model]] = {
    "ease": EASE,
    "itemknn": ItemKNN,
    "kgat": KGAT,
    "kgin": KGIN,
    "lightgcn": LightGCN,
    "pop": Pop,
}


def find_model(backbone: str | type[Model]) -> tuple[str, type[Model]]:
    """The name and the class of a registered model, or of a caller's own class."""
    if not isinstance(backbone, str):
        return backbone.__name__.lower(), backbone
    name = backbone.strip().lower()
    if name not in MODELS:
        raise UsageError(unknown_name("backbone", backbone, MODELS))
    return name, MODELS[name]
