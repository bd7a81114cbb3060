"""The pipeline that a script records, builds and runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch

from torch_rocal._device import resolve_device
from torch_rocal.compat import _checkpoints
from torch_rocal.compat._checks import member, some_floats, warn, without_effect
from torch_rocal.compat._enums import DataType, LastBatch, Layout, MemoryType, Status
from torch_rocal.compat._getters import Getters
from torch_rocal.compat._graph import CHANNELS_LAST, IMAGE_LAYOUTS, Graph, Node, Placeholder
from torch_rocal.compat._memory import copy_to
from torch_rocal.compat._opening import PathLike
from torch_rocal.compat._output import Output
from torch_rocal.compat._parameters import Handle, Variable
from torch_rocal.compat._plan import Plan
from torch_rocal.compat._running import Running
from torch_rocal.transforms._arguments import deviations, floats, integer, number


class TimingInfo(NamedTuple):
    """Microseconds of the caller's time since the pipeline was built."""

    load_time: int  # Finding samples, and waiting for their files.
    decode_time: int  # Waiting for the device, which decodes and transforms in one go.
    process_time: int  # Planning and launching.
    transfer_time: int  # In `copy_data`.


class Pipeline(Getters):
    """Records the calls to `fn` inside its `with`, and runs them on `torch_rocal.DataLoader`.

    Args:
        batch_size: The samples in a batch.
        device_id: The index of the GPU.
        seed: The seed of the order and of all random values. With -1 it is drawn from torch's generator.
        rocal_cpu: Whether to run on the CPU.
        output_memory_type: Where DLPack finds the outputs. By default that is where the pipeline runs.
        tensor_layout, reverse_channels, mean, std, tensor_dtype: Kept for a script to pass to `copyToExternalTensor`.
            As in rocAL, they change no output.
        enable_checkpointing: Whether `checkpoint` and `restore_checkpoint` may be called.
        num_threads, prefetch_queue_depth, exec_pipelined, exec_async: They tune rocAL's engine, and only warn here.
        bytes_per_sample, max_streams, default_cuda_stream_priority: The same holds for these.
    """

    def __init__(
        self,
        batch_size: int = -1,
        num_threads: int = 0,
        device_id: int = 0,
        seed: int = 1,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        rocal_cpu: bool = False,
        max_streams: int = -1,
        default_cuda_stream_priority: int = 0,
        tensor_layout: Layout = Layout.NCHW,
        reverse_channels: bool = False,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        tensor_dtype: DataType = DataType.FLOAT,
        output_memory_type: MemoryType | None = None,
        *,
        enable_checkpointing: bool = False,
    ) -> None:
        # Scripts read rocAL's private attributes, so these have its names.
        self._batch_size = integer(batch_size, "batch_size", 1)
        self._device_id = max(integer(device_id, "device_id", -1 if rocal_cpu else 0), 0)
        self._num_threads, self._prefetch_queue_depth, self._rocal_cpu = num_threads, prefetch_queue_depth, rocal_cpu
        self._tensor_layout = member(tensor_layout, "tensor_layout", Layout)
        self._tensor_dtype = member(tensor_dtype, "tensor_dtype", DataType)
        self._reverse_channels = reverse_channels
        means, stds = some_floats(mean, "mean"), some_floats(std, "std")
        stds = stds and deviations(stds)
        means, stds = means or (0.0,) * (len(stds) or 3), stds or (1.0,) * (len(means) or 3)
        if len(means) != len(stds):
            raise ValueError(f"mean has {len(means)} values, but std has {len(stds)}")
        self._multiplier = [1 / each for each in stds]
        self._offset = [0 - each / deviation for each, deviation in zip(means, stds, strict=True)]
        usual = MemoryType.HOST_MEMORY if rocal_cpu else MemoryType.DEVICE_MEMORY
        self._output_memory_type = member(output_memory_type or usual, "output_memory_type", MemoryType)
        self._name: str | None = None
        self._enable_checkpointing = enable_checkpointing
        without_effect(
            "the loader chooses its threads and its depth by itself; TORCH_ROCAL_THREADS overrides the former",
            num_threads=(max(num_threads, 0), 0),
            exec_pipelined=(exec_pipelined, True),
            prefetch_queue_depth=(prefetch_queue_depth, 2),
            exec_async=(exec_async, True),
            bytes_per_sample=(bytes_per_sample, 0),
            max_streams=(max_streams, -1),
            default_cuda_stream_priority=(default_cuda_stream_priority, 0),
        )
        if not rocal_cpu and not torch.cuda.is_available():
            warn("torch sees no GPU, so this pipeline runs on the CPU; pass rocal_cpu=True to ask for that")
        self._device = resolve_device("cpu" if rocal_cpu or not torch.cuda.is_available() else device_id)
        self._graph = Graph(self._batch_size, None if rocal_cpu else self._device_id, tensor_layout, tensor_dtype)
        self._outputs, self._running = [], None
        self.set_seed(seed)

    # Recording

    def __enter__(self) -> "Pipeline":
        self._graph.make_current()
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def define_graph(self) -> NoReturn:
        """Raises, as in rocAL. Record a graph inside `with pipeline:` or a `pipeline_def` instead."""
        raise NotImplementedError("as in rocAL, a graph is recorded inside `with pipeline:` or a @pipeline_def")

    def set_outputs(self, *output_list: Node | Placeholder) -> None:
        """Chooses the outputs. Labels and boxes may be listed too, but still come from the getters and iterators."""
        self._graph.check_open()
        nodes = [each for each in output_list if not isinstance(each, Placeholder)]
        for node in nodes:
            if not isinstance(node, Node) or node.graph is not self._graph:
                raise TypeError(f"an output must be a tensor that this pipeline's decoders or steps gave, not {node!r}")
        self._graph.outputs = nodes
        self._outputs = [Output(node, self._output_memory_type, self._device_id) for node in nodes]

    def set_seed(self, seed: int = 0) -> None:
        """Sets the seed of this pipeline alone. If it is built, it starts again at its first epoch."""
        self._seed = int(torch.randint(2**62, (), device="cpu")) if seed == -1 else integer(seed, "seed")
        if self._running is not None:
            self.rocal_release()
            self._running = Running(self._running.plan, self._batch_size, self._seed, self._device)

    def build(self) -> "Pipeline":
        """Ends the recording, makes the loader, and returns the pipeline."""
        if self._running is not None:
            return self
        if not self._graph.outputs:
            raise RuntimeError("the pipeline has no outputs; call set_outputs first")
        self._running = Running(Plan(self._graph.outputs), self._batch_size, self._seed, self._device)
        self._graph.is_built, self._name = True, self._name or self._graph.reader
        for function, message in self._graph.loose_ends.items():
            warn(f"{message} has no effect without {function}")
        return self

    # Running

    def rocal_run(self) -> Status:
        """Takes the next batch. The result is 0, unless the epoch is over. Any failure raises."""
        running = self._built()
        if running.step < running.steps:
            self._show(None)
        if not running.advance():
            return Status.RUNTIME_ERROR
        self._show(self._batch().outputs)
        return Status.OK

    def run(self) -> list[Output]:
        """Takes the next batch, and returns the outputs. Raises `StopIteration` if the epoch is over."""
        if self.rocal_run() != Status.OK:
            raise StopIteration
        return self.get_output_tensors()

    def get_output_tensors(self) -> list[Output]:
        """Returns the outputs, which hold the latest batch. They are the same objects each time."""
        self._built()
        return list(self._outputs)

    def get_remaining_images(self) -> int:
        """Counts the samples that are left in this epoch, with any that only fill the last batch."""
        return (self._built().steps - self._built().step) * self._batch_size

    def is_empty(self) -> bool:
        """Whether this epoch has no batch left."""
        return not self.get_remaining_images()

    def get_last_batch_padded_size(self) -> int:
        """How many samples of this epoch's last batch only fill it."""
        return self._built().padding

    def rocal_reset_loaders(self) -> Status:
        """Goes on to the next epoch, unless this one has not begun."""
        self._built().reset()
        return Status.OK

    def rocal_release(self) -> Status:
        """Ends the epoch and frees its memory. The pipeline can still run the next."""
        if self._running is not None:
            self._running.reset()
            self._running.batch = None
            self._show(None)
        return Status.OK

    def checkpoint(self, filename: PathLike | None = None) -> bytes:
        """Returns the pipeline's position as bytes, and also writes them to `filename` if that is given.

        It counts only the batches that were handed over. The values of `create_int_param` and `create_float_param` are
        not saved, and a pipeline with an `external_source` is refused.
        """
        contents = _checkpoints.save(self._checkpointed())
        if filename is not None:
            Path(filename).write_bytes(contents)
        return contents

    def restore_checkpoint(self, serialized_ckpt: bytes | None = None, filename: PathLike | None = None) -> None:
        """Goes on from a checkpoint, with its seed. Give either its bytes or its file.

        The data, the batch size and the shard must be the same. A checkpoint that is refused changes nothing.
        """
        if (serialized_ckpt is None) == (filename is None):
            raise ValueError("give either serialized_ckpt or filename")
        contents = serialized_ckpt or b"" if filename is None else Path(filename).read_bytes()
        restored = _checkpoints.restore(contents, self._checkpointed(), self._device)
        self.rocal_release()
        self._running, self._seed = restored, restored.seed

    def timing_info(self) -> TimingInfo:
        """Returns your loop's times since `build`, in microseconds.

        `load_time` is for finding samples and waiting for their files, `decode_time` for waiting for the device,
        `process_time` for planning and launching, and `transfer_time` for `copy_data`.
        """

        def total(*stages: str) -> float:
            return sum(loader.stats()[f"{stage}_seconds"] for loader in self._built().loaders for stage in stages)

        planning, copying = total("launch") + self._built().late_seconds, sum(o._copy_seconds for o in self._outputs)
        return TimingInfo(
            *(round(1e6 * each) for each in (total("dataset", "host_wait"), total("device_wait"), planning, copying))
        )

    def copyToExternalTensor(
        self,
        array: Any,
        multiplier: Sequence[float],
        offset: Sequence[float],
        reverse_channels: bool,
        tensor_format: Layout,
        tensor_dtype: DataType,
        max_roi_height: int = 0,
        max_roi_width: int = 0,
    ) -> None:
        """Writes `image * multiplier + offset`, by channel, for one output after the other.

        With `max_roi_height` and `max_roi_width` it takes only that much of each image.
        """
        is_last = member(tensor_format, "tensor_format", Layout, IMAGE_LAYOUTS) in CHANNELS_LAST
        dtype, parts = member(tensor_dtype, "tensor_dtype", DataType).value, []
        for output in self.get_output_tensors():
            layout = member(output._node.layout, "each output's layout", Layout, IMAGE_LAYOUTS)
            images = output._tensor() if layout in CHANNELS_LAST else output._tensor().movedim(-3, -1)
            images = images[..., : max_roi_height or None, : max_roi_width or None, :].float()
            factors, shifts = (
                images.new_tensor(_for_channels(values, name, images.shape[-1]))
                for values, name in ((multiplier, "multiplier"), (offset, "offset"))
            )
            images = (images.flip(-1) if reverse_channels else images) * factors + shifts
            if not dtype.is_floating_point:
                images = images.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            parts.append((images if is_last else images.movedim(-1, -3)).to(dtype).reshape(-1))
        copy_to(array, torch.cat(parts), self._output_memory_type, self._device_id)

    def get_handle(self) -> "Pipeline":
        """Returns the pipeline itself, since there is no native context to hand out."""
        return self

    # Parameters that a script changes. A new value holds from the next batch on.

    @classmethod
    def create_int_param(cls, value: int = 1) -> Variable:
        """Makes a whole-number parameter that the script can change between batches."""
        return Variable(integer(value, "value"))

    @classmethod
    def create_float_param(cls, value: float = 1) -> Variable:
        """Makes a floating-point parameter that the script can change between batches."""
        return Variable(number(value, "value"))

    @classmethod
    def update_int_param(cls, value: int = 1, param: Handle | None = None) -> None:
        """Gives `param` a new whole value, which holds from the next batch."""
        _variable(param).value = integer(value, "value")

    @classmethod
    def update_float_param(cls, value: float = 1, param: Handle | None = None) -> None:
        """Gives `param` a new value, which holds from the next batch."""
        _variable(param).value = number(value, "value")

    @classmethod
    def get_int_value(cls, param: Handle) -> int:
        """Returns the value of `param`, as a whole number."""
        return int(_variable(param).value)

    @classmethod
    def get_float_value(cls, param: Handle) -> float:
        """Returns the value of `param`."""
        return float(_variable(param).value)

    # More of rocAL's private attributes

    @property
    def _handle(self) -> "Pipeline":
        return self

    @property
    def _reader(self) -> str | None:
        return self._graph.reader

    @property
    def _num_classes(self) -> int | None:
        return self._graph.class_count

    @property
    def _one_hot_encoding(self) -> bool:
        return self._graph.class_count is not None

    @property
    def _box_encoder(self) -> bool:
        return self._graph.encoder is not None

    @property
    def _box_iou_matcher(self) -> bool:
        return self._graph.matcher is not None

    @property
    def _is_external_source_operator(self) -> bool:
        """Never: rocAL's iterators feed the pipeline if this is set, but ours feeds itself."""
        return False

    @property
    def _last_batch_policy(self) -> LastBatch:
        return self._built().plan.source.sharding.last_batch_policy

    def _checkpointed(self) -> Running:
        if not self._enable_checkpointing:
            raise RuntimeError("checkpoints need a Pipeline with enable_checkpointing=True")
        return self._built()

    def _show(self, values: Sequence[Any] | None) -> None:
        for place, output in enumerate(self._outputs):
            output._value = values[place] if values else None


def _for_channels(given: Sequence[float], name: str, channels: int) -> tuple[float, ...]:
    """Scripts pass three values for grey images too."""
    values = floats(given, name)
    if 1 < len(values) < channels:
        raise ValueError(f"{name} has {len(values)} values, but the images have {channels} channels")
    return values[:channels]


def _variable(param: object) -> Variable:
    if not isinstance(param, Variable):
        raise TypeError(f"param must come from create_int_param or create_float_param, not {param!r}")
    return param
