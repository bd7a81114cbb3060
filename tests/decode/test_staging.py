import numpy as np
from pictures import jpeg

from torch_rocal._decode.inputs import Options, as_source, gather
from torch_rocal._decode.staging import Staging


def test_staging_tells_the_kinds_of_jpeg():
    files = [jpeg(16, 24, subsampling=each) for each in ("4:4:4", "4:2:2", "4:2:0", "4:2:0")]
    files += [jpeg(16, 24, mode="L", progressive=True), jpeg(16, 24, mode="CMYK")]
    staging = Staging(gather([as_source(file, "") for file in files]), Options("RGB", False), capacity=0, pin_limit=0)
    staging.wait()
    assert staging.codings(np.arange(len(files))) == {
        "JPEG, YCbCr 4:4:4": 1,
        "JPEG, YCbCr 4:2:2": 1,
        "JPEG, YCbCr 4:2:0": 2,
        "progressive JPEG, grey": 1,
        "JPEG, CMYK 4:4:4": 1,
    }
