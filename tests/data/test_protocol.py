from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.protocol import Protocol, group_names


def protocol(b=1000, directions=30, voxel=2.0):
    return Protocol((b,), (directions,), (2.0, 2.0, voxel))


def test_jitter_and_a_lost_volume_make_no_group_but_other_shells_directions_and_voxels_do():
    alike = [protocol(), protocol(), protocol(b=995), protocol(directions=29), protocol(voxel=2.02)]
    others = [
        protocol(b=1080),
        protocol(directions=20),
        protocol(voxel=2.5),
        Protocol((1000, 2000), (30, 30), (2, 2, 2)),
    ]
    names = list(group_names({str(number): each for number, each in enumerate([*alike, *others])}).values())
    assert set(names[:5]) == {"30 at b=1000; 2 x 2 x 2 mm"}
    assert len(set(names)) == 5


@given(st.lists(st.builds(protocol, st.integers(900, 1100), st.integers(28, 34)), max_size=12))
def test_any_two_of_a_group_are_alike_in_any_order(protocols):
    scans = {str(number): each for number, each in enumerate(protocols)}
    names = group_names(scans)
    assert names == group_names(dict(reversed(scans.items())))
    assert all(scans[one].is_like(scans[other]) for one, other in combinations(scans, 2) if names[one] == names[other])
