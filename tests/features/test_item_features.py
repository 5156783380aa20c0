"""Text and vectors, from the tables to the graph, explanations and new items."""

import re
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.features import sentences
from kgrec_dpao.features.encoder import Content
from kgrec_dpao.graph.item_features import encode_new_items

pytestmark = pytest.mark.slow
THEMES = ["oolong leaf tea", "steel garden spade", "無線 充電器", "wool winter scarf"]
LONGEST = 40  # the words that the stand-in for a pretrained model reads
ITEMS = pd.DataFrame(
    {"item": [f"i{n}" for n in range(24)], "about": [f"{THEMES[n % 4]} no{n}" for n in range(24)]}
)
LOG = pd.DataFrame(
    [(f"u{u}", f"i{4 * ((u + k) % 6) + u % 4}", k) for u in range(20) for k in range(4)],
    columns=["user", "item", "time"],
)
VECTORS = np.eye(4, dtype=np.float32)[np.arange(24) % 4] + np.arange(24, dtype="f")[:, None] / 256


def with_text(items=ITEMS, log=LOG, **options):
    return kg.build_ckg(log, items, item_attrs={"about": "text"}, **options)


def linked(ckg, relation):
    rows = ckg.triples[ckg.triples[:, 1] == ckg.relations.positions([relation])]
    return [tuple(ckg.items.ids(row[::2] - len(ckg.users))) for row in rows]


def theme(item):
    return int(item[1:]) % 4


def features_of(ckg, *items):
    return ckg.item_features[ckg.items.positions(items)]


def test_text_gives_centred_features_and_links_items_that_read_alike():
    ckg = with_text(ITEMS.assign(about=ITEMS["about"].mask(ITEMS["item"] == "i0")))
    features = ckg.training_graph().item_features
    assert (features.dtype, len(features)) == (np.float32, 24)
    assert not features_of(ckg, "i0").any()
    np.testing.assert_allclose(features.sum(axis=0), 0, atol=1e-5)
    assert (features**2).sum() == pytest.approx(23)
    assert (ckg.graph.nodes["item"].data["features"].numpy() == features).all()
    pairs = linked(ckg, "similar_text")
    assert len(pairs) == 18 * 5 + 5 * 4
    assert all(theme(one) == theme(other) and one != other for one, other in pairs)


def test_a_graph_without_text_or_words_has_no_features(caplog):
    for ckg in (kg.build_ckg(LOG), with_text(ITEMS.assign(about="***"))):
        assert ckg.item_features is ckg.item_encoder is ckg.training_graph().item_features is None
        assert len(ckg.relations) == 0
    assert "any words" in caplog.text
    with pytest.raises(UsageError, match="no text to encode"):
        kg.build_ckg(LOG, text_encoder="tfidf")


def test_nothing_depends_on_events_after_the_cut_off():
    def graph(late_item, late_text):
        log = LOG.assign(about=LOG["item"].map(ITEMS.set_index("item")["about"]))
        late = pd.DataFrame([("u0", late_item, 9, late_text), ("u1", "i2", 9, late_text)])
        log = pd.concat([log, late.set_axis(log.columns, axis=1)], ignore_index=True)
        return with_text(None, log, valid_from=3, test_from=9).training_graph()

    one, other = graph("a", "aardvark tea"), graph("z", "winter spade")
    np.testing.assert_array_equal(one.item_features, other.item_features)
    np.testing.assert_array_equal(one.triples, other.triples)
    assert len(one.triples)


@pytest.mark.parametrize("are_telling", [True, False])
def test_validation_decides_whether_titles_are_text(are_telling):
    rng = np.random.default_rng(0)
    pairs = [(u, 20 * (u % 50) + i) for u in range(300) for i in rng.choice(20, 4, replace=False)]
    lines = np.arange(1000) // 20 if are_telling else rng.integers(50, size=1000)
    items = pd.DataFrame({"item": range(1000), "title": [f"line{n} {n * 7}" for n in lines]})
    tables = pd.DataFrame(pairs, columns=["user", "item"]).assign(time=range(1200)), items
    ckg = kg.build_ckg(*tables, split="leave-one-out")
    assert (ckg.item_features is not None) == are_telling
    said = f"The titles are {'used' if are_telling else 'not used'} as text: they change"
    assert any(choice.startswith(said) for choice in ckg.provenance["choices"])
    forced = kg.build_ckg(*tables, split="leave-one-out", titles_as_text=not are_telling)
    assert (forced.item_features is None) == are_telling


@pytest.fixture(scope="module")
def run():
    return kg.train(with_text(item_vectors=VECTORS), "kgin", epochs=3, depth=2)


def test_an_explanation_says_that_items_are_alike():
    run = kg.train(with_text(split="none"), "kgin", epochs=1, depth=2)
    texts = [path["text"] for path in run.explain("u0", "i16", k=100)["paths"]]
    assert any(
        text.startswith("You chose ") and text.count(", which reads like ") == 1 for text in texts
    )
    assert not any("similar" in text for text in texts)


def test_new_items_go_through_the_stored_encoder(run, answer):
    run.save("run")
    new = pd.DataFrame({"item": ["twin", "bare"], "About": [ITEMS["about"][2], "zzz"]})
    new.to_csv("new.csv", index=False)
    np.savez("new.npz", ids=["twin"], vectors=VECTORS[[2]])
    flags = "--items", "new.csv", "--item-vectors", "new.npz"
    assert answer("add-items", "run", *flags, "--out", "more")["added_items"] == 1
    more = kg.load_run("more")
    np.testing.assert_allclose(*features_of(more.ckg, "twin", "i2"), atol=1e-6)
    np.testing.assert_array_equal(features_of(more.ckg, "i7"), features_of(run.ckg, "i7"))
    for relation in ("similar_text", "similar_vector"):
        assert {theme(other) for one, other in linked(more.ckg, relation) if one == "twin"} == {2}
    assert theme(more.similar("twin", 1)["item"][0]) == 2
    assert run.with_items(item_vectors={"v": VECTORS[1]}).record["added_items"] == 1
    with pytest.raises(DataError, match="3 numbers, and the graph's 4"):
        run.with_items(item_vectors={"v": [1, 2, 3]})


def test_a_stored_encoder_of_every_released_format_opens():
    ckg = kg.load_ckg(Path(__file__).parents[1] / "runs" / "stored" / "format-3-text" / "graph")
    content = Content({"about": pd.Series({"twin": "oolong leaf tea small"})}, {})
    features, triples = encode_new_items(ckg, content, pd.Index(["twin"]))
    np.testing.assert_allclose(
        features.to_numpy()[:, :-2], features_of(ckg, "i0")[:, :-2], atol=1e-5
    )
    assert {"i0", "i6", "i12"} <= set(triples["tail"])


def saved(name, write):
    write(name)
    return name


WIDE = pd.DataFrame(VECTORS, ITEMS["item"])[::-1]
LISTS = pd.DataFrame({"sku": ITEMS["item"], "embedding": VECTORS.tolist()})


@pytest.mark.parametrize(
    "source",
    [
        lambda: WIDE,
        lambda: WIDE.rename_axis(None),
        lambda: WIDE.reset_index(),
        lambda: pd.DataFrame(VECTORS),
        lambda: LISTS,
        lambda: dict(zip(ITEMS["item"], VECTORS, strict=True)),
        lambda: saved("v.npy", lambda name: np.save(name, VECTORS)),
        lambda: saved("v.csv", WIDE.to_csv),
        lambda: saved("v.csv", WIDE.rename_axis(None).to_csv),
        lambda: saved("v.csv", lambda name: WIDE.to_csv(name, header=False)),
        lambda: saved("v.csv", lambda name: LISTS.to_csv(name, index=False)),
        lambda: saved("v.parquet", WIDE.rename(columns=str).to_parquet),
        lambda: saved("v.parquet", LISTS.to_parquet),
        lambda: saved("v.jsonl", lambda name: LISTS.to_json(name, orient="records", lines=True)),
    ],
)
def test_vectors_in_any_form_give_one_graph(source):
    ckg = kg.build_ckg(LOG, ITEMS[["item"]], item_vectors=source())
    centred = VECTORS - VECTORS.mean(axis=0)
    expected = centred / np.sqrt((centred**2).sum(axis=1).mean())
    np.testing.assert_allclose(features_of(ckg, *ITEMS["item"]), expected, atol=1e-6)
    assert all(theme(one) == theme(other) for one, other in linked(ckg, "similar_vector"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: VECTORS[:5], "5 rows for 24 ids"),
        (lambda: {"i0": [1, 2], "i1": [1]}, "as many for each item"),
        (lambda: {"i0": [1, np.inf]}, "'i0' holds a gap or an infinity"),
        (lambda: {"other": [1, 2]}, "spell them alike"),
        (lambda: pd.concat([WIDE, WIDE + 1]), "different vectors"),
        (lambda: WIDE.assign(colour="red"), "needs numbers"),
        (lambda: saved("v.npy", lambda name: np.save(name, np.array([{}]))), "never loaded"),
    ],
)
def test_unusable_vectors_are_refused(source, message):
    with pytest.raises(DataError, match=message):
        kg.build_ckg(LOG, ITEMS[["item"]], item_vectors=source())


@pytest.fixture
def library(monkeypatch):
    """A stand-in for sentence-transformers, whose vectors count hashed words."""
    library = SimpleNamespace(__version__="6.0.0", loaded=[], encoded=[], salt=0)

    def encode(texts, show_progress_bar):
        library.encoded += [text for text in texts if text != sentences._PROBE]
        words = (
            [zlib.crc32(word.encode(), library.salt) % 64 for word in t.split()[:LONGEST]]
            for t in texts
        )
        return np.array([np.bincount(np.array(own, int), minlength=64) for own in words])

    def tokenize(text, **_):
        return {"offset_mapping": [word.span() for word in re.finditer(r"\S+", text)]}

    def load(name, **options):
        library.loaded.append((name, options))
        if name == "absent":
            raise OSError("not found\nand a long story")
        return SimpleNamespace(encode=encode, tokenizer=tokenize, max_seq_length=LONGEST)

    library.SentenceTransformer = load
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    sentences._load.cache_clear()
    yield library
    sentences._load.cache_clear()


def test_a_pretrained_model_encodes_each_text_once_and_runs_no_code_of_its_own(library):
    ckg = with_text(text_encoder="sentence-transformers")
    [(name, options)] = library.loaded
    assert name == sentences.DEFAULT_MODEL
    assert re.fullmatch("[0-9a-f]{40}", options.pop("revision"))
    assert options == {"device": "cpu", "trust_remote_code": False}
    assert with_text(text_encoder="sentence-transformers").fingerprint == ckg.fingerprint
    assert sorted(library.encoded) == sorted(ITEMS["about"])
    assert all(theme(one) == theme(other) for one, other in linked(ckg, "similar_text"))

    kg.train(ckg, "kgin", epochs=1, depth=1).save("run")
    new = pd.DataFrame({"item": ["twin"], "about": [ITEMS["about"][1]]})
    more = kg.load_run("run").with_items(new).ckg
    np.testing.assert_array_equal(*features_of(more, "twin", "i1"))
    library.salt = 1
    with pytest.raises(DataError, match="has changed since"):
        kg.load_run("run").with_items(new)
    assert with_text(text_encoder="sentence-transformers").fingerprint != ckg.fingerprint


def test_the_end_of_a_long_text_counts_as_much_as_its_start(library):
    encoder = sentences.SentenceEncoder.named("some/model")
    whole, start, end = encoder.encode(["red " * 100 + "tea " * 100, "red", "tea"])
    assert whole @ end == pytest.approx(whole @ start, abs=0.05)


def test_a_file_in_the_caches_place_is_left_alone(library, data_dir, caplog):
    data_dir.mkdir()
    Path(data_dir, sentences.CACHE_FILE).write_text("no database " * 20)
    assert with_text(text_encoder="some/model").item_features.shape == (24, 64)
    assert "cannot be used" in caplog.text
    assert Path(data_dir, sentences.CACHE_FILE).read_text() == "no database " * 20


def test_a_missing_model_or_library_is_named(library, monkeypatch):
    with pytest.raises(DataError, match=r"Cannot load the text model absent \(not found\)"):
        with_text(text_encoder="absent")
    library.__version__ = "5.1.0"
    for installed in (library, None):
        monkeypatch.setitem(sys.modules, "sentence_transformers", installed)
        with pytest.raises(UsageError, match=r"pip install '\.\[text\]'"):
            with_text(text_encoder="some/model")
