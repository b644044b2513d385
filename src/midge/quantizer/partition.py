"""Union-find: sorts tensors into the groups that must agree on something."""

from collections.abc import Iterable

from midge.graph import Tensor

Group = tuple[Tensor, ...]


def partition(tensors: Iterable[Tensor], ties: Iterable[Iterable[Tensor]]) -> dict[Tensor, Group]:
    """Each tensor's group, in the order given. The tensors of one tie are in one group."""
    parents = {tensor: tensor for tensor in tensors}

    def root(tensor: Tensor) -> Tensor:
        while parents[tensor] is not tensor:
            parents[tensor] = tensor = parents[parents[tensor]]
        return tensor

    for tie in ties:
        roots = list(map(root, tie))
        parents.update(dict.fromkeys(roots, roots[0]) if roots else {})
    members: dict[Tensor, list[Tensor]] = {}
    for tensor in parents:
        members.setdefault(root(tensor), []).append(tensor)
    return {tensor: group for group in map(tuple, members.values()) for tensor in group}
