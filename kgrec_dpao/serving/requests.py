"""What a request may hold. A GET has it in its URL, and a POST as JSON."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from kgrec_dpao.inference.controls import ListControls

DEFAULT_K = 10
MAX_K, MAX_PATHS, MAX_BODY_BYTES = 1000, 100, 1 << 20
MAX_USERS, MAX_ROWS = 1000, 100_000  # of one request
_MOST_CONDITIONS, _MOST_REASONS, _LARGEST_OFFSET = 32, 100, 10_000

Length = Annotated[int, Field(ge=1, le=MAX_K, description="How many to list.")]
Offset = Annotated[int, Field(ge=0, description="How many to skip.")]
_ONLY = Field(description="The items that may be listed.")
_NEVER = Field(description="Items that may not.")
_WHERE = Field(
    max_length=_MOST_CONDITIONS,
    description="Conditions on attributes, such as genre=Comedy, genre!=Horror or price<20.",
)
_MAX_PER = Field(max_length=_MOST_CONDITIONS, description="Caps per value, such as brand=2.")
_BOOST = Field(max_length=_MOST_CONDITIONS, description="Factors, such as brand=Acme:2.")
_PIN = Field(max_length=_MOST_CONDITIONS, description="Items with their ranks, such as SKU-1@1.")
_RESERVE = Field(max_length=_MOST_CONDITIONS, description="Kept ranks, such as brand=Acme@3.")
_CART = Field(description="Items in the cart, which the list completes. Without a user, a guest's.")
_HISTORY = Field(description="A new user's items, oldest first. With a user, their current visit.")


class Asked(BaseModel):
    # With a maximum length, pydantic also refuses text that is not Unicode.
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_max_length=MAX_BODY_BYTES
    )


def require(condition: object, message: str) -> None:
    if not condition:
        raise PydanticCustomError("invalid", message)


class _Page(Asked):
    k: Length = DEFAULT_K
    offset: Annotated[Offset, Field(le=_LARGEST_OFFSET)] = 0
    reasons: bool = Field(False, description="Whether each entry has a sentence that says why.")

    @model_validator(mode="after")
    def _asks_for_few_reasons(self) -> Self:
        count = self.reasons * self.k * len(getattr(self, "users", None) or [None])
        require(count <= _MOST_REASONS, f"Ask for at most {_MOST_REASONS} reasons at once")
        return self


class AudienceAsked(_Page):
    item: str
    only: list[str] | None = Field(None, description="The users who may be listed.")
    never: list[str] | None = Field(None, description="Users who may not.")
    include_buyers: bool | None = Field(
        None, description="Whether those who have had the item count; by default, with repeats."
    )

    def controls(self) -> ListControls:
        asked = self.model_dump(exclude={"item", "k", "include_buyers"})
        return ListControls(include_seen=self.include_buyers, **asked)


class ListAsked(_Page):
    """What every request for a list of items has. Subclasses give the filters their types."""

    only: Any
    never: Any
    where: Any
    max_per: Any
    include_seen: bool | None = Field(
        None, description="Whether the user's own items may be listed; by default, as trained."
    )
    diversity: float = Field(0, ge=0, le=1, description="0 ranks by score, and 1 by variety alone.")
    placement: Literal["for-you", "buy-again", "new-for-you"] = "for-you"
    boost: Annotated[list[str] | None, _BOOST] = None
    pin: Annotated[list[str] | None, _PIN] = None
    reserve: Annotated[list[str] | None, _RESERVE] = None
    rest_after: int | None = Field(
        None, ge=1, description="Leaves out what the user was shown this often and never took."
    )

    def controls(self) -> ListControls:
        asked = {name: getattr(self, name) for name in ListAsked.model_fields if name != "k"}
        return ListControls(**asked, allow_unknown=True)


class ListQuery(ListAsked):
    only: Annotated[list[str] | None, _ONLY] = None
    never: Annotated[list[str] | None, _NEVER] = None
    where: Annotated[list[str] | None, _WHERE] = None
    max_per: Annotated[list[str] | None, _MAX_PER] = None


class _ListBody(ListAsked):
    """JSON also has the mappings of ``Run.recommend``: by user, and by relation."""

    only: Annotated[list[str] | dict[str, list[str]] | None, _ONLY] = None
    never: Annotated[list[str] | dict[str, list[str]] | None, _NEVER] = None
    where: Annotated[list[str] | dict[str, list[str] | str] | None, _WHERE] = None
    max_per: Annotated[list[str] | dict[str, int] | None, _MAX_PER] = None


class RecommendQuery(ListQuery):
    user: str | None = None
    history: Annotated[list[str] | None, _HISTORY] = None
    cart: Annotated[list[str] | None, _CART] = None

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        is_named = self.user is not None or self.history or self.cart
        require(is_named, "Give a user, a history or a cart")
        return self


class NewUser(_ListBody):
    """A history, a known user, both, or several known users. Any may have a cart."""

    history: Annotated[list[str] | None, _HISTORY] = None
    user: str | None = None
    cart: Annotated[list[str] | None, _CART] = None
    users: list[str] | None = Field(None, min_length=1, max_length=MAX_USERS)

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        is_one = self.user is not None or self.history is not None
        is_one |= self.cart is not None and not self.users
        require(is_one != bool(self.users), "Give a user, a history or a cart, or else users")
        rows = len(self.users or ()) * (self.k + self.offset)
        require(rows <= MAX_ROWS, f"The users times k may be at most {MAX_ROWS:,}")
        return self


class _OfItem(Asked):
    item: str
    user: str | None = Field(None, description="Who sees the list; their own items are left out.")


class SimilarQuery(ListQuery, _OfItem):
    pass


class SimilarBody(_ListBody, _OfItem):
    pass


class Pair(Asked):
    user: str
    item: str


class Pairs(Asked):
    pairs: list[Pair | tuple[str, str]] = Field(max_length=MAX_ROWS)

    def columns(self) -> tuple[list[str], list[str]]:
        rows = [(pair.user, pair.item) if isinstance(pair, Pair) else pair for pair in self.pairs]
        return [user for user, _ in rows], [item for _, item in rows]

    @model_validator(mode="after")
    def _has_few_users(self) -> Self:
        count = len(set(self.columns()[0]))
        require(count <= MAX_USERS, f"The pairs may name at most {MAX_USERS:,} users")
        return self


class NewUserAndItem(Asked):
    """The item, for a history, a known user or both."""

    user: str | None = None
    history: Annotated[list[str] | None, _HISTORY] = None
    item: str
    k: int = Field(5, ge=1, le=MAX_PATHS, description="Paths to list.")
    verb: str | None = Field(None, description="What users do with items, such as watched.")
    name_users: bool = Field(
        False, description="Whether paths give other users' ids, if the operator allows it."
    )

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        require(self.user is not None or self.history, "Give a user, a history or both")
        return self
