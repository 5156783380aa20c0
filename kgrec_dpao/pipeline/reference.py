"""A model's settings in words, for ``kgrec models NAME`` and the manual's reference."""

from typing import Any, Literal, NamedTuple, get_args, get_origin

from kgrec_dpao.dpao.config import DPAOConfig
from kgrec_dpao.models.lookup import Backbone
from kgrec_dpao.pipeline.plan import named_plan, setting_groups


class DescribedSetting(NamedTuple):
    name: str
    default: Any  # None where the data or validation decides
    paper: Any  # under ``recipe=paper``
    choices: tuple[Any, ...]
    meaning: str

    @property
    def shown_default(self) -> str:
        return _shown(self.default)

    @property
    def text(self) -> str:
        choices = f" One of {', '.join(map(_shown, self.choices))}." if self.choices else ""
        paper = f" recipe=paper: {_shown(self.paper)}." if self.paper != self.default else ""
        return self.meaning + choices + paper


def described_settings(backbone: Backbone) -> dict[str, list[DescribedSetting]]:
    """The settings with this model's defaults, under a title for each group that has any."""
    model = named_plan(backbone, False, {}).model
    groups = {}
    for group in setting_groups(model, bool(model.depth_sides)):
        is_dpao = group is DPAOConfig
        default, paper = (
            named_plan(backbone, is_dpao, {"recipe": recipe}).settings()
            for recipe in ("default", "paper")
        )
        title = "With DPAO" if is_dpao else "The model" if group is model.Config else "Training"
        groups[title] = [
            DescribedSetting(
                name,
                default[name],
                paper[name],
                get_args(field.annotation) if get_origin(field.annotation) is Literal else (),
                " ".join(group.meaning_of(name).split()).replace("``", ""),
            )
            for name, field in group.model_fields.items()
        ]
    return {title: rows for title, rows in groups.items() if rows}


def _shown(value: Any) -> str:
    if value is None or value == []:
        return "(unset)"
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
