import dataclasses
import pickle

import pytest

from plait.records import dataclass


@dataclass(frozen=True)
class Point:
    x: int
    note: str = dataclasses.field(default="", compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Path:
    points: tuple = ()


def test_a_record_behaves_as_a_dataclass_from_its_first_use():
    assert {Point(1, "a"): 0}.keys() == {Point(1, "b")} != {Point(2)}
    path = dataclasses.replace(Path(), points=(Point(1, "a"),))
    assert repr(path) == "Path(points=(Point(x=1),))"
    assert pickle.loads(pickle.dumps(path)) == path and not hasattr(path, "__dict__")


def test_a_subclass_that_is_used_first_leaves_its_base_its_own_methods():
    @dataclass
    class Base:
        items: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.items.append(type(self).__name__)

    class Plain(Base):
        pass

    @dataclass(eq=False)
    class Longer(Base):
        extra: int = 3

    assert Plain().items == ["Plain"] and Longer([], 4).extra == 4
    assert Longer([], 4) == Longer([], 5) and Base() != Base([1])
    with pytest.raises(TypeError, match="takes from 1 to 2 positional"):
        Base([], 4)
    with pytest.raises(TypeError, match="unhashable"):
        hash(Base())
