import torch
from pictures import encode, jpeg, picture

from torch_rocal._codecs.codec import Limits
from torch_rocal._codecs.inputs import Options, as_source, gather
from torch_rocal._ops.libraries import EMULATE


def test_staging_tells_the_kinds_of_jpeg_and_png(monkeypatch):
    monkeypatch.setenv(EMULATE, "32")
    files = [jpeg(16, 24, subsampling=each) for each in ("4:4:4", "4:2:2", "4:2:0", "4:2:0")]
    files += [jpeg(16, 24, mode="L", progressive=True), jpeg(16, 24, mode="CMYK")]
    files += [encode(picture(8, 8, mode=mode), "PNG") for mode in ("1", "I;16", "RGBA", "P")]
    codec = gather([as_source(file, "") for file in files]).stage(Options("RGB", False), Limits(torch.device("cpu")))
    codec.measure()
    assert codec.codings() == {
        "JPEG, YCbCr 4:4:4": 1,
        "JPEG, YCbCr 4:2:2": 1,
        "JPEG, YCbCr 4:2:0": 2,
        "progressive JPEG, grey": 1,
        "JPEG, CMYK 4:4:4": 1,
        "PNG, 1-bit grey": 1,
        "PNG, 16-bit grey": 1,
        "PNG, 8-bit RGBA": 1,
        "PNG, 8-bit palette": 1,
    }


def test_the_cpu_back_end_makes_no_record_of_a_png(monkeypatch):
    monkeypatch.setenv(EMULATE, "")
    file = as_source(encode(picture(8, 8), "PNG"), "")
    codec = gather([file]).stage(Options("RGB", False), Limits(torch.device("cpu")))
    codec.measure()
    assert (codec.tally().on_host, codec.record_bytes, codec.host_reasons) == (1, 0, {0: "a PNG, on the CPU"})
