"""What a transform is, and several in sequence."""

from ppmh.graph import Node, as_node


class Transform:
    """A bijection from unconstrained coordinates. This base class is the identity."""

    def forward(self, value: Node) -> Node:
        """Return the coordinates of a value. They are not finite if it cannot be reached."""
        return value

    def backward(self, free: Node) -> Node:
        """Return the value at these coordinates."""
        return free

    def log_jacobian(self, free: Node) -> Node:
        """Return terms that sum to the log-determinant of `backward`'s Jacobian."""
        return as_node(0.0)

    def forward_from(self, free: Node, value: Node) -> Node:
        """Return the coordinates of a new value, on the winding of a circle that `free` is on."""
        return self.forward(value)

    def log_winding(self, free: Node) -> Node:
        """Return the log-share of this coordinate among all those that give its value."""
        return as_node(0.0)

    def restriction(self, value: Node) -> Node:
        """Return where a value meets a condition that this transform adds to the model."""
        return as_node(True)

    def inside(self, value: Node) -> Node:
        """Return a value from `backward`, moved off any bound that it was rounded onto."""
        return value

    def narrowed(self, further: "Transform") -> "Transform":
        """Return a map onto the values that `further` reaches, among those of this support.

        The density rules out whatever else it reaches, so `further` alone is always right.
        """
        return further


class Chain(Transform):
    """Transforms in sequence, listed from the value's side to the coordinates' side."""

    def __init__(self, transforms: list[Transform]) -> None:
        self.transforms = list(transforms)

    def forward(self, value: Node) -> Node:
        for transform in self.transforms:
            value = transform.forward(value)
        return value

    def backward(self, free: Node) -> Node:
        for transform in reversed(self.transforms):
            free = transform.backward(free)
        return free

    def log_jacobian(self, free: Node) -> Node:
        total = as_node(0.0)
        for transform in reversed(self.transforms):
            total += (transform.log_jacobian(free) + transform.log_winding(free)).sum()
            free = transform.backward(free)
        return total

    def restriction(self, value: Node) -> Node:
        met = as_node(True)
        for transform in self.transforms:
            met &= transform.restriction(value).all()
            value = transform.forward(value)
        return met

    def inside(self, value: Node) -> Node:
        return self.transforms[0].inside(value)
