"""An argument that does not get what it asks for gives a warning, and one that does gives none."""

import re
from types import SimpleNamespace

import pytest
from rocal import build, decoded

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin import generic, pytorch, tf

pytestmark = pytest.mark.filterwarnings("error:.*no effect")


@pytest.fixture
def data(root, videos, speech):
    def sounds(reader=None, **options):
        files, _ = fn.readers.file(speech[0], file_list=speech[0] / "list.txt", **reader or {})
        return fn.decoders.audio(files, downmix=True, **options)

    def images(reader=None, **options):
        return fn.decoders.image(fn.readers.file(root, **reader or {})[0], **options)

    return SimpleNamespace(images=images, sounds=sounds, videos=videos[0])


def window(data, policy):
    return fn.slice(data.sounds(), anchor=[0], shape=[9], fill_values=[2], out_of_bounds_policy=policy)


# By the start of the warning: a graph, the value that it cannot honour, and one that it can.
GRAPHS = {
    "skip_vfr_check=False": (lambda d, on: fn.readers.video(2, file_root=d.videos, skip_vfr_check=on), False, True),
    "stick_to_shard=False": (lambda d, on: d.images({"stick_to_shard": False}, stick_to_shard=on), True, False),
    "pad_last_batch=False": (lambda d, on: d.sounds({"pad_last_batch": True}, pad_last_batch_repeated=on), False, None),
    "decode_size_policy": (lambda d, by: d.sounds(decode_size_policy=by), types.MOST_FREQUENT_SIZE, types.MAX_SIZE),
    "the first number of crop": (lambda d, depth: fn.center_crop(d.images(), crop=(depth, 9, 9)), 3, 1),
    "reflect_padding": (
        lambda d, on: fn.spectrogram(d.sounds(), center_windows=on, reflect_padding=False),
        False,
        True,
    ),
    "fill_values=[2.0]": (window, types.TRIMTOSHAPE, types.PAD),
}


@pytest.mark.parametrize("start", GRAPHS)
def test_in_a_graph(start, data):
    define, ignored, honoured = GRAPHS[start]
    build(lambda: define(data, honoured))
    with pytest.warns(UserWarning, match=f"^{re.escape(start)}.* no effect"):
        build(lambda: define(data, ignored))


@pytest.mark.parametrize(
    "kind", [pytorch.ROCALClassificationIterator, generic.ROCALClassificationIterator, tf.ROCALIterator]
)
@pytest.mark.parametrize(
    ("name", "ignored", "honoured"), [("auto_reset", False, True), ("size", 5, 4), ("device_id", 1, 0)]
)
def test_of_an_iterator(kind, name, ignored, honoured, root, tensorflow):
    pipe = build(lambda: decoded(root))
    kind(pipe, **{name: honoured})
    with pytest.warns(UserWarning, match=f"^{name}={ignored} has no effect"):
        kind(pipe, **{name: ignored})


@pytest.mark.parametrize(("name", "value"), [("layout", types.NHWC), ("dtype", types.FLOAT16)])
def test_a_form_that_the_pipeline_names_and_no_output_has(name, value, root):
    def iterate(**options):
        options = {"output_layout": types.NCHW} | options
        pytorch.ROCALGenericIterator(build(lambda: fn.flip(decoded(root), **options), **{f"tensor_{name}": value}))

    iterate(**{f"output_{name}": value})
    with pytest.warns(UserWarning, match=f"^tensor_{name}=.* has no effect"):
        iterate()
