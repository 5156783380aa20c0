"""Giving a graph's items features, and relations between the items that are alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.triples import join_triples, make_triples
from kgrec_dpao.data.events.ordering import distinct_rows
from kgrec_dpao.data.guess.attributes import kind_option
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.features.encoder import SIMILAR_TEXT, Content, Encoded, ItemEncoder
from kgrec_dpao.features.tfidf import TFIDF
from kgrec_dpao.features.validation import FEWEST_USERS, validation_gain
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import pair_matrix


def with_features(
    ckg: CKG, content: Content, model: str | None = None, titles_as_text: bool | None = None
) -> CKG:
    """The graph with features and similarity relations; without any content, ``ckg`` itself.

    Only the items that the training graph knows are fitted on or linked, so the test part changes
    nothing. Unless ``titles_as_text`` says, the validation pairs decide whether titles are text.
    """
    ids, n_known = ckg.items.index, len(ckg.items) - ckg.test_only_items
    if titles_as_text and not content.titles:
        raise UsageError(
            f"{option('titles_as_text', True)} needs titles; name them with "
            f"{kind_option('item', kind='label')}."
        )
    if titles_as_text is None:
        is_wanted = model is not None and not content.texts
        titles_as_text = bool(content.titles) and (is_wanted or _titles_help(ckg, content))
    if model is not None and not (content.texts or titles_as_text):
        raise UsageError(
            f"{option('text_encoder')} has no text to encode; add "
            f"{kind_option('item', kind='text')}."
        )
    if content.vectors is not None:
        _report_join(content.vectors.ids, ids[:n_known])
    elif not (content.texts or titles_as_text):
        return ckg

    model = TFIDF if model is None or model.lower() in (TFIDF, "tf-idf") else model
    encoder, encoded = ItemEncoder.fit(content, ids, n_known, titles_as_text, model)
    if encoder.text_encoder:
        sources = ["the titles"] * titles_as_text + [*map(repr, encoder.text_columns)]
        width = len(encoder.scalings[SIMILAR_TEXT].mean)
        notes.chose(
            f"The text of {' and '.join(sources)} gives each item {width} features, by "
            f"{encoder.text_encoder.name}."
        )
    elif content.texts or titles_as_text:
        notes.warn("No item of the training graph has any words in its text, so none is used.")
    if not encoder.scalings:
        return ckg
    keywords = None if encoded.keywords is None else encoded.keywords[:n_known]
    pairs = encoder.neighbours(Encoded(ids[:n_known], encoded.features[:n_known], keywords))
    return replace(
        _with_relations(ckg, pairs), item_features=encoded.features, item_encoder=encoder
    )


def encode_new_items(
    ckg: CKG, content: Content, ids: pd.Index
) -> tuple[pd.DataFrame | None, pd.DataFrame]:
    """The features of items that the graph lacks, by id, and their triples to its own items."""
    if ckg.item_encoder is None or ckg.item_features is None:
        ItemEncoder().encode(content, ids)  # which refuses vectors
        return None, join_triples([])
    n_known = len(ckg.items) - ckg.test_only_items
    known = Encoded(ckg.items.index[:n_known], ckg.item_features[:n_known], None)
    new = ckg.item_encoder.encode(content, ids)
    has_features = new.features.any(axis=1)
    if len(bare := ids[~has_features]):
        sources = [*map(repr, ckg.item_encoder.text_columns)]
        sources += ["titles"] * ckg.item_encoder.uses_titles
        sources += [option("item_vectors")] * (set(ckg.item_encoder.scalings) != {SIMILAR_TEXT})
        notes.warn(
            f"{len(bare):,} of the new items, such as {bare[0]!r}, get no features; the graph's "
            f"come from {' and '.join(sources)}."
        )
    triples = join_triples(
        make_triples("item", ids[pairs[:, 0]].array, relation, "item", known.ids[pairs[:, 1]].array)
        for relation, pairs in ckg.item_encoder.neighbours(new, known).items()
    )
    return pd.DataFrame(new.features[has_features], ids[has_features]), triples


def _report_join(with_vector: pd.Index, known: pd.Index) -> None:
    count = len(known.intersection(with_vector))
    if not count:
        raise DataError(
            f"No item (such as {known[0]!r}) has a vector (whose ids are like "
            f"{with_vector[0]!r}); spell them alike, in a column named item."
        )
    report = notes.chose if 2 * count >= len(known) else notes.warn
    report(f"{count:,} of the {len(known):,} items have a vector.")


def _titles_help(ckg: CKG, content: Content) -> bool:
    """Judged on the TF-IDF of the titles, whichever encoder is asked for."""
    titles = pd.Series(content.titles, dtype="str")
    use, leave = option("titles_as_text", True), option("titles_as_text", False)
    if any(titles.equals(text.reindex(titles.index)) for text in content.texts.values()):
        return False  # they are a text column already
    n_users, n_items = len(ckg.users), len(ckg.items) - ckg.test_only_items
    history = pair_matrix(ckg.train, n_users - ckg.test_only_users, n_items)
    valid = ckg.valid[np.diff(history.indptr)[ckg.valid[:, 0]] > 0]
    if len(np.unique(valid[:, 0])) < FEWEST_USERS:
        notes.chose(
            f"The titles are not used as text, since fewer than {FEWEST_USERS} users have "
            f"validation pairs to test that on; {use} uses them."
        )
        return False
    only_titles = Content({}, content.titles)
    _, encoded = ItemEncoder.fit(only_titles, ckg.items.index[:n_items], n_items, uses_titles=True)
    gain = validation_gain(encoded.features, history, valid, _nodes_by_item(ckg, n_items))
    result = f"they change a quick model's validation nDCG by {gain.relative:+z.1%}"
    notes.chose(
        f"The titles are used as text: {result}. {leave} leaves them out."
        if gain.is_clear
        else f"The titles are not used as text: {result}, no clear gain. {use} uses them."
    )
    return gain.is_clear


def _nodes_by_item(ckg: CKG, n_items: int) -> sparse.csr_array:
    """A row for each node that shares a triple with an item, marking those items."""
    ends = np.vstack([ckg.triples[:, ::2], ckg.triples[:, ::-2]]) - [0, len(ckg.users)]
    ends = ends[(ends[:, 1] >= 0) & (ends[:, 1] < n_items)]
    nodes, ends[:, 0] = np.unique(ends[:, 0], return_inverse=True)
    return pair_matrix(ends, len(nodes), n_items).sign()


def _with_relations(ckg: CKG, pairs: Mapping[str, np.ndarray]) -> CKG:
    """Add triples between items. Their relations stand last, so no other's number changes."""
    found = {name: rows + len(ckg.users) for name, rows in pairs.items() if len(rows)}
    relations = Vocabulary(dict.fromkeys([*ckg.relations, *found]))
    added = [
        np.insert(rows, 1, relations.positions([name]), axis=1) for name, rows in found.items()
    ]
    triples = distinct_rows(np.vstack([ckg.triples, *added]).astype(np.int32))
    return replace(ckg, relations=relations, triples=triples)
