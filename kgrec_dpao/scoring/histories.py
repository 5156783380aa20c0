"""Scoring users by their events, which may be later than those that a model was fitted on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.types import NEGATIVE, TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import HasParts, Scorer, ScoresHistories
from kgrec_dpao.scoring.embeddings import hop_weights_of, with_hop_weights


@dataclass(frozen=True, eq=False)
class GivenHistories(Scorer):
    """Scores user u by row u of ``histories``, whatever the scorer knew of that user."""

    scorer: ScoresHistories
    histories: Events
    are_known: bool = False  # whether the rows are numbered as the scorer's own users

    def score(self, users: np.ndarray) -> np.ndarray:
        given = self.histories.known_users
        known = users if self.are_known else None if given is None else given[users]
        own = replace(self.histories.of_users(users), known_users=known)
        return self.scorer.score_histories(own)


def scores_histories(scorer: object) -> bool:
    """Whether the scorer, with all its parts, can score users from their events alone."""
    if isinstance(scorer, HasParts):
        return all(map(scores_histories, scorer.parts.values()))
    return isinstance(scorer, ScoresHistories)


def with_histories(scorer: Scorer, histories: Events | None) -> Scorer:
    """The scorer, reading its users from ``histories`` if there are any and it can."""
    if histories is None:
        return scorer
    if not scores_histories(scorer):
        hops = hop_weights_of(scorer)  # its paths follow the events, though its vectors cannot
        return with_hop_weights(scorer, hops, histories) if hops else scorer
    assert isinstance(scorer, ScoresHistories)
    return GivenHistories(scorer, histories, are_known=True)


def excluded_items(events: Events, repeats: bool) -> sparse.csr_array:
    """User × item: what each user's list leaves out."""
    return events.where(is_excluded(events, repeats)).binary


def is_excluded(events: Events, repeats: bool) -> np.ndarray:
    """Mark the dislikes and, without ``repeats``, the targets.

    An item that the user has only viewed is not left out.
    """
    disliked = events.has_role(NEGATIVE)
    return disliked if repeats else disliked | events.has_role(TARGET)
