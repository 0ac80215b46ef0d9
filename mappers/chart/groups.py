"""Groups of names that stand for the same thing."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)


class Groups(Generic[Name]):
    """A disjoint-set forest."""

    def __init__(self) -> None:
        self._parents: dict[Name, Name] = {}

    def root(self, name: Name) -> Name:
        parents = self._parents
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = name = parents[parent]
        return name

    def join(self, one: Name, other: Name) -> None:
        self._parents[self.root(one)] = self.root(other)

    def members(self) -> dict[Name, list[Name]]:
        groups: dict[Name, list[Name]] = {}
        for name in list(self._parents):
            groups.setdefault(self.root(name), []).append(name)
        return groups
