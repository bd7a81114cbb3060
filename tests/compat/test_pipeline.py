"""Recording, running, the outputs and the getters."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from pictures import jpeg, write_folder
from PIL import Image
from rocal import assert_near, build, decoded, samples

from torch_rocal.compat import fn, types
from torch_rocal.compat.pipeline import Pipeline, pipeline_def


def small(root, **options):
    return fn.center_crop(decoded(root, **options), crop=(6, 8))


def middles(photos):
    return np.array([each[round(each.shape[0] / 2 - 3) :, round(each.shape[1] / 2 - 4) :][:6, :8] for each in photos])


def test_an_epoch_by_hand(root):
    pipe, seen = build(lambda: small(root), 3), []
    assert pipe.get_output_tensors()[0].dimensions() == [3, 6, 8, 3]
    for _ in range(2):
        while not pipe.is_empty():
            seen.append((pipe.get_remaining_images(), pipe.rocal_run(), pipe.get_image_labels().tolist()))
        assert pipe.rocal_run() != 0
        with pytest.raises(StopIteration):
            pipe.run()
        pipe.rocal_reset_loaders()
    assert seen == [(6, 0, [0, 1, 2]), (3, 0, [3, 3, 3])] * 2
    assert pipe.get_last_batch_padded_size() == 2
    assert min(pipe.timing_info()[:3]) > 0


def test_ragged_images_lie_in_a_buffer_of_one_size(root, photos, device):
    def define():
        images = decoded(root, max_decoded_height=50, max_decoded_width=64)
        return images, fn.flip(images, output_layout=types.NCHW, output_dtype=types.FLOAT16)

    pipe = build(define, 2, device)
    last, first = pipe.get_output_tensors()
    assert (last.layout(), last.dtype(), last.max_shape(), last.roi_dims_size()) == ("NHWC", "uint8", [64, 50], 2)
    assert (first.layout(), first.dtype(), first.dimensions()) == ("NCHW", "float16", [2, 3, 50, 64])
    buffers, regions = [np.ones(each.dimensions(), each.dtype()) for each in (last, first)], np.ones(8, np.int32)
    for pair in (photos[:2], photos[2:]):
        pipe.run()
        last.copy_data(buffers[0])
        first.copy_data(buffers[1])
        wanted = [np.pad(each, [(0, 50 - each.shape[0]), (0, 64 - each.shape[1]), (0, 0)]) for each in pair]
        assert_near([*buffers[0], *buffers[1].transpose(0, 2, 3, 1)], wanted * 2)
        for output in (last, first):
            output.copy_roi(regions)
            assert regions.reshape(2, 4).tolist() == [[0, 0, each.shape[1], each.shape[0]] for each in pair]


@pytest.mark.parametrize("named", [types.HOST_MEMORY, types.DEVICE_MEMORY])
def test_copy_data_finds_out_where_a_pointer_leads(named, root, photos, device):
    [output] = build(lambda: small(root), 4, device).run()
    for place in {torch.device("cpu"), device}:
        target = torch.zeros(output.dimensions(), dtype=torch.uint8, device=place)
        output.copy_data(ctypes.c_void_p(target.data_ptr()), named)
        assert_near(target.cpu(), middles(photos))
    assert_near(torch.from_dlpack(output).cpu(), middles(photos))
    assert torch.from_dlpack(output).device == device


def test_a_cpu_pipeline_copies_to_a_gpu_and_a_gpu_pipeline_exports_host_memory(root, photos, gpu):
    target = torch.zeros(4, 6, 8, 3, dtype=torch.uint8, device="cuda:0")
    build(lambda: small(root)).run()[0].copy_data(ctypes.c_void_p(target.data_ptr()), types.HOST_MEMORY)
    assert_near(target.cpu(), middles(photos))
    [output] = build(lambda: small(root), 4, gpu, output_memory_type=types.HOST_MEMORY).run()
    assert_near(np.from_dlpack(output), middles(photos))


def test_pinned_memory_is_exported_pinned(root, photos, gpu):
    [output] = build(lambda: small(root), 4, gpu, output_memory_type=types.PINNED_MEMORY).run()
    exported = torch.from_dlpack(output)
    assert exported.is_pinned()
    assert_near(exported, middles(photos))


def test_a_target_that_cannot_hold_the_data_is_refused(root):
    pipe = build(lambda: small(root))
    [output] = pipe.get_output_tensors()
    with pytest.raises(RuntimeError, match="no batch yet"):
        output.copy_data(np.zeros(576, np.uint8))
    pipe.run()
    for target in (np.zeros(575, np.uint8), np.zeros(576, np.float32)):
        with pytest.raises(ValueError, match=r"576 values of torch.uint8"):
            output.copy_data(target)
    with pytest.raises(TypeError, match="contiguous"):
        output.copy_data(np.zeros(2000, np.uint8)[::2])
    with pytest.raises(TypeError, match="an array, a tensor or a pointer"):
        output.copy_data(ctypes.c_void_p(None))
    with pytest.raises(ValueError, match="room for 7 values, but there are 8"):
        pipe.get_img_sizes(np.zeros(7, np.int32))
    if not torch.cuda.is_available():
        with pytest.raises(ValueError, match="not to memory of this process"):
            output.copy_data(ctypes.c_void_p(64))


def test_copy_to_an_external_tensor_converts(root, photos, device):
    pipe = build(lambda: small(root), 4, device, mean=[10, 20, 30], std=[2, 4, 8])
    pipe.run()
    target = torch.empty(4, 3, 5, 8, device=device)
    pipe.copyToExternalTensor(target, pipe._multiplier, pipe._offset, True, types.NCHW, types.FLOAT, max_roi_height=5)
    assert_near(target.permute(0, 2, 3, 1).cpu(), (middles(photos)[:, :5, :, ::-1] - [10, 20, 30]) / [2, 4, 8])


def test_names_ids_and_sizes(tmp_path):
    for name, width in (("007", 9), ("12", 20)):
        (tmp_path / f"{name}.jpg").write_bytes(jpeg(8, width))
    pipe, numbers = build(lambda: small(tmp_path), 2), np.zeros(4, np.int32)
    pipe.run()
    assert pipe.get_image_name(pipe.get_image_name_length(numbers)) == b"007.jpg12.jpg"
    assert numbers.tolist() == [7, 6, 0, 0]
    pipe.get_image_id(numbers)
    assert numbers.tolist() == [7, 12, 0, 0]
    pipe.get_img_sizes(numbers)
    assert numbers.tolist() == [9, 8, 20, 8]


def test_a_bad_file_is_replaced_with_its_label_and_name_and_a_warning(tmp_path, files, photos):
    write_folder(tmp_path, [files[0], b"no image", files[2]])
    pipe = build(lambda: small(tmp_path), 3)
    with pytest.warns(UserWarning, match=r"0001/image.jpg: .* replaced"):
        [output] = pipe.run()
    labels = pipe.get_image_labels()
    assert (labels[[0, 2]].tolist(), labels[1] != 1) == ([0, 2], True)
    assert_near(samples(output), middles(photos)[labels])


@pytest.mark.parametrize(
    ("options", "dimensions"),
    [
        ({"max_decoded_width": 40, "max_decoded_height": 45}, [45, 40]),
        ({"decode_size_policy": types.MAX_SIZE}, [48, 61]),
        ({"decode_size_policy": types.MOST_FREQUENT_SIZE}, [48, 31]),
    ],
)
def test_an_image_over_the_decoders_limit_is_shrunk_unless_it_is_resized_anyway(options, dimensions, root, photos):
    [output] = build(lambda: decoded(root, **options)).run()
    scales = [min(1, dimensions[0] / each.shape[0], dimensions[1] / each.shape[1]) for each in photos]
    sizes = [
        (int(each.shape[1] * scale + 0.5), int(each.shape[0] * scale + 0.5))
        for each, scale in zip(photos, scales, strict=True)
    ]
    assert output.dimensions()[1:3] == dimensions
    assert_near(
        samples(output),
        [Image.fromarray(each).resize(size, Image.BILINEAR) for each, size in zip(photos, sizes, strict=True)],
    )
    [output] = build(
        lambda: fn.resize(fn.flip(decoded(root, **options)), resize_width=9, resize_height=9, antialias=True)
    ).run()
    assert_near(samples(output), [Image.fromarray(each).resize((9, 9), Image.BILINEAR) for each in photos])


def test_the_seed_alone_decides_the_draws_and_each_epoch_has_its_own(root):
    def epochs(pipe):
        results = []
        for _ in range(2):
            results.append(np.array(samples(pipe.run()[0])).tobytes())
            pipe.rocal_reset_loaders()
            pipe.rocal_reset_loaders()  # Changes nothing.
        return results

    def make(seed):
        return build(lambda: fn.brightness(small(root, random_shuffle=True)), seed=seed)

    first, other = epochs(make(1)), make(2)
    assert len({*first, *epochs(other)}) == 4
    other.set_seed(1)
    assert epochs(other) == first


def test_pipeline_def_deals_out_the_arguments(root, photos):
    @pipeline_def(batch_size=1, rocal_cpu=True)
    def define(folder, batch_size, flip=0):
        assert batch_size == 4
        jpegs, labels = fn.readers.file(file_root=folder)
        images = fn.decoders.image(jpegs)
        return fn.nop(images), fn.copy(fn.flip(images, vertical=flip)), labels

    pipe = define(root, flip=1, batch_size=4, seed=5).build()
    assert (define.__name__, pipe._seed, pipe._reader, pipe._name) == ("define", 5, "labelReader", "labelReader")
    assert_near([each for output in pipe.run() for each in samples(output)], photos + [each[::-1] for each in photos])
    assert pipeline_def(lambda: small(root))(batch_size=2, rocal_cpu=True).build().get_remaining_images() == 4
    with pytest.raises(TypeError, match="no batchsize"):
        pipeline_def(batchsize=2)


def test_a_pipeline_is_freed_in_mid_epoch_without_the_garbage_collector(root):
    pipe = build(lambda: small(root), 1)
    data = weakref.ref(pipe.run()[0]._value.data)
    epoch = weakref.ref(pipe._running._epochs[0])
    gc.disable()
    try:
        del pipe
        assert data() is epoch() is None
    finally:
        gc.enable()


def test_misuse_is_explained(root):
    with pytest.raises(ValueError, match="batch_size"):
        Pipeline()
    pipe = Pipeline(1, rocal_cpu=True)
    with pytest.raises(RuntimeError, match="not built"):
        pipe.rocal_run()
    with pytest.raises(RuntimeError, match="no outputs"):
        pipe.build()
    with pipe:
        images = small(root)
    with pytest.raises(TypeError, match="this pipeline's"):
        build(lambda: images)
    pipe.set_outputs(images)
    pipe.build()
    with pytest.raises(RuntimeError, match="is built"):
        fn.flip(images)
    with pytest.raises(TypeError, match="create_float_param"):
        pipe.update_float_param(1.0, fn.uniform())


def test_the_engines_tuning_and_a_missing_gpu_warn(monkeypatch, root):
    with pytest.warns(UserWarning, match="num_threads=4, prefetch_queue_depth=6 have no effect"):
        Pipeline(1, num_threads=4, prefetch_queue_depth=6, rocal_cpu=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="runs on the CPU"), Pipeline(1) as pipe:
        pipe.set_outputs(small(root))
    assert pipe.build().rocal_run() == types.OK


@pytest.mark.filterwarnings("ignore:torch sees no GPU")
def test_a_device_may_be_a_gpus_number(root, recwarn):
    with Pipeline(2):
        decoded(root, device=0)
        assert not [each for each in recwarn if "no effect" in str(each.message)]
        with pytest.warns(UserWarning, match="device=1 has no effect"):
            decoded(root, device=1)
    with pytest.warns(UserWarning, match="device=0 has no effect"):
        assert len(build(lambda: decoded(root, device=0)).run()) == 1
