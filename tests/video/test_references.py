"""The parts of HEVC's headers that x265 does not write, made bit by bit after clause 7.3 of H.265."""

import ctypes
import random
import re
import subprocess

import pytest

from torch_rocal._ops import build

DRIVER = """
#include "host/nvdec/references.cpp"
using namespace torch_rocal;

// How many slices are followed before one lacks a reference, or -1 at a fault.
extern "C" int follow(const char** units, const int* sizes, int count) try {
  const auto unit = [&](int at) { return std::string_view(units[at], sizes[at]); };
  nvdec::References references({{unit(0), unit(1)}});
  int at = 2;
  while (at < count && references.follow(unit(at))) ++at;
  return at - 2;
} catch (video::Fault&) {
  return -1;
}
"""
TRAILING, IDR, CLEAN_RANDOM_ACCESS = 1, 19, 21


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    library = tmp_path_factory.mktemp("references") / "references.so"
    checks = ["-D_GLIBCXX_ASSERTIONS", "-fsanitize=undefined", "-fno-sanitize-recover"]
    command = ["g++", "-std=c++20", "-shared", "-fPIC", *checks, f"-I{build.SOURCES}", "-xc++", "-", "-o", library]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    function = ctypes.CDLL(library).follow
    return lambda *units: function(
        (ctypes.c_char_p * len(units))(*units), (ctypes.c_int * len(units))(*map(len, units)), len(units)
    )


def golomb(*values):
    return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)


def unit(kind, *parts):
    bits = "".join(parts) + "1"
    bits += "0" * (-len(bits) % 8)
    contents = int(bits, 2).to_bytes(len(bits) // 8, "big")
    return bytes([kind << 1, 1]) + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", contents)


def listed(before, after):
    """Each reference is its step from the one before it, and whether it is used."""
    return golomb(len(before), len(after)) + "".join(golomb(step - 1) + str(used) for step, used in before + after)


def sequence(*sets, long_term="0"):
    """It has a sub-layer with a profile and a level, a window, scaling lists and PCM. Orders have four bits."""
    profiles = "0" * 96 + "11" + "00" * 7 + "0" * 96
    sizes = golomb(0, 1, 64, 64) + "1" + golomb(1, 1, 1, 1) + golomb(0, 0, 0) + "1" + golomb(*[2] * 12)
    lists = "11" + ("1" + golomb(*[1] * 16)) * 6 + ("0" + golomb(0)) * 12 + ("1" + golomb(*[2] * 65)) * 2
    tools = "11" + "1" + "01110111" + golomb(0, 1) + "0"
    return unit(33, "0000", "001", "1", profiles, sizes, lists, tools, golomb(len(sets)), *sets, long_term)


PICTURE = unit(34, golomb(3, 0), "0", "1", "010")  # Its slices have an output flag and two further bits.


def picture(order, *references, kind=TRAILING):
    return unit(kind, "1", "0" * (kind > 15), golomb(3), "00", golomb(1), "1", f"{order % 16:04b}", *references)


START = unit(IDR, "1")
# Set 0 is {-4}. Set 1 is that from two before: {-2, +2}. Set 2 is set 1 from one before, less +3: {-1, +1}.
SETS = listed([(4, 1)], []), "1" + "0" + golomb(1) + "11", "1" + "0" + golomb(0) + "1" + "00" + "1"
GROUP = [picture(4, "1", "00"), picture(2, "1", "01"), picture(1, "1", "10")]


def test_sets_that_are_predicted_from_others(follow):
    assert follow(sequence(*SETS), PICTURE, START, *GROUP) == 4
    assert follow(sequence(*SETS), PICTURE, START, *GROUP[1:]) == 1
    assert follow(sequence(*SETS), PICTURE, START, GROUP[0], GROUP[2]) == 2


def test_a_slices_own_set_may_be_predicted_from_any(follow):
    from_the_first = picture(2, "0", "1", golomb(2), "0", golomb(1), "11")
    assert follow(sequence(*SETS), PICTURE, START, GROUP[0], from_the_first) == 3
    assert follow(sequence(*SETS), PICTURE, START, from_the_first) == 1


def test_a_picture_that_a_set_has_left_out_is_gone(follow):
    def follows(second):
        pictures = [[(1, 1)], second, [(3, 1)]]
        return follow(
            sequence(), PICTURE, START, *(picture(n + 1, "0", listed(each, [])) for n, each in enumerate(pictures))
        )

    assert (follows([(1, 1), (1, 0)]), follows([(1, 1)])) == (4, 3)


def test_orders_wrap_and_a_start_may_list_pictures_that_it_lacks(follow):
    start = picture(15, "0", listed([(2, 0)], []), kind=CLEAN_RANDOM_ACCESS)
    assert follow(sequence(), PICTURE, start, picture(17, "0", listed([(2, 1)], []))) == 2
    assert follow(sequence(), PICTURE, start, picture(14, "0", listed([(1, 1)], [(1, 1)]))) == 1


@pytest.mark.parametrize(("count", "followed"), [(0, 2), (1, -1)])
def test_long_term_references_are_left_to_the_cpu(follow, count, followed):
    header = sequence(SETS[0], long_term="1" + golomb(0))
    assert follow(header, PICTURE, START, picture(4, "1", golomb(count))) == followed


def test_damaged_headers_are_read_within_their_bounds(follow):
    choose, outcomes = random.Random(0), set()
    for _ in range(3000):
        units = [bytearray(each) for each in (sequence(*SETS), PICTURE, START, *GROUP)]
        for spoilt in choose.choices(units, [8, 1, 1, 1, 1, 1], k=2):
            spoilt[choose.randrange(len(spoilt))] ^= 1 << choose.randrange(8)
            del spoilt[choose.randint(1, 8 * len(spoilt)) :]
        outcomes.add(follow(*map(bytes, units)))
    assert outcomes >= {-1, 1, 2, 4}
