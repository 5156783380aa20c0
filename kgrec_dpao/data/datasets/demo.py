"""A synthetic film catalogue and its viewers, whose tastes follow the graph. Nothing is real."""

from itertools import product

import numpy as np
import pandas as pd

DEMO, DEMO_SHOP = "demo", "demo-shop"
SYNTHETIC = {
    DEMO: "Synthetic films and viewers; needs no network",
    DEMO_SHOP: "A synthetic shop with consumables and one-off purchases; needs no network",
}
N_USERS, N_FILMS, N_DIRECTORS, N_ACTORS = 600, 400, 48, 120

_GENRES = ["Comedy", "Crime", "Drama", "Fantasy", "Horror", "Romance", "Science Fiction", "Western"]
_COUNTRIES = ["Brazil", "France", "India", "Japan", "Nigeria", "Sweden"]
_FIRST_NAMES = """
    Alice Bruno Chloe Dev Elif Farid Greta Hugo Ines Jonas Keiko Luca Mina Nils Olga Pavel Quinn
    Rosa Sami Tara Umar Vera Wen Ximena Yara Zeno Anouk Basil Cora Dario
"""
_SURNAMES = """
    Alder Birch Cedar Dunmore Elwood Fenwick Garland Hollis Ingram Juniper Kestrel Larkin Marlow
    Norcross Oakes Pembroke Quill Rowan Sorrel Thorne
"""
_ADJECTIVES = """
    Amber Broken Crimson Distant Endless Frozen Gentle Hidden Iron Jade Lonely Midnight Northern
    Paper Quiet Restless Silver Twisted Velvet Wandering
"""
_NOUNS = """
    Anchor Bridge Canyon Desert Engine Forest Garden Harbour Island Journey Kingdom Lantern Mirror
    Orchard Promise River Signal Tower Valley Winter
"""


def people_names(count: int) -> list[str]:
    """Ids such as "alice" and "bruno.alder"."""
    firsts, lasts = _FIRST_NAMES.lower().split(), _SURNAMES.lower().split()
    return [*firsts, *(f"{first}.{last}" for last, first in product(lasts, firsts))][:count]


def demo_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Views (``user``, ``item``) and the films' sheet.

    Directors and actors keep to one genre. Each viewer likes a genre, two of its directors and two
    of its actors, and picks films by those and by popularity.
    """
    # RandomState's stream is frozen and the weights are whole numbers, so every machine agrees.
    rng = np.random.RandomState(0)
    n_genres, first_names, surnames = len(_GENRES), _FIRST_NAMES.split(), _SURNAMES.split()

    def people_of(genres: np.ndarray, n_people: int, each: int) -> np.ndarray:
        return genres[:, None] + n_genres * rng.randint(
            n_people // n_genres, size=(len(genres), each)
        )

    genres = rng.randint(n_genres, size=N_FILMS)
    directors, casts = people_of(genres, N_DIRECTORS, 1)[:, 0], people_of(genres, N_ACTORS, 3)
    popularity = rng.choice([1, 1, 2, 2, 3, 6], size=N_FILMS)
    titles = [
        f"The {adjective} {noun}"
        for adjective, noun in product(_ADJECTIVES.split(), _NOUNS.split())
    ]
    films = np.array([title[4:].lower().replace(" ", "-") for title in titles])

    viewers = people_names(N_USERS)
    tastes = rng.randint(n_genres, size=N_USERS)
    favourites = zip(
        tastes, people_of(tastes, N_DIRECTORS, 2), people_of(tastes, N_ACTORS, 2), strict=True
    )
    views = []
    for viewer, (genre, liked_directors, liked_actors) in zip(viewers, favourites, strict=True):
        liking = 1 + 4 * (genres == genre) + 60 * np.isin(directors, liked_directors)
        liking += 30 * np.isin(casts, liked_actors).sum(axis=1)
        tickets = rng.permutation(np.repeat(np.arange(N_FILMS), liking * popularity))
        views += [(viewer, film) for film in films[pd.unique(tickets)[: rng.randint(8, 33)]]]

    people = rng.permutation([" ".join(name) for name in product(first_names, surnames)])
    sheet = {
        "item": films,
        "title": titles,
        "genre": np.take(_GENRES, genres),
        "director": people[directors],
        "actor": ["|".join(people[N_DIRECTORS + cast]) for cast in casts],
        "country": rng.choice(_COUNTRIES, size=N_DIRECTORS)[directors],
    }
    return pd.DataFrame(views, columns=["user", "item"]), pd.DataFrame(sheet)
