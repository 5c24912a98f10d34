"""How a module tells the optimiser and a warm start which of its parameters need special treatment."""

from dataclasses import dataclass, fields

from torch import nn


@dataclass(frozen=True)
class ParameterRoles:
    """The names of a module's parameters, by role. A parameter with no role is an ordinary dense weight.

    A module declares them in an attribute called `parameter_roles`. Names are relative to that module, and the name
    of a `ParameterList` stands for all of its members:

        self.ids = nn.Parameter(torch.zeros(items, dim))
        self.parameter_roles = ParameterRoles(per_item=("ids",))
    """

    per_item: tuple[str, ...] = ()
    """Tables with a learned row for each item. A warm start copies each row to its item's new index."""
    growing: tuple[str, ...] = ()
    """Tables whose rows keep their meaning while their number changes, such as code embeddings. A warm start copies
    the rows that both tables have."""
    content: tuple[str, ...] = ()
    """Frozen tables of whitened content, with a row for each item. A warm start keeps the new values, but rotates
    them into the axes of the earlier table."""
    sparse: tuple[str, ...] = ()
    """Large tables that the module reads only by `embedding(..., sparse=True)`. The optimiser updates only the rows
    that a batch used."""


def collect_roles(network: nn.Module) -> ParameterRoles:
    """Gather the roles that a network's modules declare, under the names that `named_parameters` gives."""
    all_names = [name for name, _ in network.named_parameters()]
    collected: dict[str, tuple[str, ...]] = {role.name: () for role in fields(ParameterRoles)}
    for path, module in network.named_modules():
        declared = getattr(module, "parameter_roles", None)
        if declared is None:
            continue
        for role in collected:
            for local_name in getattr(declared, role):
                full_name = f"{path}.{local_name}" if path else local_name
                matches = tuple(name for name in all_names if name == full_name or name.startswith(f"{full_name}."))
                if not matches:
                    raise ValueError(f"{type(module).__name__} gives a role to {local_name!r}, which is no parameter.")
                collected[role] += matches
    return ParameterRoles(**collected)
