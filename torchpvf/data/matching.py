"""Whether two descriptions of spaces are of the same thing."""

from typing import TYPE_CHECKING, Any

from torchpvf.data.layout import has_keys

if TYPE_CHECKING:
    from torchpvf.data.spaces import Spaces


def require_same_columns(ours: "Spaces", other: "Spaces", mine: str, theirs: str) -> None:
    """Raise unless observations, and named actions, mean the same in both, once named columns are put in order."""

    def refuse(what: str, first: Any, second: Any) -> None:
        raise ValueError(f"{mine} has {what} {first!s:.200}, {theirs} {second!s:.200}")

    both = (ours, other)
    if ours.categories != other.categories:
        refuse("the texts", ours.categories, other.categories)
    if ours.obs_width != other.obs_width:
        refuse("observations of width", ours.obs_width, f"of {other.obs_width}")
    if all(len(one.obs_shape) > 1 for one in both) and ours.obs_shape != other.obs_shape:
        refuse("observations of shape", ours.obs_shape, f"of {other.obs_shape}")
    if all(one.obs_names or has_keys(one.layout) for one in both):
        first, second = set(ours.columns), set(other.columns)
        if first != second and all(has_keys(one.layout) for one in both):
            refuse("the observations", sorted(first - second), sorted(second - first))
        if first != second and _moved(ours.columns, other.columns):  # logs may have their own names for a column
            refuse("the observations", ours.columns, other.columns)
    if _moved(ours.action_names or [], other.action_names or []):
        refuse("the action columns", ours.action_names, other.action_names)
    if ours.obs_parts and other.obs_parts:  # states that are names mean nothing in another space
        named = [sorted(part for part in one.obs_parts or () if not part.startswith("Box")) for one in both]
        if named[0] != named[1]:
            refuse("the observations", ", ".join(ours.obs_parts), ", ".join(other.obs_parts))


def _moved(first: list[str], second: list[str]) -> bool:
    """Whether a name that both have stands in different places."""
    places = {name: place for place, name in enumerate(second)}
    return any(places.get(name, place) != place for place, name in enumerate(first))


def actions_fit(ours: "Spaces", other: "Spaces") -> bool:
    """Whether each of our actions is one of ``other``'s. Only a log may show fewer than there are."""
    declared = bool(ours.obs_parts and other.obs_parts)
    kinds = [(one.array_actions, one.action_dim, one.action_texts) for one in (ours, other)]
    if kinds[0] != kinds[1]:
        return False
    if other.action_low:
        return other.within_bounds(ours.extent) and bool(ours.action_low or not declared)
    if ours.continuous or (declared and len(ours.labels) != len(other.labels)):
        return False
    return bool((ours.enumerated == other.enumerated[other.positions(ours.enumerated)]).all())
