import pytest
import torch
from watching import as_arguments

from torch_rocal._errors import SampleError
from torch_rocal._ops import fakes, ops
from torch_rocal._plan.geometry import Fills
from torch_rocal._plan.ops import Operand
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import per_sample

# The places of the arguments of `transform`, and of `evaluate` where those differ.
NAMES, CODE, CONSTANTS, TABLES, KEYS, TARGETS, OPERANDS, SOURCE, LAYOUT, FRAMES, OUTPUT, OUTPUT_LAYOUT = range(12)
SIZES, CHANNELS, TYPE, COUNT = range(SOURCE, OUTPUT_LAYOUT)


def with_every_kind_of_pass(images, other):
    pending, random = Pending(images), Random()
    pending.crop(random.crop_box(pending.sides, (0.1, 1), (0.5, 2)), None)
    pending.flip(random.bernoulli(0.5), horizontal=True)
    pending.resize((4, 4), (4, 4), "bilinear")
    pending.pad((-1, -1, 5, 6), (5, 6), "constant", Fills())
    pending.compress(40)
    pending.add("contrast", *per_sample(torch.tensor([0.5, 0.25])))
    pending.add("blend", 0.5, 0.5, other=Operand(other), shift=1)
    pending.cast(torch.float16, scale=True)
    pending.do("report", *random.shares(3, 0.2), *random.pasted_box(pending.sides, 1.0))
    return pending.ops


@pytest.fixture
def calls(device):
    """Valid arguments for every operator that can be traced."""
    ops(device)
    boxes, keys = torch.tensor([[1, 2, 5, 6], [0, 0, 5, 6]]), torch.tensor([5, 6])

    def zeros(*shape, dtype=torch.uint8):
        return torch.zeros(shape, dtype=dtype, device=device)

    dense = torch.randint(256, (2, 3, 20, 30), dtype=torch.uint8, device=device)
    shared = as_arguments(with_every_kind_of_pass(dense, zeros(2, 3, 5, 6)), keys[:, None])
    corners = torch.rand(7, 2, 2, device=device).cumsum(1).flatten(1)
    return {
        "transform": (*shared, dense, None, 1, zeros(2, 3, 5, 6, dtype=torch.float16), None),
        "evaluate": (*shared, torch.tensor([[20, 30], [17, 9]]), 3, 0, 7),
        "convert_yuv": (
            [dense.flatten(), dense.clone()],
            torch.tensor([[0, 0, 1, 20, 30, 10, 15, 0, 1, 0], [1, 900, 2, 30, 20, 15, 20, 3, 2, 6]]),
            torch.rand(2, 28),
            boxes,
            zeros(2, 3, 20, 30),
            None,
        ),
        "match_anchors": (corners, corners[1:], torch.tensor([2, 0, 4]), 0.4, 0.5, "ties"),
        "unpack_sounds": (dense.flatten(), torch.tensor([[0, 9, 2, 2], [40, 5, 1, 2]]), 2, 9),
        "resample_sounds": (corners[None], torch.tensor([[4, 7, 2, 3]]), 6, 6, 0.99),
        "noise_for_sounds": (corners[None], torch.tensor([[3, 7, 5]])),
        "draw": (keys, 1, 3),
        "draw_order": (7, 10),
    }


def test_every_operator_passes_opcheck(calls):
    registered = {
        name.split("::")[1] for name in torch._C._dispatch_get_all_op_names() if name.startswith("torch_rocal::")
    }
    assert registered == {*calls, *fakes.NEVER_TRACED}
    for name, arguments in calls.items():
        results = torch.library.opcheck(getattr(torch.ops.torch_rocal, name).default, arguments)
        assert set(results.values()) == {"SUCCESS"}, name


@pytest.mark.parametrize(
    ("name", "position", "spoil", "message"),
    [
        *[
            (name, *case)
            for name in ("transform", "evaluate")
            for case in [
                (NAMES, lambda names: names.replace("resize", "cubic"), '"cubic"'),
                (NAMES, lambda names: names + " flip", "lacks results or arguments"),
                (CODE, lambda code: code[:-1], "lacks results or arguments"),
                (CODE, lambda code: [0, *code[1:]], "lacks results or arguments"),
                (CODE, lambda code: [*code, 0, 0], "more ops than have names"),
                (CODE, lambda code: [*code[:-1], 10_000], "reads what is not there"),
                (CONSTANTS, lambda constants: constants[:-1], "reads what is not there"),
                (CONSTANTS, lambda constants: [each + 100 for each in constants], "out of range"),
                (TABLES, lambda _: [], "out of range"),
                (TABLES, lambda tables: [tables[0][:1]], "out of range"),
                (TABLES, lambda tables: [tables[0].repeat(1, 2)], "a whole row"),
                (TABLES, lambda tables: [tables[0].float()], "must be a float64"),
                (KEYS, lambda _: None, "out of range"),
                (KEYS, lambda keys: keys[:1], "a row for each sample"),
                (KEYS, lambda keys: keys.int(), "keys must be an int64"),
                (TARGETS, lambda _: torch.zeros(1, 3, dtype=torch.int64), "targets must be an int64"),
                (OPERANDS, lambda operands: [operands[0].long()], "images must be uint8"),
                (OPERANDS, lambda operands: [operands[0][0, 0]], "must be followed by its layout"),
            ]
        ],
        ("transform", OPERANDS, lambda _: [], "reads an operand that is not there"),
        ("transform", OPERANDS, lambda operands: [operands[0][:1]], "an image for each sample"),
        ("transform", OPERANDS, lambda operands: [operands[0][..., :-1]], "to combine it with has 5 x 5"),
        ("transform", SOURCE, lambda source: source[0], "images must be .N, C, H, W."),
        ("transform", SOURCE, lambda source: source.int(), "images must be uint8"),
        ("transform", FRAMES, lambda _: 0, "whole clips"),
        ("transform", FRAMES, lambda _: 3, "whole clips"),
        ("transform", OUTPUT, lambda output: output[:1], "same count of images"),
        ("transform", OUTPUT, lambda output: output[:, :1], "does not have the channels"),
        ("transform", OUTPUT, lambda output: output[..., :-1], "does not have the size"),
        ("transform", OUTPUT, lambda output: output.float(), "does not have the size, channels and type"),
        ("evaluate", SIZES, lambda sizes: sizes.int(), "sizes must be an int64"),
        ("evaluate", SIZES, lambda sizes: sizes - 9, "would be empty"),
        ("evaluate", CHANNELS, lambda _: 0, "at least one channel"),
        ("evaluate", TYPE, lambda _: 5, "no such type"),
        ("evaluate", COUNT, lambda count: count - 1, "another count of arguments"),
        ("match_anchors", 0, lambda anchors: anchors.double(), "must be float32"),
        ("match_anchors", 1, lambda boxes: boxes[1:], "counts must add up"),
        ("match_anchors", 2, lambda counts: counts[:2], "counts must add up"),
        ("match_anchors", 2, lambda counts: counts + torch.tensor([1, -1, 0]), "counts must add up"),
        ("match_anchors", 3, lambda _: 0.6, "low <= high"),
        ("unpack_sounds", 0, lambda source: source[:48], "outside its buffer"),
        ("unpack_sounds", 3, lambda width: width - 1, "does not fit"),
        ("resample_sounds", 0, lambda source: source[..., :3], "does not fit"),
        ("resample_sounds", 1, lambda rows: rows * torch.tensor([1, 1, 0, 1]), "ratio is out of range"),
        ("resample_sounds", 2, lambda width: width - 1, "does not fit"),
    ],
)
def test_arguments_are_checked_before_memory_is_touched(calls, name, position, spoil, message):
    arguments = list(calls[name])
    arguments[position] = spoil(arguments[position])
    with pytest.raises(ValueError, match=message):
        getattr(ops(), name)(*arguments)


def test_a_crop_cannot_reach_outside_its_image():
    pending = Pending(torch.zeros(1, 3, 20, 30))
    pending.crop((100, 100, 5, 6), (5, 6))
    with pytest.raises(SampleError, match=r"^image 0 of the batch"):
        pending.finish()


@pytest.mark.parametrize("spoiled", [SOURCE, OUTPUT])
@pytest.mark.parametrize("step", ["resize", "invert", "compress"])
def test_a_layout_cannot_reach_outside_its_buffer(device, step, spoiled):
    source, output = torch.zeros(2, 2, 3, 20, 30, dtype=torch.uint8, device=device).unbind()
    pending = Pending(source)
    {
        "resize": lambda: pending.resize((20, 30), (20, 30), "bilinear"),
        "invert": lambda: pending.add("invert"),
        "compress": lambda: pending.compress(50),
    }[step]()
    arguments = [*as_arguments(pending.ops), source, None, 1, output, None]
    layout = torch.tensor([[0, 20, 30, 30, 1], [601, 20, 30, 30, 1]])
    arguments[spoiled : spoiled + 2] = source.clone().view(-1, 3), layout
    with pytest.raises(SampleError, match=r"^image 1 of the batch lies outside its buffer$") as caught:
        ops(device).transform(*arguments)
    assert (caught.value.number, caught.value.cause) == (1, "lies outside its buffer")


def test_torchs_own_errors_stay_its_own():
    with pytest.raises(RuntimeError, match="missing value for argument"):
        ops().transform("")


def test_draws_are_splitmix64_so_that_seeds_mean_the_same_in_every_release():
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    step = 0x9E3779B97F4A7C15
    assert mix(step) == 0xE220A8397B1DCDAF  # The generator's first output from a state of zero.
    state = mix((mix(42) + 8 * step) % 2**64)
    expected = [(mix((state + n * step) % 2**64) >> 11) / 2**53 for n in (1, 2, 3)]
    assert ops().draw(torch.tensor([42]), 7, 3).tolist() == [expected]


def test_every_order_is_equally_likely():
    orders = torch.stack([ops().draw_order(key, 3) for key in range(6000)])
    _, counts = orders.unique(dim=0, return_counts=True)
    assert len(counts) == 6 and (counts - 1000).abs().max() < 100
