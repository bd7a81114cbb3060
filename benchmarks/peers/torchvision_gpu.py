"""torchvision's batched `decode_jpeg` on the GPU: decode only, from bytes in RAM."""

import itertools

from benchmarks.trial import BATCH_SIZE, Result, Trial, median_rate, require_gpu

WARM_UP_BATCHES = 4


def decode(trial: Trial) -> Result:
    from torchvision.io import ImageReadMode, decode_jpeg, read_file

    device = require_gpu()
    files = itertools.cycle([read_file(str(path)) for path in trial.workload.shuffled_originals()])
    batches = (
        decode_jpeg(list(itertools.islice(files, BATCH_SIZE)), mode=ImageReadMode.RGB, device=device)
        for _ in itertools.count()
    )
    return median_rate(batches, device, trial.seconds, multiple_of=WARM_UP_BATCHES) | {"note": "decode only"}
